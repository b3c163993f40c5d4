"""Runs batches of CUDA tensors, with the stream rules of torch's NCCL backend."""

import threading
import time
from collections.abc import Sequence
from contextlib import nullcontext
from datetime import timedelta

import torch
from torch import Tensor
from torch.cuda import Stream
from torch.futures import Future

import oxccl

from .batch import Batch, Call
from .errors import failure, overdue
from .rendezvous import Rendezvous
from .work import DONE, Work, seconds


class CudaRunner:
    """A group's communicators and streams on this rank's GPU."""

    def __init__(self, rendezvous: Rendezvous, device: torch.device, high_priority: bool, bound: bool) -> None:
        """`bound` says that all ranks know their GPUs, and are making their runners now."""
        self.device = device
        self._rendezvous = rendezvous
        self._priority = -1 if high_priority else 0
        self._bound = bound
        self._everyone = range(rendezvous.size)
        self._joining = threading.Lock()
        self._comms: dict[Sequence[int], oxccl.Communicator] = {}
        self._streams: dict[tuple[str, int] | None, Stream] = {}
        # torch makes all of its streams with the first, and that can block once a call waits on the GPU.
        self._stream(None)
        if bound:
            self.communicator()

    @property
    def started(self) -> bool:
        """Whether the whole group's communicator has."""
        return self._everyone in self._comms

    def run(self, batch: Batch, asynchronous: bool) -> Work:
        # In the same order on all ranks, so that no ring of them waits for each other to join.
        everybody = sorted({self._members(call) for call in batch.calls}, key=_order)
        comms = [self.communicator(members) for members in everybody]
        current = torch.cuda.current_stream(self.device)
        if not asynchronous:
            batch.begin()
            self._launch(batch, current)
            batch.finish()
            return DONE
        # A lone send or receive has a stream for its peer and direction, so that it seldom holds up another. torch
        # hands out the same 32 streams in turn, so two lanes may still share one.
        first = batch.calls[0]
        side = self._stream((first.name, first.peer) if len(batch.calls) == 1 and first.peer is not None else None)
        side.wait_stream(current)
        loan = _Loan(batch.held, current, side)
        if batch.first_steps:
            with torch.cuda.stream(side):
                batch.begin()
        self._launch(batch, side)
        if batch.last_steps:
            with torch.cuda.stream(side):
                batch.finish()
        return CudaWork(batch.results, comms, side, loan)

    def communicator(self, members: Sequence[int] | None = None) -> oxccl.Communicator:
        """That of `members`, or of the whole group. They all start it when they first need it."""
        members = members or self._everyone
        if (comm := self._comms.get(members)) is not None:
            return comm
        with self._joining, torch.cuda.device(self.device):
            if members not in self._comms:
                if torch.cuda.is_current_stream_capturing():
                    raise failure(
                        "a group cannot start up in a graph capture: pass `device_id`, or make the call once before"
                    )
                name = "cuda" if members is self._everyone else f"cuda-{members[0]}-{members[-1]}"
                self._comms[members] = self._rendezvous.join(name, members, self.device.index)
            return self._comms[members]

    def synchronize(self) -> None:
        """Wait for the current stream and for the group's collectives, and raise what went wrong there."""
        torch.cuda.current_stream(self.device).synchronize()
        self._stream(None).synchronize()
        for comm in list(self._comms.values()):
            comm.check()

    def abort(self) -> None:
        for comm in list(self._comms.values()):
            comm.abort()

    def close(self) -> None:
        for members in sorted(self._comms, key=_order):
            self._comms[members].close()

    def _members(self, call: Call) -> Sequence[int]:
        """Who is in the call's communicator.

        Without a bound device, other ranks may never come to start the whole group's. So a send uses one for just its
        two ends, and always does, since they could not agree on when to change over.
        """
        if call.peer is None or self._bound:
            return self._everyone
        ends = tuple(sorted({self._rendezvous.rank, call.peer}))
        return self._everyone if len(ends) == len(self._everyone) else ends

    def _stream(self, lane: tuple[str, int] | None) -> Stream:
        if lane not in self._streams:
            self._streams.setdefault(lane, Stream(self.device, self._priority))  # type: ignore[no-untyped-call]
        return self._streams[lane]

    def _launch(self, batch: Batch, stream: Stream) -> None:
        with oxccl.Group() if len(batch.calls) > 1 else nullcontext() as group:
            for call in batch.calls:
                members = self._members(call)
                comm = self._comms[members]
                peer = () if call.peer is None else (members.index(call.peer),)
                target = comm if group is None else group.on(comm)
                getattr(target, call.name)(*call.arguments, *peer, stream=stream.cuda_stream)


def _order(members: Sequence[int]) -> tuple[int, int, int]:
    return members[0], members[-1], len(members)


class _Loan:
    """Keeps torch's allocator from reusing tensors while a side stream uses them.

    Usually the stream that lent them waits for the call, and holding them until then is enough. Otherwise the allocator
    is told of the side stream. That is always safe, but it keeps the memory for as long as the host is ahead of the GPU.
    """

    def __init__(self, tensors: list[Tensor], lender: Stream, borrower: Stream) -> None:
        # An alias keeps the memory even if the program gives its tensor other `data`.
        self._tensors = [tensor.detach() for tensor in tensors]
        self._lender = lender
        self._borrower = borrower

    def end(self, waiter: Stream | None = None) -> None:
        tensors, self._tensors = self._tensors, []
        if waiter is None or waiter != self._lender:
            for tensor in tensors:
                tensor.record_stream(self._borrower)

    def __del__(self) -> None:
        self.end()


class CudaWork(Work):
    """Calls on a side stream."""

    def __init__(self, results: list[Tensor], comms: list[oxccl.Communicator], side: Stream, loan: _Loan) -> None:
        super().__init__(results)
        self._comms = comms
        self._side = side
        self._loan = loan
        self._end = torch.cuda.Event()  # type: ignore[no-untyped-call]
        self._end.record(side)
        self._future: Future[list[Tensor]] | None = None

    def wait(self, timeout: timedelta | None = None) -> bool:
        """Make the current stream wait. With a timeout, the host waits too."""
        current = torch.cuda.current_stream(self._side.device)
        current.wait_event(self._end)
        self._loan.end(current)
        if (limit := seconds(timeout)) is not None:
            # CUDA has no wait with a limit.
            deadline = time.monotonic() + limit
            while not self.is_completed():
                if time.monotonic() > deadline:
                    raise overdue(limit)
                time.sleep(1e-4)
        if (error := self.exception()) is not None:
            raise error
        return True

    def is_completed(self) -> bool:
        return bool(self._end.query())  # type: ignore[no-untyped-call]

    def exception(self) -> BaseException | None:
        try:
            for comm in self._comms:
                comm.check()
        except oxccl.Error as cause:
            return failure(cause)
        return None

    def get_future(self) -> Future[list[Tensor]]:
        """A future that is complete at once, and makes the streams of those who use it wait."""
        if self._future is None:
            self._loan.end()
            future: Future[list[Tensor]] = Future(devices=[self._side.device])
            # It records its event on the current stream.
            with torch.cuda.stream(self._side):
                future.set_result(self.tensors)
            self._future = future
        return self._future
