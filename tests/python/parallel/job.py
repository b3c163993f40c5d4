"""Ranks that stay up from one test to the next, since importing torch takes longer than any of the tests."""

import faulthandler
import multiprocessing
import os
import time
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection, wait
from pathlib import Path

import torch
import torch.distributed as dist

SIZE = 2
DEVICE = torch.device("cuda:0" if os.environ.get("OXCCL_TEST_DEVICE", "cpu") == "cuda" else "cpu")
# Seconds for a rank's imports, for one case, and for the other ranks to end a case that one has failed.
START, DEADLINE, GRACE = 120, 60, 3


def serve(rank: int, store: Path, pipe: Connection) -> None:
    """Answers each case with None or a traceback. A rank that hangs prints its stacks and exits."""
    faulthandler.enable()
    torch.set_num_threads(1)
    if DEVICE.type == "cuda":
        torch.cuda.set_device(DEVICE)
    while True:
        case = pipe.recv()
        faulthandler.dump_traceback_later(DEADLINE, exit=True)
        try:
            if not dist.is_initialized():
                dist.init_process_group("oxccl", store.as_uri(), rank=rank, world_size=SIZE)
            case()
            # A failure that torch did not wait for must land on the case that caused it.
            if dist.is_initialized():
                dist.barrier()
            if DEVICE.type == "cuda":
                torch.cuda.synchronize()
            pipe.send(None)
        except Exception:  # noqa: BLE001 - whatever a case raises is its verdict
            pipe.send(traceback.format_exc())
        faulthandler.cancel_dump_traceback_later()


class Job:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.attempts = 0
        self.ranks: dict[Connection, multiprocessing.context.SpawnProcess] = {}

    def start(self) -> None:
        self.attempts += 1
        context = multiprocessing.get_context("spawn")
        for rank in range(SIZE):
            ours, theirs = context.Pipe()
            self.ranks[ours] = context.Process(target=serve, args=(rank, self.folder / str(self.attempts), theirs))
            self.ranks[ours].start()
            theirs.close()

    def run(self, case: Callable[[], object]) -> list[str]:
        """Calls `case` on every rank, and returns what went wrong. A failure ends the ranks, which are out of step."""
        if not self.ranks:
            self.start()
        for pipe in self.ranks:
            pipe.send(case)
        faults, awaited = [], {pipe: rank for rank, pipe in enumerate(self.ranks)}
        deadline = time.monotonic() + START + DEADLINE
        while awaited and (ready := wait(list(awaited), max(0, deadline - time.monotonic()))):
            pipe = next(pipe for pipe in awaited if pipe in ready)
            rank = awaited.pop(pipe)
            try:
                fault = pipe.recv()
            except (EOFError, ConnectionError):
                fault = "it hung or crashed; its stacks are in the captured stderr"
            if fault:
                faults.append(f"rank {rank}: {fault}")
                deadline = min(deadline, time.monotonic() + GRACE)
        faults += [f"rank {rank}: it did not end the case" for rank in awaited.values()]
        if faults:
            self.end()
        return faults

    def end(self) -> None:
        for pipe, process in self.ranks.items():
            process.kill()
            process.join()
            pipe.close()
        self.ranks.clear()
