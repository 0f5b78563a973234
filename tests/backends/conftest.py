"""A real Dask cluster of processes on loopback, started as the docs say."""

import pytest

from benchmarks.clusters import running_cluster


@pytest.fixture(scope="session")
def cluster():
    with running_cluster(workers=2) as cluster:
        yield cluster


@pytest.fixture(params=["threads", "streaming", "dask"])
def backend(request):
    """The settings that choose each way to run."""
    if request.param == "dask":
        return {"dask_scheduler": request.getfixturevalue("cluster").address}
    return {"dataset_memory": 1} if request.param == "streaming" else {}
