import pytest

from mixserve import operations
from mixserve.core import InputError
from mixserve.schemas.requests import Batch, SimulateRequest
from mixserve.settings import Settings


def test_draws_go_on_after_the_call_that_began_them_is_stopped():
    context = operations.Context(Settings())
    request = SimulateRequest(model={"components": [{"family": "poisson", "rate": 2}]}, n=300_000)
    chunks = operations.simulate(request, context)["data"]
    context.control.cancel()
    assert sum(map(len, chunks)) == 300_000


def test_a_batch_is_held_to_the_values_that_it_may_really_return():
    items = [{"data": [1, 2, 4]}] * 10
    request = Batch.model_validate({"defaults": {"components": 1, "include": ["trace"]}, "items": items})
    outcomes = operations.fit_batch(request, operations.Context(Settings(max_response_values=101_000)))["results"]
    assert all(outcome["result"]["trace"] for outcome in outcomes)
    with pytest.raises(InputError, match="100,010 values"):
        operations.fit_batch(request, operations.Context(Settings(max_response_values=100_000)))
