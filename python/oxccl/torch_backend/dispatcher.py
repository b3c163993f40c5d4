"""Takes each of a group's calls to its device, alone or in the batch that is being collected."""

import atexit
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakSet

import torch

import oxccl

from .batch import Batch
from .cpu import CpuRunner
from .cuda import CudaRunner
from .errors import failure
from .rendezvous import Rendezvous
from .work import DONE, PromisedWork, Work


@dataclass
class Coalescing:
    """A batch that is being collected."""

    batch: Batch
    # How many calls complete it, if nobody is going to say that it has ended.
    length: int | None
    # Whether an exception has taken the program out of the code that would have completed it.
    abandoned: Callable[[], bool]
    promised: list[PromisedWork] = field(default_factory=list)

    def admit(self, device: torch.device, collective: bool) -> Batch:
        """The batch, for a call that belongs in it."""
        if self.abandoned() or (collective and self.length is not None):
            raise failure("an exception cut a batch of calls short. They have not been made, and neither has this one")
        # torch may name just the type of device, and the first tensor then says which one.
        if self.batch.device.index is None and self.batch.device.type == device.type:
            self.batch.device = device
        return self.batch


class Dispatcher:
    """A group's runners. CPU and CUDA tensors have separate communicators, so that neither kind waits for the other."""

    def __init__(self, rendezvous: Rendezvous, high_priority: bool) -> None:
        self.cpu = CpuRunner(rendezvous)
        self.cuda: CudaRunner | None = None
        self.coalescing: dict[threading.Thread, Coalescing] = {}
        self.closed = False
        self._aborted = False
        self._rendezvous = rendezvous
        self._high_priority = high_priority
        self._lock = threading.Lock()
        _open.add(self)

    def call(
        self,
        device: torch.device,
        asynchronous: bool,
        translate: Callable[..., None],
        *arguments: Any,
        collective: bool,
    ) -> Work:
        """Make the calls that `translate(batch, *arguments)` adds."""
        coalescing = self.own_coalescing()
        try:
            batch = Batch(device) if coalescing is None else coalescing.admit(device, collective)
            translate(batch, *arguments)
            self._check_device(device)
        except Exception:
            self.refuse(device, collective)
            raise
        if coalescing is None:
            return self._run(batch, asynchronous)
        promised = PromisedWork(batch.results)
        coalescing.promised.append(promised)
        if len(coalescing.promised) == coalescing.length:
            self.end_coalescing()
        return promised if asynchronous else DONE

    def own_coalescing(self) -> Coalescing | None:
        """The batch that this thread is collecting. Other threads' calls are no part of it."""
        return self.coalescing.get(threading.current_thread()) if self.coalescing else None

    def start_coalescing(self, device: torch.device, abandoned: Callable[[], bool], calls: int | None = None) -> None:
        """Collect this thread's calls until `end_coalescing`, or until there are `calls` of them."""
        batch = Batch(device if device.type == "cuda" else torch.device(device.type))
        # A second start is no error: torch makes one to abort, whatever the program is in the middle of.
        self.coalescing.setdefault(threading.current_thread(), Coalescing(batch, calls, abandoned))

    def end_coalescing(self) -> Work:
        coalescing = self.own_coalescing()
        if coalescing is None:
            raise failure("the group is not coalescing calls, or has stopped because one was refused")
        if coalescing.abandoned():
            # This ends a later block, which was empty. The next call reports the batch.
            return DONE
        del self.coalescing[threading.current_thread()]
        work = self._run(coalescing.batch, True)
        for promised in coalescing.promised:
            promised.started = work
        return work

    def refuse(self, device: torch.device | None, collective: bool = True) -> None:
        """Account for a call that will not reach the library, and drop the batch that it would have been in."""
        coalescing = self.coalescing.pop(threading.current_thread(), None)
        if self.closed:
            return
        if coalescing is not None and any(call.peer is None for call in coalescing.batch.calls):
            self._forfeit(coalescing.batch.device)
        if collective:
            self._forfeit(device)

    def on_gpu(self, device: torch.device, bound: bool = False) -> CudaRunner:
        if self._aborted:
            # A communicator that has yet to start knows nothing of it.
            raise oxccl.AbortedError("this rank has aborted the group")
        if self.cuda is None:
            with self._lock:
                self.cuda = self.cuda or CudaRunner(self._rendezvous, device, self._high_priority, bound)
        self._check_device(device)
        return self.cuda

    def abort(self) -> None:
        self._aborted = True
        for coalescing in list(self.coalescing.values()):
            coalescing.batch.calls.clear()
        self.cpu.abort()
        if self.cuda is not None:
            self.cuda.abort()

    def close(self) -> None:
        if self.closed:
            return
        self.cpu.drain()
        self.closed = True
        if self.cuda is not None:
            self.cuda.close()
        self.cpu.close()

    def _check_device(self, device: torch.device) -> None:
        kind = device.type
        if kind not in ("cpu", "cuda"):
            raise ValueError(f"oxccl takes tensors on the CPU and on CUDA devices, not on {device}")
        if kind == "cuda" and self.cuda is not None and self.cuda.device != device:
            raise ValueError(f"this rank of the group uses {self.cuda.device}, and cannot use {device} too")

    def _run(self, batch: Batch, asynchronous: bool) -> Work:
        if not batch.calls:
            return DONE
        if self.closed:
            raise failure("the group has been destroyed")
        try:
            return (self.cpu if batch.device.type == "cpu" else self.on_gpu(batch.device)).run(batch, asynchronous)
        except oxccl.Error as error:
            raise failure(error) from error

    def _forfeit(self, device: torch.device | None) -> None:
        """Give up the number of a collective that was refused before it reached the library.

        If only this rank's was refused, its next one could otherwise pass for the one that its peers are making. The
        library numbers the calls that it refuses itself, such as one without an array.
        """
        kind = None if device is None else device.type
        comms = [] if kind == "cuda" else [self.cpu.comm]
        if device is not None and kind == "cuda":
            # The device may be what was wrong with the call.
            with suppress(RuntimeError, ValueError):
                comms.append(self.on_gpu(self.cuda.device if self.cuda else device).communicator())
        elif kind != "cpu" and self.cuda is not None and self.cuda.started:
            # Nothing says on which communicator the peers are making it.
            comms.append(self.cuda.communicator())
        for comm in comms:
            with suppress(RuntimeError, ValueError):
                comm.broadcast(None)


_open: WeakSet[Dispatcher] = WeakSet()


@atexit.register
def _wind_down() -> None:
    """Finish what peers may need, and leave idle communicators open for the program's own exit handlers."""
    runners = [dispatcher.cpu for dispatcher in list(_open) if not dispatcher.closed]
    with ExitStack() as afterwards:
        # A thread that is inside torch when the interpreter ends takes the process down with it.
        for runner in runners:
            afterwards.callback(runner.quiesce)
        # After an uncaught exception the peers may never make the calls, and should learn of it at once.
        if getattr(sys, "last_value", None) is None:
            for runner in runners:
                runner.drain()
