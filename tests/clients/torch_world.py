"""torch's default process group, which consecutive cases share while they ask for the same kind."""

from itertools import count

import torch
import torch.distributed as dist
from rank import DIR, RANK, SIZE, VERSION, check, claim_communicator
from tensors import DEVICE, blank

_generations = count()
_kind = None


def options(blocking):
    """New ones each time, as torch stores a group's parent and color in them."""
    chosen = dist.ProcessGroupNCCL.Options()
    if not blocking:
        chosen.config.blocking = 0
    return chosen


def backend():
    return dist.group.WORLD._get_backend(DEVICE)


def join(eager=False, blocking=True, size=SIZE):
    """With `eager`, torch makes the communicator at once and splits subgroups off it."""
    global _kind
    if _kind == (eager, blocking, size):
        return
    leave()
    # Unlike torch.cuda.nccl.version(), this asks the library.
    major, minor, patch = dist.ProcessGroupNCCL.get_runtime_nccl_version()
    check(major * 10000 + minor * 100 + patch == VERSION, f"torch sees NCCL {major}.{minor}.{patch}")
    torch.cuda.set_device(DEVICE)
    dist.init_process_group(
        "nccl",
        store=dist.FileStore(str(DIR / f"store-{next(_generations)}"), size),
        rank=RANK,
        world_size=size,
        device_id=DEVICE if eager else None,
        pg_options=options(blocking),
    )
    _kind = (eager, blocking, size)
    claim_communicator()
    # The communicator must exist by the end of this case, whatever calls follow.
    dist.all_reduce(blank(1))


def leave():
    global _kind
    if dist.is_initialized():
        dist.destroy_process_group()
    _kind = None
