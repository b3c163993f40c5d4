import faulthandler
from concurrent.futures import ThreadPoolExecutor

import oxccl
import pytest


@pytest.fixture(autouse=True)
def deadline():
    faulthandler.dump_traceback_later(60, exit=True)
    yield
    faulthandler.cancel_dump_traceback_later()


@pytest.fixture
def ranks():
    """Runs a function on each rank of a new communicator of threads, and gives the results."""

    def run(size, body, **options):
        def rank(comm):
            with comm:
                return body(comm)

        with ThreadPoolExecutor(size) as pool:
            futures = [pool.submit(rank, comm) for comm in oxccl.Communicator.threads(size, **options)]
        errors = [future.exception() for future in futures if future.exception()]
        # The others only saw that rank leave.
        for error in sorted(errors, key=lambda error: isinstance(error, oxccl.GoneError)):
            raise error
        return [future.result() for future in futures]

    return run


@pytest.fixture
def alone():
    with oxccl.Communicator.threads(1)[0] as comm:
        yield comm
