"""What is held against the hardware or against oxccl itself: copies, narrow types, start-up, growth and training."""

import statistics
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from programs import NCCL, OXCCL, Bench, Run
from ratios import figure, markdown
from workloads import MANY_QUEUES, MIB, STAGED

GRAPH = ("--device", "cuda", "--threads", "--graph")
# Runs a command, and prints the most memory that any of its processes held.
PEAK = """import json, resource, subprocess, sys
code = subprocess.call(sys.argv[1:])
print(json.dumps({"peak_bytes": 1024 * resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss}))
sys.exit(code)"""


@dataclass
class Reading:
    """It keeps its budget if `ours` is at most `most` times `yardstick`."""

    name: str
    ours: float
    against: str
    yardstick: float
    most: float

    @property
    def passed(self) -> bool:
        return self.ours <= self.most * self.yardstick


class UnfinishedError(Exception):
    """A program that a reading needs did not finish."""


def last(run: Run, field: str) -> Any:
    if run.problem:
        raise UnfinishedError(run.problem)
    return [line[field] for line in run.lines if field in line][-1]


def copy_rate(bench: Bench) -> Iterator[Reading]:
    size = 256 * MIB
    copy = last(bench.harness(NCCL, "threads", 1, [f"copy:all_reduce:f32:{size}:4"]), "time_us")
    for ranks in (2, 4, 8):
        run = bench.execute(bench.command("--sizes", size, "--ranks", ranks, *GRAPH), MANY_QUEUES)
        name = f"{ranks} threads, 256 MiB in place, µs"
        yield Reading(name, last(run, "in_place_time_us"), "a copy for each rank", ranks * copy, 1 / 0.8)


def narrow_types(size: int, ranks: int, flags: Sequence[str], bench: Bench) -> Iterator[Reading]:
    def time_us(data_type: str) -> Any:
        command = bench.command("--sizes", size, "--ranks", ranks, "-d", data_type, *flags)
        return last(bench.execute(command, MANY_QUEUES), "time_us")

    wide = time_us("f32")
    for data_type in ("bf16", "f16"):
        yield Reading(f"{data_type}, {ranks} ranks, {size // MIB} MiB, µs", time_us(data_type), "f32", wide, 1.15)


def cpu_start(bench: Bench) -> Iterator[Reading]:
    def whole_job_ms() -> float:
        start = time.perf_counter()
        last(bench.execute(bench.command("barrier", "--ranks", 8, "-n", 1)), "time_us")
        return 1e3 * (time.perf_counter() - start)

    yield Reading(
        "8 ranks start, meet and end, ms", statistics.median(whole_job_ms() for _ in range(9)), "50 ms", 50, 1
    )


def gpu_start(bench: Bench) -> Iterator[Reading]:
    for kind, ranks in (("threads", 4), ("processes", 2)):
        runs = (bench.harness(library, kind, ranks, ["plain:all_reduce:f32:1024:1"]) for library in (OXCCL, NCCL))
        ours, theirs = (last(run, "start_ms") for run in runs)
        yield Reading(f"ncclCommInitRank, {ranks} {kind}, ms", ours, "NCCL", theirs, 0.5)


def growth(measure: Callable[[Bench, int], tuple[float, int]], mib: int, bench: Bench) -> Iterator[Reading]:
    """The inputs alone must outgrow the caches at so many `mib`."""
    (short, little), (long, much) = (measure(bench, size * MIB) for size in (mib, 10 * mib))
    yield Reading(f"2 ranks, {10 * mib} MiB, µs", long, f"{mib} MiB", short, 11)
    yield Reading("a rank's memory beside its buffers, MiB", much / MIB, f"{mib} MiB", little / MIB, 1.1)


def cpu_cost(bench: Bench, size: int) -> tuple[float, int]:
    run = bench.execute([sys.executable, "-c", PEAK, *bench.command("--sizes", size)])
    return last(run, "time_us"), last(run, "peak_bytes") - 2 * size


def gpu_cost(bench: Bench, size: int) -> tuple[float, int]:
    run = bench.harness(OXCCL, "threads", 2, [f"plain:all_reduce:f32:{size}:2"], STAGED)
    return last(run, "time_us"), last(run, "gpu_bytes") // 2


def training(bench: Bench) -> Iterator[Reading]:
    steps: dict[int, tuple[str, float]] = {}
    for ranks, most in ((2, 1.1), (4, 1.25)):
        name, ours = f"a DDP step of {ranks} processes, ms", bench.training(OXCCL, ranks)
        steps[ranks] = name, last(ours, "step_ms")
        yield Reading(*steps[ranks], "without the exchange", last(ours, "alone_ms"), most)
    for ranks, step in steps.items():
        yield Reading(*step, "NCCL", last(bench.training(NCCL, ranks), "step_ms"), 1)


BUDGETS: dict[str, Callable[[Bench], Iterator[Reading]]] = {
    "cpu-narrow": partial(narrow_types, 128 * MIB, 2, ()),
    "cpu-start": cpu_start,
    "cpu-growth": partial(growth, cpu_cost, 250),
    "gpu-copy": copy_rate,
    "gpu-narrow": partial(narrow_types, 256 * MIB, 2, GRAPH),
    "gpu-start": gpu_start,
    "gpu-growth": partial(growth, gpu_cost, 100),
    "gpu-training": training,
}


def read(name: str, bench: Bench) -> tuple[list[Reading], str | None]:
    """A budget's readings, as far as it got, and why it got no further."""
    readings: list[Reading] = []
    try:
        readings.extend(BUDGETS[name](bench))
    except UnfinishedError as problem:
        return readings, str(problem)
    return readings, None


def table(name: str, readings: Sequence[Reading]) -> str:
    def line(each: Reading) -> list[str]:
        verdict = f"{each.most:.3g}x: {'met' if each.passed else 'MISSED'}"
        times = figure(each.ours / each.yardstick, "x")
        return [each.name, figure(each.ours), each.against, figure(each.yardstick), times, verdict]

    return markdown([name, "oxccl", "Against", "That", "oxccl / that", "At most"], [*map(line, readings)])
