"""Makes the body of every test in this folder run on all ranks of one job, and not in pytest's own process."""

from collections.abc import Iterator
from functools import partial

import pytest
import torch.distributed as dist

from .job import Job


@pytest.fixture(scope="package", autouse=True)
def job(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Job]:
    job = Job(tmp_path_factory.mktemp("stores"))
    yield job
    faults = job.run(dist.destroy_process_group) if job.ranks else []
    job.end()
    assert not faults, "\n".join(faults)


def pytest_pyfunc_call(pyfuncitem: pytest.Function) -> bool:
    job = pyfuncitem.funcargs["job"]
    assert isinstance(job, Job)
    parameters = pyfuncitem.callspec.params if hasattr(pyfuncitem, "callspec") else {}
    if faults := job.run(partial(pyfuncitem.function, **parameters)):
        pytest.fail("\n".join(faults), pytrace=False)
    return True
