"""finetune.py."""

from importlib.util import find_spec

import pytest

from .torchrun import torchrun

pytestmark = pytest.mark.skipif(not find_spec("transformers"), reason="transformers is not installed")


def test_fine_tuning_lowers_the_loss_and_leaves_all_ranks_the_same_weights() -> None:
    report = dict(line.split(": ") for line in torchrun("finetune.py", "--steps=3").stdout.splitlines())
    assert float(report["loss after"]) < 0.9 * float(report["loss before"])
    first, second = report["each rank's weights"].split()
    assert first == second
