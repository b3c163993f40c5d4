"""Takes each of a group's calls to its device, alone or in the batch that is being collected."""

import atexit
import threading
from collections.abc import Callable
from contextlib import suppress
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
    promised: list[PromisedWork] = field(default_factory=list)


class Dispatcher:
    """A group's runners. CPU and CUDA tensors have separate communicators, so that neither kind waits for the other."""

    def __init__(self, rendezvous: Rendezvous, high_priority: bool) -> None:
        self.cpu = CpuRunner(rendezvous)
        self.cuda: CudaRunner | None = None
        self.coalescing: Coalescing | None = None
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
        coalescing = self.coalescing
        if coalescing is None:
            batch = Batch(device)
        else:
            batch = coalescing.batch
            # torch may name just the type of device, and the first tensor then says which one.
            if batch.device.index is None and batch.device.type == device.type:
                batch.device = device
        try:
            translate(batch, *arguments)
        except Exception:
            self.coalescing = None
            if collective and not self.closed:
                self._forfeit(device)
            raise
        if coalescing is None:
            return self._run(batch, asynchronous)
        promised = PromisedWork(batch.results)
        coalescing.promised.append(promised)
        if len(coalescing.promised) == coalescing.length:
            self.end_coalescing()
        return promised if asynchronous else DONE

    def start_coalescing(self, device: torch.device, calls: int | None = None) -> None:
        """Collect calls until `end_coalescing`, or until there are `calls` of them."""
        # A second start is no error: torch makes one to abort, whatever another thread is in the middle of.
        if self.coalescing is None:
            self.coalescing = Coalescing(Batch(device if device.type == "cuda" else torch.device(device.type)), calls)

    def end_coalescing(self) -> Work:
        coalescing, self.coalescing = self.coalescing, None
        if coalescing is None:
            raise failure("the group is not coalescing calls, or has stopped because one was refused")
        work = self._run(coalescing.batch, True)
        for promised in coalescing.promised:
            promised.started = work
        return work

    def on_gpu(self, device: torch.device, bound: bool = False) -> CudaRunner:
        if self._aborted:
            # A communicator that has yet to start knows nothing of it.
            raise oxccl.AbortedError("this rank has aborted the group")
        if self.cuda is None:
            with self._lock:
                self.cuda = self.cuda or CudaRunner(self._rendezvous, device, self._high_priority, bound)
        if self.cuda.device != device:
            raise ValueError(f"this rank of the group uses {self.cuda.device}, and cannot use {device} too")
        return self.cuda

    def abort(self) -> None:
        self._aborted = True
        if (coalescing := self.coalescing) is not None:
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

    def _run(self, batch: Batch, asynchronous: bool) -> Work:
        if not batch.calls:
            return DONE
        if self.closed:
            raise failure("the group has been destroyed")
        kind = batch.device.type
        if kind not in ("cpu", "cuda"):
            raise ValueError(f"oxccl takes tensors on the CPU and on CUDA devices, not on {batch.device}")
        try:
            return (self.cpu if kind == "cpu" else self.on_gpu(batch.device)).run(batch, asynchronous)
        except oxccl.Error as error:
            raise failure(error) from error

    def _forfeit(self, device: torch.device) -> None:
        """Give up the number of a collective that was refused before it reached the library.

        If only this rank's was refused, its next one could otherwise pass for the one that its peers are making. The
        library numbers the calls that it refuses itself, such as one without an array.
        """
        with suppress(RuntimeError, ValueError):
            comm = self.on_gpu(device).communicator() if device.type == "cuda" else self.cpu.comm
            comm.broadcast(None)


_open: WeakSet[Dispatcher] = WeakSet()


@atexit.register
def _dismiss_couriers() -> None:
    """A thread that is inside torch when the interpreter ends takes the process down with it."""
    for dispatcher in list(_open):
        if not dispatcher.closed:
            dispatcher.cpu.close()
