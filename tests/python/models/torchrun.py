"""Runs an example on two ranks."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).resolve().parents[3] / "examples" / "python"
MODEL = os.environ.get("OXCCL_TEST_MODEL", "distilbert/distilgpt2")
# Seconds. The first run also downloads the model.
DEADLINE = 300


def torchrun(example: str, *arguments: str, stdin: str = "") -> subprocess.CompletedProcess[str]:
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    command = [*launcher, str(EXAMPLES / example), "--model", MODEL, *arguments]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, text=True) as process:
        try:
            output, errors = process.communicate(stdin, timeout=DEADLINE)
        except subprocess.TimeoutExpired:
            # torchrun ends its ranks on SIGTERM. SIGKILL would leave them running.
            process.terminate()
            pytest.fail(f"{example} did not end in {DEADLINE} s:\n" + "\n".join(process.communicate(timeout=60)))
    assert process.returncode == 0, output + errors
    return subprocess.CompletedProcess(command, process.returncode, output, errors)
