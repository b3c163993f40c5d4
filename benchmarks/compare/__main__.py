"""Times oxccl and its peers in one run, and says whether oxccl is as far ahead as it aims to be.

`pack DIR` needs a network, pip, cc and cargo. `run DIR` needs only Python, and torch for one row.
benchmarks/README.md has the method.
"""

import argparse
import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import asdict
from fnmatch import fnmatch
from pathlib import Path

import budgets
from plots import draw
from programs import CORES, Bench
from ratios import compare, summary, table
from workloads import ROWS


def describe_host(packed: Path) -> dict[str, str | None]:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    model = next((line.partition(":")[2].strip() for line in lines if line.startswith("model name")), "unknown")
    gpu = None
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
        cards = subprocess.check_output(query, text=True, timeout=20).strip().splitlines()
        gpu = "; ".join(card.replace(", ", ", driver ") for card in cards)
    prefixes = ("OXCCL_", "NCCL_", "CUDA_DEVICE_", "CUDA_VISIBLE_", "I_MPI_", "OMPI_", "MPIR_")
    settings = [f"{name}={value}" for name, value in sorted(os.environ.items()) if name.startswith(prefixes)]
    return {
        "CPU": f"{model}, {len(CORES)} cores",
        "GPU": gpu,
        "Ours": (packed / "oxccl.version").read_text().strip(),
        "Peers": (packed / "peers.version").read_text().strip(),
        "Inherited settings": " ".join(settings) or None,
    }


def run(packed: Path, names: Sequence[str], timeout: float, rounds: int, json_path: Path | None) -> int:
    host = describe_host(packed)
    print("\n".join(f"- {name}: {value}" for name, value in host.items() if value), flush=True)
    results: dict[str, dict[str, object]] = {"host": {**host}, "rows": {}, "budgets": {}}

    def save(part: str, name: str, result: object) -> None:
        """After every row, so that a run that is cut short leaves what it has."""
        results[part][name] = result
        if json_path:
            json_path.write_text(json.dumps(results, indent=2) + "\n")

    rows = [row for row in ROWS if row.name in names]
    needs_gpu = any(name.startswith("gpu") for name in names)
    verdicts, within_budgets = [], True
    with tempfile.TemporaryDirectory() as work:
        bench = Bench(packed, Path(work), timeout, any(not row.on_gpu for row in rows), needs_gpu)
        for row in rows:
            ours, peers = bench.measure(row, rounds if row.kind == "cpu" else 1)
            comparisons = [compare(row, *pair, peers) for pair in zip(row.variants, ours, strict=True)]
            print(f"\n{table(row, peers + ours, comparisons)}", flush=True)
            verdicts += [(row, each) for each in comparisons]
            save("rows", row.name, {"series": [*map(asdict, peers + ours)], "comparisons": [*map(asdict, comparisons)]})
        for name in (name for name in budgets.BUDGETS if name in names):
            readings, problem = budgets.read(name, bench)
            if readings:
                print(f"\n{budgets.table(name, readings)}", flush=True)
            if problem:
                print(f"\n{name} did not finish ({problem}).", flush=True)
            within_budgets &= not problem and all(each.passed for each in readings)
            save("budgets", name, [*map(asdict, readings)])
    if verdicts:
        print(f"\n{summary(verdicts)}")
    return 0 if within_budgets and all(each.passed for _, each in verdicts) else 1


def pick(names: Sequence[str], starts: Sequence[str], parser: argparse.ArgumentParser) -> list[str]:
    for start in starts:
        if not any(fnmatch(name, f"{start}*") for name in names):
            parser.error(f"there is no row {start}: use {', '.join(names)}")
    return [name for name in names if any(fnmatch(name, f"{start}*") for start in starts or [""])]


def saved_rows(paths: Sequence[Path], parser: argparse.ArgumentParser) -> dict[str, object]:
    rows = {}
    for path in paths:
        try:
            rows.update(json.loads(path.read_text())["rows"])
        except (ValueError, KeyError, TypeError):
            parser.error(f"{path} was not written by `run --json`")
    return {row.name: rows[row.name] for row in ROWS if row.name in rows}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("pack", help="put the peers and a fresh oxccl into DIR").add_argument("dir", type=Path)
    runner = commands.add_parser("run", help="measure; exits with 1 if a row misses its bar")
    runner.add_argument("dir", type=Path)
    runner.add_argument("rows", nargs="*", help="how their names begin, as in gpu or 'cpu-*-all_reduce' (default: all)")
    runner.add_argument("--timeout", type=float, default=60, help="seconds for each program (default: 60)")
    runner.add_argument("--rounds", type=int, default=3, help="turns of each side in the cpu rows (default: 3)")
    runner.add_argument("--json", type=Path, metavar="FILE", help="write the results there too")
    plotter = commands.add_parser("plot", help="print an SVG picture of saved results")
    plotter.add_argument("rows", nargs="*", help="as for run")
    plotter.add_argument("--json", type=Path, metavar="FILE", action="append", required=True, help="once for each run")
    arguments = parser.parse_args()

    if arguments.command == "pack":
        return subprocess.call([Path(__file__).resolve().parent.parent / "pack", arguments.dir])
    if arguments.command == "plot":
        rows = saved_rows(arguments.json, plotter)
        sys.stdout.write(draw({name: rows[name] for name in pick([*rows], arguments.rows, plotter)}))
        return 0
    if not (arguments.dir / "oxccl.version").exists():
        runner.error(f"{arguments.dir} is not packed: run `scripts/compare pack {arguments.dir}`")
    if arguments.rounds < 1:
        runner.error("--rounds must be at least 1")
    names = pick([*(row.name for row in ROWS), *budgets.BUDGETS], arguments.rows, runner)
    # So that the program being measured is stopped too.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    return run(arguments.dir, names, arguments.timeout, arguments.rounds, arguments.json)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except OSError as error:
        sys.exit(f"compare: {error}")
