"""torch's reduction operators, as the library's."""

from typing import Any

import torch
from torch.distributed import ReduceOp

import oxccl

Operator = Any

_NAMES = {
    ReduceOp.SUM.value: "sum",
    ReduceOp.AVG.value: "avg",
    ReduceOp.PRODUCT.value: "prod",
    ReduceOp.MIN.value: "min",
    ReduceOp.MAX.value: "max",
    ReduceOp.BAND.value: "and",
    ReduceOp.BOR.value: "or",
    ReduceOp.BXOR.value: "xor",
}

# As in torch's own arithmetic, a sum of truth values is their "or".
_FOR_BOOL = {"sum": "max", "prod": "min"}


def operator(options: Any, dtype: torch.dtype) -> Operator:
    """The operator of a call's `options`. A group's methods also take a bare operator there, or nothing."""
    if options is None:
        options = ReduceOp.SUM
    op = getattr(options, "reduceOp", options)
    name = _NAMES.get(getattr(op, "op", op).value)
    if name is None:
        return _pre_multiplied(op)
    return _FOR_BOOL.get(name, name) if dtype is torch.bool else name


def _pre_multiplied(op: Any) -> Operator:
    # The pickled state is the only place where torch 2.11 shows the factor.
    factor = op.__getstate__()[1] if hasattr(op, "op") else None
    if factor is None:
        raise ValueError(f"oxccl cannot reduce with {getattr(op, 'op', op)}; PREMUL_SUM needs a factor")
    return oxccl.PreMulSum(factor.item() if isinstance(factor, torch.Tensor) else factor)
