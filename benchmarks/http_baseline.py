"""The service that one would write without mixserve: plain FastAPI around NumPy and scikit-learn."""

import argparse

import numpy as np
import uvicorn
from fastapi import FastAPI
from pydantic import BaseModel
from sklearn.mixture import GaussianMixture

app = FastAPI()


class Component(BaseModel):
    family: str = "normal"
    weight: float
    mean: float
    variance: float


class Model(BaseModel):
    components: list[Component]


class FitRequest(BaseModel):
    data: list[float]
    components: int = 1


class MixtureFit(BaseModel):
    model: Model
    log_likelihood: float


class NormalFit(BaseModel):
    mean: float
    variance: float


class SimulateRequest(BaseModel):
    model: Model
    n: int
    seed: int


class Simulation(BaseModel):
    data: list[float]


@app.get("/health/ready")
def ready() -> str:
    return "ready"


@app.post("/fit/normal")
def fit_normal(request: FitRequest) -> NormalFit:
    values = np.array(request.data)
    return NormalFit(mean=values.mean(), variance=values.var())


@app.post("/fit/mixture")
def fit_mixture(request: FitRequest) -> MixtureFit:
    values = np.array(request.data)[:, None]
    fit = GaussianMixture(request.components, random_state=0).fit(values)
    parameters = zip(fit.weights_, fit.means_.ravel(), fit.covariances_.ravel(), strict=True)
    components = [Component(weight=weight, mean=mean, variance=variance) for weight, mean, variance in parameters]
    return MixtureFit(model=Model(components=components), log_likelihood=fit.score(values) * len(values))


@app.post("/simulate")
def simulate(request: SimulateRequest) -> Simulation:
    weights, means, variances = np.array([(c.weight, c.mean, c.variance) for c in request.model.components]).T
    random = np.random.default_rng(request.seed)
    labels = random.choice(len(weights), request.n, p=weights)
    return Simulation(data=random.normal(means[labels], np.sqrt(variances)[labels]).tolist())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--workers", type=int, default=1)
    options = parser.parse_args()
    uvicorn.run("benchmarks.http_baseline:app", port=options.port, workers=options.workers, log_level="warning")
