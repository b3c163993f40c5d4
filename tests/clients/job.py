"""Runs one client's ranks under `oxccl exec`, and reaches a verdict on each of its cases."""

import os
import signal
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from threading import Event

from transcript import Case, Transcript, excerpt

# Seconds for a client's imports, for one case or the exit, and for the other ranks to notice that one has crashed.
START, STEP, GRACE = 60, 30, 2


@dataclass
class Job:
    client: str
    size: int
    command: list[str]
    # Empty for all.
    asked: list[str]
    verdicts: dict[str, str] = field(default_factory=dict)
    # The reasons for all that did not pass.
    report: list[str] = field(default_factory=list)
    seconds: float = 0.0

    def __str__(self) -> str:
        return f"{self.client}-{self.size}"

    def run(self, logs: Path, stop: Event) -> None:
        """A crash or a hang ends the ranks, so the cases after it get new ones."""
        began, left = time.monotonic(), self.asked
        for attempt in count(1):
            folder = logs / f"{self}.{attempt}"
            (folder / "shared").mkdir(parents=True)
            left = self.judge(*self.attempt(folder, left, stop))
            # Two attempts without a single pass point to something that all cases need.
            hopeless = attempt == 2 and "PASS" not in self.verdicts.values()
            if not left or hopeless or stop.is_set():
                break
        for name in left + self.asked:
            self.verdicts.setdefault(name, "NOT RUN")
        self.seconds = time.monotonic() - began

    def attempt(self, folder: Path, cases: list[str], stop: Event) -> tuple[list[Transcript], list[int | None]]:
        """Returns each rank's output, and its exit status or None if it had to be killed."""
        paths = [folder / f"rank-{rank}.log" for rank in range(self.size)]
        environment = os.environ | {
            "CLIENT_SIZE": str(self.size),
            "CLIENT_DIR": str(folder / "shared"),
            "CLIENT_CASES": " ".join(cases),
            "OXCCL_DEBUG": "trace",
            "OMP_NUM_THREADS": "1",
            "OPENBLAS_NUM_THREADS": "1",
        }
        ranks: list[subprocess.Popen[bytes]] = []

        def read() -> list[Transcript]:
            return [Transcript(path.read_text(errors="replace")) for path in paths]

        def signal_the_living(number: int) -> None:
            for rank in ranks:
                if rank.poll() is None:
                    with suppress(ProcessLookupError):
                        os.killpg(rank.pid, number)

        try:
            for number, path in enumerate(paths):
                with path.open("ab") as output:
                    streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
                    own = environment | {"CLIENT_RANK": str(number)}
                    ranks.append(subprocess.Popen(self.command, env=own, start_new_session=True, **streams))
            deadline, progress = time.monotonic() + START, 0
            while any(rank.poll() is None for rank in ranks) and time.monotonic() < deadline and not stop.wait(0.2):
                statuses, transcripts = [rank.returncode for rank in ranks], read()
                steps = sum(1 + case.ended for case in transcripts[0].cases.values())
                if any(status and not own.dying for status, own in zip(statuses, transcripts, strict=True)):
                    deadline = min(deadline, time.monotonic() + GRACE)
                elif steps > progress:
                    deadline, progress = time.monotonic() + STEP, steps
            statuses = [rank.poll() for rank in ranks]
            if None in statuses:
                # Python ranks answer with their stacks.
                signal_the_living(signal.SIGUSR1)
                time.sleep(0.5)
        finally:
            signal_the_living(signal.SIGKILL)
            for rank in ranks:
                rank.wait()
        return read(), statuses

    def judge(self, transcripts: list[Transcript], statuses: list[int | None]) -> list[str]:
        """Records an attempt's verdicts, and returns the cases that it did not reach."""
        endings = ["it hung, or was stopped" if status is None else f"exit status {status}" for status in statuses]
        planned = transcripts[0].planned
        if not all(own.cases for own in transcripts):
            self.fail("start", [([ending], own.lines) for ending, own in zip(endings, transcripts, strict=True)])
            return []
        for index, name in enumerate(planned):
            cases = [own.cases.get(name, Case()) for own in transcripts]
            findings = [
                (case.faults() + ([] if case.ended else [ending]), case.lines)
                for case, ending in zip(cases, endings, strict=True)
            ]
            if any(faults for faults, _ in findings):
                self.fail(name, findings)
            elif reason := next((case.skipped for case in cases if case.skipped is not None), None):
                self.verdicts[name] = "SKIPPED"
                self.report.append(f"SKIPPED {self}:{name}: {reason}")
            else:
                self.verdicts[name] = "PASS"
            if not all(case.ended for case in cases):
                return planned[index + 1 :]
        findings = [
            ([] if status == 0 or own.dying else [ending], own.cases[planned[-1]].lines)
            for status, ending, own in zip(statuses, endings, transcripts, strict=True)
        ]
        if any(faults for faults, _ in findings):
            self.fail("exit", findings)
        else:
            self.verdicts["exit"] = "PASS"
        return []

    def fail(self, name: str, findings: list[tuple[list[str], list[str]]]) -> None:
        """`findings` has each rank's faults and output."""
        self.verdicts[name] = "FAIL"
        self.report.append(f"FAIL {self}:{name}")
        seen = []
        for rank, (faults, lines) in enumerate(findings):
            if faults:
                self.report.append(f"  rank {rank}: {'; '.join(faults[:4])[:600]}")
                if faults not in seen:
                    self.report += [f"    {line}" for line in excerpt(lines)]
                seen.append(faults)
