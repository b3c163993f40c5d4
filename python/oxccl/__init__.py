"""Collective communication for GPUs and CPUs, on NumPy arrays, torch tensors and their kin.

Under `oxccl run -n 4 python program.py`, `torchrun`, `mpirun` or `srun`:

    comm = oxccl.Communicator.from_env()
    gradients = numpy.full(1000, comm.rank, dtype="float32")
    comm.all_reduce(gradients, op="avg")
"""

from ._native import Calls, Communicator, Group, PreMulSum, Request, __version__, unique_id
from .errors import (
    AbortedError,
    Error,
    GoneError,
    MismatchError,
    RefusedError,
    StartUpError,
    UnresponsiveError,
    WaitTimeoutError,
)

__all__ = [
    "AbortedError",
    "Calls",
    "Communicator",
    "Error",
    "GoneError",
    "Group",
    "MismatchError",
    "PreMulSum",
    "RefusedError",
    "Request",
    "StartUpError",
    "UnresponsiveError",
    "WaitTimeoutError",
    "__version__",
    "unique_id",
]
