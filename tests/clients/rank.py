"""What a rank of any client needs: its place, its data, and a way to tell the runner how its cases went.

The runner sets CLIENT_RANK, CLIENT_SIZE, CLIENT_DIR (an empty folder that the ranks share) and CLIENT_CASES (the names
to run, or nothing for all). A rank answers with lines in the same output that the library logs to:

    @@ cases NAME...          the cases that will run
    @@ begin NAME, @@ end     a case lies between these
    @@ wrong TEXT             the case fails
    @@ skip REASON            the case cannot run
    @@ claim call             within this case, oxccl must log a call
    @@ claim communicator R   ... and a new communicator in which this is rank R, once for each such claim
    @@ claim silence          ... and no warning
    @@ dying                  this rank is about to kill itself

The claims prove which library answered: NVIDIA's gives the same results, but logs none of oxccl's lines.
"""

import faulthandler
import os
import signal
import time
import traceback
from pathlib import Path

import numpy as np

RANK, SIZE = int(os.environ["CLIENT_RANK"]), int(os.environ["CLIENT_SIZE"])
RANKS = range(SIZE)
NEXT, PREVIOUS = (RANK + 1) % SIZE, (RANK - 1) % SIZE
DIR = Path(os.environ["CLIENT_DIR"])
# The NCCL version that oxccl reports.
VERSION = 23203
# Both are odd. The large one is past the size up to which a send completes without its receive.
SMALL, LARGE = 37, 100_003

_cases = {}

faulthandler.enable()
faulthandler.register(signal.SIGUSR1)


class Skip(Exception):
    """The case cannot run, for the reason given."""


def say(line):
    os.write(2, f"@@ {' '.join(line.split())}\n".encode())


def case(function):
    """Adds a case. Unless it is skipped, every rank must make some call in it that reaches oxccl."""
    _cases[function.__name__] = function
    return function


def claim_communicator(rank=RANK):
    say(f"claim communicator {rank}")


def check(holds, complaint):
    """Fails the case but goes on with it, so that the ranks stay in step."""
    if not holds:
        say(f"wrong {complaint}")


def same(what, found, expected, tolerance=0.0):
    found, expected = np.asarray(found, np.float64), np.asarray(expected, np.float64)
    if found.shape != expected.shape:
        return say(f"wrong {what}: the shape is {found.shape}, not {expected.shape}")
    # Negated, so that NaN counts as wrong.
    wrong = np.flatnonzero(~(np.abs(found - expected) <= tolerance))
    if wrong.size:
        at = wrong[0]
        say(f"wrong {what}: {wrong.size} of {found.size} differ; [{at}] is {found.flat[at]}, not {expected.flat[at]}")


def inputs(count, seed=0, below=30):
    """One row for each rank: small whole numbers, whose sums and averages are exact in every type and order."""
    return np.random.default_rng([seed, count]).integers(1, below, (SIZE, count)).astype(np.float32)


def publish(name, content=b""):
    draft = DIR / f"{name}.draft"
    draft.write_bytes(content)
    draft.rename(DIR / name)


def fetch(name):
    """Waits until some rank has published `name`. The runner holds the deadline."""
    while not (DIR / name).exists():
        time.sleep(0.002)
    return (DIR / name).read_bytes()


def from_rank_0(name, make):
    if RANK == 0:
        publish(name, make())
    return fetch(name)


def meet(name, ranks=RANKS):
    """A barrier that owes nothing to the library under test."""
    publish(f"{name}.{RANK}")
    for other in ranks:
        fetch(f"{name}.{other}")


def run_cases(survivors=RANKS):
    asked = os.environ["CLIENT_CASES"].split()
    names = [name for name in _cases if name in asked or not asked]
    say(f"cases {' '.join(names)}")
    for name in names:
        say(f"begin {name}")
        try:
            _cases[name]()
            say("claim call")
        except Skip as reason:
            say(f"skip {reason}")
        except Exception as error:  # noqa: BLE001 - whatever a client raises is a verdict
            traceback.print_exc()
            say(f"wrong {type(error).__name__}: {error}")
            # The ranks are out of step now, so a clean exit could hang. The runner starts afresh for the other cases.
            os._exit(1)
        say("end")
        meet(f"after-{name}", survivors)
