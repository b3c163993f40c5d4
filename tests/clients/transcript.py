"""Reads what one rank and the library inside it wrote, and judges its cases. The protocol is in rank.py."""

import re
from collections import Counter
from dataclasses import dataclass, field

MESSAGE = re.compile(r"@@ (\w+) ?(.*)")
COMMUNICATOR = re.compile(r"oxccl rank (\d+): on host ")
CALL = re.compile(r"oxccl rank \d+: call \d+ on the (GPU|host): ")
WARNING = re.compile(r"oxccl[^:]*: warning: ")
# What only OXCCL_DEBUG turns on.
CHATTER = re.compile(r"oxccl rank \d+: (?!warning)|@@ claim")


@dataclass
class Case:
    lines: list[str] = field(default_factory=list)
    claims: Counter[str] = field(default_factory=Counter)
    wrong: list[str] = field(default_factory=list)
    skipped: str | None = None
    ended: bool = False

    def faults(self) -> list[str]:
        if not self.ended:
            return self.wrong or ["it did not end"]
        made = Counter(f"communicator {found[1]}" for line in self.lines if (found := COMMUNICATOR.search(line)))
        faults = list(self.wrong)
        for claim, times in self.claims.items():
            if claim == "call":
                faults += [] if any(map(CALL.search, self.lines)) else ["oxccl logged no call"]
            elif claim == "silence":
                faults += filter(WARNING.search, self.lines)
            elif made[claim] < times:
                faults.append(f"oxccl logged {made[claim]} of {times} new communicators with rank {claim.split()[1]}")
        return faults


class Transcript:
    def __init__(self, text: str):
        self.lines = text.splitlines()
        self.planned: list[str] = []
        self.cases: dict[str, Case] = {}
        self.dying = False
        case = Case()
        for line in self.lines:
            found = MESSAGE.search(line)
            match found and found.groups():
                case ("cases", names):
                    self.planned = names.split()
                case ("begin", name):
                    case = self.cases[name] = Case()
                case ("claim", claim):
                    case.claims[claim] += 1
                case ("wrong", complaint):
                    case.wrong.append(complaint)
                case ("skip", reason):
                    case.skipped = reason
                case ("end", _):
                    case.ended = True
                case ("dying", _):
                    case.ended = self.dying = True
            case.lines.append(line)


def excerpt(lines: list[str], most: int = 40) -> list[str]:
    """The end of some output, with all but the library's last few routine lines left out."""
    chatter = [index for index, line in enumerate(lines) if CHATTER.search(line)]
    hidden = set(chatter[:-3])
    return [line[:300] for index, line in enumerate(lines) if index not in hidden][-most:]
