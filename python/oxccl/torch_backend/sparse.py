"""The sum of sparse tensors, which DDP needs for sparse embeddings."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from .operators import operator


def check(tensor: Tensor, options: Any) -> None:
    if operator(options, tensor.dtype) != "sum":
        raise ValueError("sparse tensors can only be summed")


def all_reduce(group: dist.ProcessGroup, tensor: Tensor) -> None:
    """Gather every rank's entries and add them up. It blocks, since the second step's sizes come from the first."""
    own = tensor.detach().coalesce()
    indices, values = own.indices().T, own.values()
    lengths = _concatenated(group, indices.new_tensor([len(values)]), [1] * group.size()).tolist()
    indices, values = _concatenated(group, indices, lengths), _concatenated(group, values, lengths)
    # A peer with a larger tensor may have sent indices that lie outside this one.
    total = torch.sparse_coo_tensor(indices.T, values, tensor.shape, check_invariants=True)
    with torch.no_grad():
        tensor.copy_(total.coalesce())


def _concatenated(group: dist.ProcessGroup, tensor: Tensor, lengths: list[int]) -> Tensor:
    whole = tensor.new_empty(sum(lengths), *tensor.shape[1:])
    group.allgather([list(whole.split_with_sizes(lengths))], [tensor]).wait()
    return whole
