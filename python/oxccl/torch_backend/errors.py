"""The exceptions that the backend raises."""

from torch.distributed import DistBackendError

STAND_IN = (
    'use the backend "nccl" and start the program with `oxccl exec -- COMMAND`, which puts oxccl in NCCL\'s place'
)


def failure(cause: object) -> DistBackendError:
    """What programs written for torch's own backends catch. Raise it `from` the library's error, which has the ranks."""
    return DistBackendError(f"oxccl: {cause}")


def unsupported(what: str) -> NotImplementedError:
    """For what torch leaves to its own backends."""
    return NotImplementedError(f'the backend "oxccl" cannot do {what}. For that, {STAND_IN}')
