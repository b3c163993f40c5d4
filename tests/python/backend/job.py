"""Runs a test's body in every rank of a job. Starting ranks is slow, so tests share them until one fails."""

import faulthandler
import importlib
import multiprocessing
import shutil
import tempfile
import time
import traceback
from collections.abc import Callable
from functools import wraps
from multiprocessing.connection import Connection
from multiprocessing.synchronize import Barrier
from pathlib import Path
from typing import Any

import pytest
import torch
import torch.distributed as dist

from .rank import DEADLINE, DEVICE, ON_GPU, me, settle

_Test = Callable[..., None]

_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload(["torch", "pytest"])

needs_gpu = pytest.mark.skipif(not ON_GPU, reason="needs OXCCL_TEST_DEVICE=cuda")
cpu_only = pytest.mark.skipif(ON_GPU, reason="about CPU tensors")


class Job:
    def __init__(self, size: int) -> None:
        self._folder = Path(tempfile.mkdtemp(prefix="oxccl-test-"))
        self._barrier = _processes.Barrier(size)
        self._pipes = []
        self._ranks = []
        for rank in range(size):
            ours, theirs = _processes.Pipe()
            process = _processes.Process(target=_serve, args=(rank, size, self._folder, self._barrier, theirs))
            process.start()
            theirs.close()
            self._pipes.append(ours)
            self._ranks.append(process)

    def run(self, test: _Test, arguments: dict[str, Any], dies: int | None) -> list[str]:
        """What went wrong."""
        for pipe in self._pipes:
            pipe.send((test.__module__, test.__name__, arguments))
        deadline = time.monotonic() + DEADLINE
        awaited = dict(zip(self._pipes, range(len(self._pipes)), strict=True))
        faults = []
        while awaited and (ready := multiprocessing.connection.wait(list(awaited), deadline - time.monotonic())):
            for pipe in [pipe for pipe in awaited if pipe in ready]:
                rank = awaited.pop(pipe)
                try:
                    fault = pipe.recv()
                except EOFError:
                    fault = None if rank == dies else "it died"
                if fault:
                    faults.append(f"rank {rank}: {fault}")
                    # The others may be waiting for it.
                    deadline = min(deadline, time.monotonic() + 2)
        return faults + [f"rank {rank} did not finish" for rank in awaited.values()]

    def end(self) -> None:
        for process in self._ranks:
            process.kill()
            process.join()
        shutil.rmtree(self._folder)


_jobs: dict[int, Job] = {}


def end_all() -> None:
    while _jobs:
        _jobs.popitem()[1].end()


def on_ranks(test: _Test) -> _Test:
    """Three ranks, which tell next from previous. On a GPU two, since they take turns at it."""
    return on(2 if ON_GPU else 3)(test)


def on(size: int, dies: int | None = None) -> Callable[[_Test], _Test]:
    """The test finds a default group. If it makes another, it leaves that, and the next test gets a new one."""

    def decorate(test: _Test) -> _Test:
        @wraps(test)
        def run(**arguments: Any) -> None:
            job = _jobs.pop(size, None) or Job(size)
            faults = ["interrupted"]
            try:
                faults = job.run(test, arguments, dies)
            finally:
                if faults or dies is not None:
                    job.end()
                else:
                    _jobs[size] = job
            if faults:
                pytest.fail("\n".join(faults), pytrace=False)

        return run

    return decorate


def _serve(rank: int, size: int, folder: Path, barrier: Barrier, pipe: Connection) -> None:
    me.rank, me.size, me.folder, me.barrier = rank, size, folder, barrier
    torch.set_num_threads(1)
    if ON_GPU:
        torch.cuda.set_device(DEVICE)
    while True:
        module, name, arguments = pipe.recv()
        faulthandler.dump_traceback_later(DEADLINE - 2)
        try:
            if not dist.is_initialized():
                me.join()
            getattr(importlib.import_module(module), name).__wrapped__(**arguments)
            settle()
            pipe.send(None)
        except BaseException:  # noqa: BLE001  (pytest's failures are no Exception)
            pipe.send(traceback.format_exc())
        faulthandler.cancel_dump_traceback_later()
