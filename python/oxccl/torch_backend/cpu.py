"""Runs batches of CPU tensors."""

import threading
from collections.abc import Callable, Hashable
from contextlib import suppress
from datetime import timedelta
from functools import partial
from typing import TypeVar

from torch import Tensor
from torch.futures import Future

import oxccl

from . import callers
from .batch import Batch, Call
from .couriers import Couriers
from .errors import failure, overdue
from .rendezvous import Rendezvous
from .work import DONE, Work, seconds

_Result = TypeVar("_Result")


class CpuRunner:
    """A group's communicator for CPU tensors, and its calls in flight."""

    def __init__(self, rendezvous: Rendezvous) -> None:
        self.comm = rendezvous.join("cpu", range(rendezvous.size))
        self.couriers = Couriers()
        # Work that nobody has waited for. A program may drop it and still expect its call to happen.
        self.in_flight: set[CpuWork] = set()
        self._next_sweep = 0

    def run(self, batch: Batch, asynchronous: bool) -> Work:
        if not asynchronous:
            if len(batch.calls) == 1:
                _make(self.comm, batch.calls[0])
            else:
                self._together(batch, oxccl.Group.run)
            batch.finish()
            return DONE
        alone = len(batch.calls) == 1
        request = _make(self.comm.start, batch.calls[0]) if alone else self._together(batch, oxccl.Group.start)
        work = CpuWork(self, batch, request)
        if len(self.in_flight) >= self._next_sweep:
            self.sweep()
        self.in_flight.add(work)
        return work

    def sweep(self) -> None:
        """Finish the work whose calls are done."""
        for work in list(self.in_flight):
            work.is_completed()
        # Doubling keeps the cost for each call constant, however many are in flight.
        self._next_sweep = 2 * len(self.in_flight)

    def drain(self) -> None:
        """Wait for the calls that peers may need. Nobody needs a receive, and its send may never come."""
        for work in list(self.in_flight):
            if not work.only_receives:
                with suppress(RuntimeError):
                    work.wait()

    def abort(self) -> None:
        self.comm.abort()

    def quiesce(self) -> None:
        """End the calls in flight, by an abort if there are any, and the threads."""
        self.sweep()
        if self.in_flight:
            self.comm.abort()
        self.couriers.dismiss()
        self.sweep()

    def close(self) -> None:
        self.quiesce()
        self.comm.close()

    def _together(self, batch: Batch, start: Callable[[oxccl.Group], _Result]) -> _Result:
        with oxccl.Group() as group:
            for call in batch.calls:
                _make(group.on(self.comm), call)
            return start(group)


def _make(target: oxccl.Calls[_Result], call: Call) -> _Result:
    method: Callable[..., _Result] = getattr(target, call.name)
    return method(*call.arguments) if call.peer is None else method(*call.arguments, call.peer)


class CpuWork(Work):
    """Calls that the library moves on in the background. Whichever thread first sees them done finishes the batch."""

    def __init__(self, runner: CpuRunner, batch: Batch, request: oxccl.Request) -> None:
        super().__init__(batch.results)
        self.only_receives = all(call.name == "recv" for call in batch.calls)
        self._runner = runner
        self._lane: Hashable = frozenset((call.name, call.peer) for call in batch.calls if call.peer is not None)
        self._lock = threading.Lock()
        self._unfinished: tuple[Batch, oxccl.Request] | None = batch, request
        self._error: Exception | None = None
        self._future: Future[list[Tensor]] | None = None

    def wait(self, timeout: timedelta | None = None) -> bool:
        try:
            settled = self._settle(seconds(timeout))
        except BaseException:
            # A signal has ended the wait. The program has no work to wait for again, and takes its tensor to be free.
            if callers.in_blocking_transfer():
                self._runner.abort()
                self._settle(None)
            raise
        if not settled:
            raise overdue(seconds(timeout))
        if self._error is not None:
            raise self._error
        return True

    def is_completed(self) -> bool:
        return self._settle(0.0)

    def exception(self) -> BaseException | None:
        self._settle(0.0)
        return self._error

    def get_future(self) -> Future[list[Tensor]]:
        with self._lock:
            if self._future is not None:
                return self._future
            settled: Future[None] = Future()
            # To torch's C++, DDP's reducer for one, a future given `set_exception` has succeeded, with the exception
            # as its value. One whose callback raises has failed.
            future = self._future = settled.then(partial(_outcome, self))
        self._runner.couriers.send(self._lane, partial(self._deliver, settled))
        return future

    def _deliver(self, settled: Future[None]) -> None:
        self._settle(None)
        settled.set_result(None)

    def _settle(self, timeout: float | None) -> bool:
        """Wait until the calls have ended, well or not, and finish. Returns whether they have."""
        if (unfinished := self._unfinished) is None:
            return True
        batch, request = unfinished
        error: Exception | None = None
        try:
            if not request.wait(timeout):
                return False
        except oxccl.Error as cause:
            error = failure(cause)
        with self._lock:
            if self._unfinished is not None:
                self._error = error or self._finish(batch)
                self._unfinished = None
                self._runner.in_flight.discard(self)
        return True

    def _finish(self, batch: Batch) -> Exception | None:
        try:
            batch.finish()
        except RuntimeError as error:
            return error
        return None


def _outcome(work: CpuWork, _settled: Future[None]) -> list[Tensor]:
    return work.result()
