"""What `ProcessGroup._get_backend` returns."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING, NoReturn

import torch

from .errors import unsupported

if TYPE_CHECKING:
    from .process_group import ProcessGroupOxccl


@dataclass
class Options:
    """What torch reads of a backend's options, and hands back for a split."""

    _timeout: timedelta
    is_high_priority_stream: bool
    backend: str = "oxccl"


class DeviceBackend:
    """Answers the questions that torch's Python code asks of a group's backend for one type of device.

    torch 2.11 lets no Python class be a real backend, so this has no calls: they are the group's.
    """

    supports_splitting = True
    supports_time_estimate = False

    def __init__(self, group: ProcessGroupOxccl, device: torch.device, options: Options) -> None:
        self._group = group
        self.options = options
        # As with Gloo, a batch of CPU tensors gives one work for each, and they end independently.
        self.supports_coalescing = device.type == "cuda"

    @property
    def supports_shrinking(self) -> bool:
        # torch swallows an exception from here, and its own does not say what to do.
        warnings.warn(str(unsupported("shrink_group")), stacklevel=2)
        return False

    def name(self) -> str:
        return "oxccl"

    def rank(self) -> int:
        return self._group.rank()

    def size(self) -> int:
        return self._group.size()

    def supports_tensor_alloc(self, device: torch.device) -> bool:
        return False

    def eager_connect_single_device(self, device: torch.device) -> None:
        """The only way in which torch tells such a group of `device_id`."""
        self._group.bind(device)

    def perform_nocolor_split(self, device: torch.device) -> None:
        """A new group starts through the store, and needs nothing from the ranks outside it."""

    def _set_sequence_number_for_group(self) -> None:
        """The library numbers calls itself."""

    def abort(self) -> None:
        self._group.abort()

    def shutdown(self) -> None:
        self._group.shutdown()

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(str(unsupported(f"Backend.{name}")))
