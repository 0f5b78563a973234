"""A client that openapi-python-client writes from the committed document, with no help, against a real server."""

import importlib
import io
import subprocess
import sys
from pathlib import Path

import pytest

SPEC = Path(__file__).parents[2] / "openapi/openapi.json"


@pytest.fixture(scope="module")
def generated(tmp_path_factory):
    folder = tmp_path_factory.mktemp("generated")
    (folder / "config.json").write_text('{"post_hooks": []}')  # no formatter
    options = ["--path", SPEC, "--meta", "none", "--output-path", "generated", "--config", "config.json"]
    subprocess.run([sys.executable, "-m", "openapi_python_client", "generate", *options], cwd=folder, check=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        yield lambda name: importlib.import_module(f"generated.{name}")


def test_it_simulates_fits_and_evaluates(generated, server):
    models = generated("models")
    truth = models.Model(
        components=[
            models.NormalComponent(family="normal", weight=0.4, mean=5, variance=1),
            models.PoissonComponent(family="poisson", weight=0.6, rate=8),
        ]
    )
    entries = [models.NormalEntry(family="normal"), models.PoissonEntry(family="poisson")]
    with generated("client").Client(server.url, raise_on_unexpected_status=True) as client:

        def call(operation, body):
            return generated(f"api.{operation}").sync(client=client, body=body)

        draws = call("model.simulate", models.SimulateRequest(model=truth, n=20_000, seed=1))
        fit = call("fit.fit_mixture", models.MixtureRequest(data=draws.data, components=entries))
        found = call("model.evaluate", models.EvaluateRequest(model=fit.model, data=draws.data))
        refusal = call("fit.fit_normal", models.NormalRequest(data=[1, 1]))
        table = generated("types").File(io.BytesIO(b"x\n1\n3\n"), "x.csv")
        uploaded = call("fit.fit_normal", models.FitNormalFilesBody(data=table))

    normal, poisson = fit.model.components
    assert isinstance(poisson, models.PoissonComponent)
    assert (normal.weight, normal.mean, poisson.rate) == pytest.approx((0.4, 5, 8), rel=0.03)
    assert found.log_likelihood == pytest.approx(fit.log_likelihood)
    assert isinstance(refusal, models.Problem) and refusal.status == 422
    assert uploaded.mean == 2
