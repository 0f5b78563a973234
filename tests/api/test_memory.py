"""What a request takes is what it reserved."""

import json
import subprocess
import sys

import numpy as np
import pytest


@pytest.mark.skipif(sys.platform != "linux", reason="It reads the peak from /proc.")
def test_peaks_stay_within_reservations():
    """A few of the cases of `make peaks`, in a process that has freed nothing for them to reuse."""
    cases = [
        "shared-start",
        "wide-table",
        "truncated",
        "wide-model",
        "wide-csv",
        "groups",
        "predictions",
        "--draws",
        "4",
    ]
    done = subprocess.run([sys.executable, "-m", "benchmarks.peaks", *cases], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_table_of_too_many_columns_is_refused(client):
    body = {"data": np.random.default_rng(0).normal(size=(5, 400)).tolist(), "covariance_type": "diagonal"}
    response = client.post("/fit/normal", json=body, headers={"accept": "application/vnd.apache.parquet"})
    assert response.status_code == 422
    assert "Accept JSON" in response.json()["detail"]


def test_a_model_of_many_columns_is_taken_back(client):
    matrix = np.cov(np.random.default_rng(0).normal(size=(400, 900))).tolist()
    one = {"family": "multivariate_normal", "weight": 0.25, "mean": [0.0] * 400, "covariance": matrix}
    model = {"components": [one] * 4}
    assert len(text := json.dumps(model)) > 12_000_000
    assert np.shape(client.post("/simulate", json={"model": model, "n": 2}).json()["data"]) == (2, 400)
    row = ",".join(f"x{j}" for j in range(400)) + "\n" + ",".join(["0.5"] * 400)
    assert client.post("/evaluate", files={"data": ("x.csv", row), "model": ("m.json", text)}).json()["labels"] == [0]
