from mixserve import operations
from mixserve.schemas.requests import SimulateRequest
from mixserve.settings import Settings


def test_draws_go_on_after_the_call_that_began_them_is_stopped():
    context = operations.Context(Settings())
    request = SimulateRequest(model={"components": [{"family": "poisson", "rate": 2}]}, n=300_000)
    chunks = operations.simulate(request, context)["data"]
    context.control.cancel()
    assert sum(map(len, chunks)) == 300_000
