"""The library's calls for one call of torch's, and the copies around them."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor


class Call(NamedTuple):
    """A method of a communicator and its arguments. A send's or a receive's peer is a rank of torch's group."""

    name: str
    arguments: tuple[Any, ...]
    peer: int | None = None


def is_direct(tensor: Tensor) -> bool:
    """Whether the tensor's memory holds exactly its values, in order."""
    return tensor.is_contiguous() and not tensor.is_conj() and not tensor.is_neg()


class Batch:
    """Calls that start together, all on one device.

    The methods that take tensors return one that the library can use: the same if possible, or else a copy. Copies in
    are made at once on the CPU and by `begin` on a GPU, and copies out by `finish`.
    """

    __slots__ = ("calls", "device", "first_steps", "held", "last_steps", "results")

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.calls: list[Call] = []
        # What `Work.result` and the future give.
        self.results: list[Tensor] = []
        # Every tensor that the calls or the steps touch.
        self.held: list[Tensor] = []
        self.first_steps: list[Callable[[], object]] = []
        self.last_steps: list[Callable[[], object]] = []

    def add(self, name: str, *arguments: Any, peer: int | None = None) -> None:
        self.calls.append(Call(name, arguments, peer))

    def begin(self) -> None:
        """Run the first steps on the calls' stream, behind the earlier calls whose results they may read."""
        if self.first_steps:
            _take(self.first_steps)
            self.first_steps = []

    def finish(self) -> None:
        """Run the last steps, once the calls are done or behind them on their stream."""
        if self.last_steps:
            _take(self.last_steps)
            self.last_steps = []

    def input(self, tensor: Tensor, dtype: torch.dtype | None = None) -> Tensor:
        tensor = self._admit(tensor)
        if dtype is None and is_direct(tensor):
            return tensor
        return self._fill(self._scratch(tensor.shape, dtype or tensor.dtype), tensor)

    def output(self, tensor: Tensor, dtype: torch.dtype | None = None, *, filled: bool = False) -> Tensor:
        """With `filled`, the call reads it too."""
        tensor = self._admit(tensor)
        self.results.append(tensor)
        if dtype is None and is_direct(tensor):
            return tensor
        copy = self._scratch(tensor.shape, dtype or tensor.dtype)
        self.last_steps.append(partial(tensor.copy_, copy))
        return self._fill(copy, tensor) if filled else copy

    def inputs(self, tensors: Sequence[Tensor], dtype: torch.dtype | None = None) -> Tensor:
        """The tensors back to back."""
        whole, shares = self._shares(tensors, dtype)
        for tensor, share in shares:
            self._fill(share, tensor)
        return whole

    def outputs(self, tensors: Sequence[Tensor]) -> Tensor:
        """Room for the tensors back to back."""
        whole, shares = self._shares(tensors, None)
        for tensor, share in shares:
            self.results.append(tensor)
            self.last_steps.append(partial(tensor.copy_, share))
        return whole

    def _shares(
        self, tensors: Sequence[Tensor], dtype: torch.dtype | None
    ) -> tuple[Tensor, list[tuple[Tensor, Tensor]]]:
        tensors = [self._admit(tensor) for tensor in tensors]
        if any(tensor.dtype != tensors[0].dtype for tensor in tensors):
            raise TypeError(f"the tensors of a list must have one type, not {[tensor.dtype for tensor in tensors]}")
        counts = [tensor.numel() for tensor in tensors]
        whole = self._scratch([sum(counts)], dtype or tensors[0].dtype)
        shares = whole.split_with_sizes(counts)
        return whole, [(tensor, share.view(tensor.shape)) for tensor, share in zip(tensors, shares, strict=True)]

    def _fill(self, copy: Tensor, tensor: Tensor) -> Tensor:
        if copy.is_cuda:
            self.first_steps.append(partial(copy.copy_, tensor.detach()))
        else:
            copy.copy_(tensor.detach())
        return copy

    def _scratch(self, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        scratch = torch.empty(shape, dtype=dtype, device=self.device)
        self.held.append(scratch)
        return scratch

    def _admit(self, tensor: Tensor) -> Tensor:
        if type(tensor) is not Tensor:
            tensor = _unwrap(tensor)
        if tensor.device != self.device:
            raise ValueError(f"a call's tensors must be on one device, not on {self.device} and {tensor.device}")
        if tensor.layout is not torch.strided or tensor.is_nested or tensor.is_quantized:
            raise TypeError("oxccl takes no nested or quantized tensors, and sparse ones only to sum in all_reduce")
        self.held.append(tensor)
        return tensor


def _take(steps: list[Callable[[], object]]) -> None:
    # Only in this mode may any thread write to both parameters and tensors that were made for inference.
    with torch.inference_mode():
        for step in steps:
            step()


def _unwrap(tensor: Tensor) -> Tensor:
    """torch's dispatcher would do this, but a group that is written in Python is called before it."""
    # The result of a functional collective, which may be in flight.
    if (wait := getattr(tensor, "trigger_wait", None)) is not None:
        tensor = wait()
    if type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__:
        raise TypeError(f"a {type(tensor).__name__} has no memory of its own: pass oxccl the tensor that it wraps")
    return tensor
