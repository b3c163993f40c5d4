"""Runs oxccl and its peers, and collects their times."""

import contextlib
import json
import lzma
import os
import shutil
import signal
import statistics
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Sequence
from concurrent import futures
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from workloads import MANY_QUEUES, MIB, Environment, Row, Variant

MPIS = {"intel": "Intel MPI", "openmpi": "Open MPI", "mpich": "MPICH"}
NCCL, OXCCL = "libnccl.so.2", "liboxccl.so"
HARNESSES = ("nccl_sweep", *(f"mpi_sweep-{mpi}" for mpi in MPIS))
# Without these, NCCL refuses ranks on one GPU.
SHARE_GPU = {"NCCL_MULTI_RANK_GPU_ENABLE": "1", "NCCL_NVLS_ENABLE": "0"}
CORES = sorted(os.sched_getaffinity(0))


@dataclass
class Series:
    """What one side measured in one mode."""

    name: str
    mode: str
    # By bytes. Sizes are missing if the run ended early.
    time_us: dict[int, float]
    iters: dict[int, int]
    problem: str | None


def median(rounds: Sequence[Series]) -> Series:
    """At each size, over those of one side's `rounds` that got there. The least would favour ranks that can move."""
    iters = {size: calls for each in rounds for size, calls in each.iters.items()}
    times = {size: statistics.median(each.time_us[size] for each in rounds if size in each.time_us) for size in iters}
    problem = next((each.problem for each in rounds if each.problem), None)
    return Series(rounds[0].name, rounds[0].mode, times, iters, problem)


@dataclass
class Run:
    """The lines of JSON that a program printed, and why it did not finish if it did not."""

    lines: list[dict[str, Any]]
    problem: str | None

    def series(self, name: str, mode: str, column: str = "time_us") -> Series:
        lines = [line for line in self.lines if column in line and line.get("mode", mode) == mode]
        time_us = {line["bytes"]: line[column] for line in lines}
        return Series(name, mode, time_us, {line["bytes"]: line["iters"] for line in lines}, self.problem)


