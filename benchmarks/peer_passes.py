"""Runs in the peers' environment: `peer_passes.py PEER FOLDER` times EM passes from the start saved in the folder.

It prints the seconds a pass takes, and the log-likelihood after a few, by which the answers are compared.
"""

import subprocess
import sys
import time
import warnings
from pathlib import Path

import numpy as np

CHECKED_STEPS = 3


def scikit_learn(x, weights, means, covariances):
    from sklearn.mixture import GaussianMixture

    start = {"weights_init": weights, "means_init": means, "precisions_init": np.linalg.inv(covariances)}

    def run(steps):
        model = GaussianMixture(len(means), tol=0, reg_covar=0, max_iter=steps, init_params="random_from_data", **start)
        model.fit(x)
        return lambda: model.score(x) * len(x)

    return run


def gmmx(x, weights, means, covariances):
    """It takes float32 only."""
    import jax
    from gmmx import EMFitter, GaussianMixtureModelJax

    x, *values = (jax.numpy.asarray(array, "float32") for array in (x, means, covariances, weights))
    start = GaussianMixtureModelJax.from_squeezed(*values)

    def run(steps):
        fitter = EMFitter(max_iter=steps, tol=-1.0, reg_covar=0.0)
        model = jax.block_until_ready(fitter.fit(x, start)).gmm
        return lambda: float(fitter.e_step(x, model)[0]) * len(x)

    return run


def pomegranate(x, weights, means, covariances):
    import torch
    from pomegranate.distributions import Normal
    from pomegranate.gmm import GeneralMixtureModel

    torch.set_default_dtype(torch.float64)
    x = torch.tensor(x)

    def normal(mean, covariance):
        if len(mean) == 1:  # the same model, and its faster path
            return Normal(torch.tensor(mean), torch.tensor(covariance[0]), covariance_type="diag")
        return Normal(torch.tensor(mean), torch.tensor(covariance))

    def run(steps):
        model = GeneralMixtureModel(list(map(normal, means, covariances)), torch.tensor(weights), check_data=False)
        for _ in range(steps):
            model.summarize(x)
            model.from_summaries()
        return lambda: float(model.log_probability(x).sum())

    return run


def seconds_a_pass(run):
    """The difference between a long run and a short one, which leaves out all set-up. Each is the best of three."""

    def best(steps):
        times = []
        for _ in range(3):
            started = time.perf_counter()
            run(steps)
            times.append(time.perf_counter() - started)
        return min(times)

    short, steps = best(2), 6
    while (long := best(steps)) - short < max(0.15, 2 * short):
        steps *= 3
    return (long - short) / (steps - 2)


def main(peer, folder):
    if peer == "mclust":
        subprocess.run(["Rscript", str(Path(__file__).with_name("mclust_passes.R")), folder], check=True)
        return
    warnings.simplefilter("ignore")
    saved = np.load(Path(folder, "start.npz"))
    make = {"scikit-learn": scikit_learn, "gmmx": gmmx, "pomegranate": pomegranate}[peer]
    run = make(saved["x"], saved["weights"], saved["means"], saved["covariances"])
    print(seconds_a_pass(run), run(CHECKED_STEPS)())


if __name__ == "__main__":
    main(*sys.argv[1:])
