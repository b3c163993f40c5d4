"""Two things that torch knows and does not pass on, read from the frames of its functions.

If a version of torch is laid out differently, each answer is None, and the backend goes on without it.
"""

import inspect
from typing import Any

import torch.distributed as dist

# Between torch's function and the question lie only a few of torch's frames and the backend's.
_DEPTH = 8


def _local(function: str, variable: str) -> Any:
    frame = inspect.currentframe()
    for _ in range(_DEPTH):
        if frame is None:
            break
        if frame.f_code.co_name == function and frame.f_globals is vars(dist.distributed_c10d):
            return frame.f_locals.get(variable)
        frame = frame.f_back
    return None


def backends_asked_for() -> dict[str, str] | None:
    """The backend for each type of device, of the group that is being made."""
    config = _local("_new_process_group_helper", "backend_config")
    return getattr(config, "device_backend_map", None)


def transfers_in_batch() -> list[dist.P2POp] | None:
    """The argument of the `batch_isend_irecv` that is making this send or receive.

    torch 2.11 marks a batch's start and end only for groups whose type is exactly `ProcessGroup`.
    """
    transfers: list[dist.P2POp] | None = _local("batch_isend_irecv", "p2p_op_list")
    return transfers