class Bench:
    """Runs the packed programs from a directory that they are unpacked into."""

    def __init__(self, packed: Path, work: Path, timeout: float, needs_mpis: bool, needs_gpu: bool) -> None:
        self.work, self.timeout = work, timeout
        # A copy between hosts may have lost the programs' modes.
        for program in HARNESSES:
            shutil.copyfile(packed / program, work / program).chmod(0o755)

        def unpack_mpis() -> None:
            with tarfile.open(packed / "mpi.tar.xz", "r|xz") as archive:
                archive.extraction_filter = getattr(tarfile, "tar_filter", None)
                archive.extractall(work)

        def unpack(name: str) -> None:
            with lzma.open(packed / f"{name}.xz") as source, (work / name).open("wb") as copy:
                shutil.copyfileobj(source, copy, MIB)
            (work / name).chmod(0o755)

        with ThreadPoolExecutor() as pool:
            jobs = [pool.submit(unpack, name) for name in ("oxccl", *((NCCL, OXCCL) if needs_gpu else ()))]
            for job in jobs + ([pool.submit(unpack_mpis)] if needs_mpis else []):
                job.result()

    def measure(self, row: Row, rounds: int) -> tuple[list[Series], list[Series]]:
        """oxccl's series, one for each variant, and the peers'."""
        os.sched_setaffinity(0, CORES[:2] if row.kind == "crowded" else CORES)
        try:
            ours, peers = zip(*(self.take_turns(row) for _ in range(rounds)), strict=True)
        finally:
            os.sched_setaffinity(0, CORES)
        # The peers do not run in a round in which oxccl has measured nothing.
        return [*map(median, zip(*ours, strict=True))], [*map(median, zip(*filter(None, peers), strict=False))]

    def take_turns(self, row: Row) -> tuple[list[Series], list[Series]]:
        ours = [self.oxccl(row, variant) for variant in row.variants]
        # The peers make as many calls in a batch as oxccl did.
        calls = {(series.mode, size): iters for series in ours for size, iters in series.iters.items()}
        cases = [row.case(mode, size, iters) for (mode, size), iters in calls.items()]
        if not cases:
            return ours, []
        if row.kind == "cpu":
            return ours, [self.mpi(mpi, row, cases).series(name, "plain") for mpi, name in MPIS.items()]
        if not row.on_gpu:
            return ours, [self.mpi("openmpi", row, cases).series(MPIS["openmpi"], "plain")]
        nccl = self.harness(NCCL, row.kind, row.ranks, cases)
        names = {"plain": "NCCL, plain launches", "graph": "NCCL, in a graph", "kernel": "NCCL, a kernel between calls"}
        return ours, [nccl.series(names[mode], mode) for mode in dict.fromkeys(mode for mode, _ in calls)]

    def command(self, *arguments: str | int) -> list[str]:
        return [str(self.work / "oxccl"), "bench", *map(str, arguments), "--json"]

    def oxccl(self, row: Row, variant: Variant) -> Series:
        name, sizes = f"oxccl, {variant.name}", [size for size in row.sizes if size >= variant.smallest]
        if row.on_gpu:
            cases = [row.case(variant.mode, size, row.calls_on_gpu(size)) for size in sizes]
            return self.harness(OXCCL, row.kind, row.ranks, cases, variant.environment).series(name, variant.mode)
        listed = ",".join(map(str, sizes))
        command = self.command(row.call, "-d", row.data_type, "--sizes", listed, "--ranks", row.ranks, *variant.flags)
        run = self.execute(command, variant.environment)
        # MPI's broadcast is always in place.
        return run.series(name, variant.mode, "in_place_time_us" if row.call == "broadcast" else "time_us")

    def mpi(self, mpi: str, row: Row, cases: Sequence[str]) -> Run:
        root = self.work / mpi
        transport = "tcp --mca btl_tcp_if_include lo" if row.kind == "tcp" else "sm"
        is_crowded = row.ranks > len(os.sched_getaffinity(0))
        flags = {
            "intel": "-bootstrap fork -hosts 127.0.0.1 -genv I_MPI_FABRICS shm",
            "openmpi": f"--allow-run-as-root --oversubscribe --mca pml ob1 --mca btl self,{transport}"
            f" --mca mpi_yield_when_idle {int(is_crowded)} --bind-to {'none' if is_crowded else 'core'}",
            "mpich": "-hosts 127.0.0.1 -bind-to core",
        }[mpi]
        environment = {
            "I_MPI_ROOT": str(root),
            "PATH": f"{root}/bin:{os.environ.get('PATH', os.defpath)}",
            "LD_LIBRARY_PATH": f"{root}/lib",
        }
        launcher = [f"{root}/bin/mpiexec", *flags.split(), "-n", str(row.ranks)]
        return self.execute([*launcher, f"{self.work}/mpi_sweep-{mpi}", *cases], environment)

    def harness(
        self, library: str, kind: str, ranks: int, cases: Sequence[str], more: Environment | None = None
    ) -> Run:
        """Runs `nccl_sweep` on NCCL or on oxccl's C library."""
        # With more channels, 4 or 8 threads hang from 1 MiB.
        channels = {"NCCL_MAX_NCHANNELS": str(128 // ranks)} if kind == "threads" and ranks > 2 else {}
        command = [f"{self.work}/nccl_sweep", f"{self.work}/{library}", kind, str(ranks), *cases]
        queues = MANY_QUEUES if kind == "threads" else {}
        return self.execute(command, (SHARE_GPU | channels if library == NCCL else {}) | queues | (more or {}))

    def training(self, library: str, ranks: int) -> Run:
        """Runs `training.py` with that library in place of torch's NCCL."""
        command = [sys.executable, str(Path(__file__).with_name("training.py")), str(ranks)]
        run = self.execute(command, {"LD_PRELOAD": f"{self.work}/{library}"} | (SHARE_GPU if library == NCCL else {}))
        return Run(run.lines, run.problem and f"{ranks} processes on {library}, {run.problem}")

    def execute(self, command: Sequence[str], environment: Environment | None = None) -> Run:
        # Files, because a straggler could hold a pipe open.
        with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
            process = subprocess.Popen(
                command,
                env=os.environ | (environment or {}),
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                start_new_session=True,
            )
            # A wait with a timeout would poll, and see the end too late for a short job's time to be taken.
            with ThreadPoolExecutor(1) as waiter:
                try:
                    code = waiter.submit(process.wait).result(self.timeout)
                    problem = f"exit code {code}" if code else None
                except futures.TimeoutError:
                    problem = f"stopped after {self.timeout:g} s"
                finally:
                    stop(process)
            out.seek(0)
            err.seek(0)
            printed, complaints = (file.read().decode(errors="replace").strip().splitlines() for file in (out, err))
        if problem and complaints:
            print(*complaints[-20:], sep="\n", file=sys.stderr)
            problem += f": {complaints[-1]}"
        return Run([json.loads(line) for line in printed if line.startswith('{"') and line.endswith("}")], problem)


def stop(process: "subprocess.Popen[bytes]") -> None:
    """SIGTERM comes first: a launcher's ranks are in other process groups, and only it knows them."""
    for number in (signal.SIGTERM, signal.SIGKILL):
        if process.poll() is None:
            os.killpg(process.pid, number)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(5)
