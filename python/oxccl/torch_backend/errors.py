"""The exceptions that the backend raises."""

from torch.distributed import DistBackendError

STAND_IN = (
    'use the backend "nccl" and start the program with `oxccl exec -- COMMAND`, which puts oxccl in NCCL\'s place'
)


def failure(cause: object) -> DistBackendError:
    """What programs written for torch's own backends catch. The library's error, which has the ranks, is its cause."""
    error = DistBackendError(f"oxccl: {cause}")
    if isinstance(cause, BaseException):
        error.__cause__ = cause
    return error


def overdue(seconds: float | None) -> DistBackendError:
    """For a wait that has run out."""
    return failure(f"the call was not done within {seconds} s; `oxccl status` shows who is awaited")


def unsupported(what: str) -> NotImplementedError:
    """For what torch leaves to its own backends."""
    return NotImplementedError(f'the backend "oxccl" cannot do {what}. For that, {STAND_IN}')
