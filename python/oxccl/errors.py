"""Everything that can go wrong."""

from collections.abc import Iterable


class Error(RuntimeError):
    """What happened, and to whom. This class itself is for what CUDA or the operating system refused."""

    ranks: list[int]
    """The ranks at fault, in ascending order. There are none if the error cannot tell."""

    def __init__(self, message: str, ranks: Iterable[int] = ()) -> None:
        super().__init__(message)
        self.ranks = list(ranks)


class RefusedError(Error, ValueError):
    """An argument or a setting is bad. No array has changed, and the communicator has not failed."""


class StartUpError(Error):
    """The ranks could not form a communicator."""


class MismatchError(Error):
    """Ranks made calls that do not match. Those at fault are the smaller side."""

    sides: tuple[list[int], list[int]]
    """The ranks known to be on each side."""


class GoneError(Error):
    """A rank waited for one that has left, or was killed."""


class UnresponsiveError(Error):
    """A rank waited for one that is stopped, or cannot be reached."""


class WaitTimeoutError(Error):
    """A call made no progress for the communicator's timeout."""


class AbortedError(Error):
    """This rank aborted the communicator."""
