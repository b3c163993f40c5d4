"""PyTorch's nccl backend when a rank is killed while the others wait for it."""

import os
import re
import signal
import time
from datetime import timedelta

import torch
import torch.distributed as dist
from rank import LARGE, RANK, SIZE, case, check, fetch, inputs, meet, publish, run_cases, say
from tensors import put, same
from torch._C._distributed_c10d import ErrorType
from torch_world import backend, join, leave

VICTIM = SIZE - 1
SURVIVORS = range(VICTIM)
# oxccl promises 2 s. The rest is for torch's watchdog, on a host that runs all other clients too.
PROMPT_SECONDS = 4

# By default, torch's watchdog answers an error by writing a dump, sleeping for a minute and ending the process.
os.environ |= {
    "TORCH_NCCL_ASYNC_ERROR_HANDLING": "0",
    "TORCH_NCCL_DUMP_ON_TIMEOUT": "0",
    "TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC": "1",
}


def die_once_awaited():
    for rank in SURVIVORS:
        fetch(f"waiting.{rank}")
    say("claim call")
    say("dying")
    publish("death", str(time.monotonic()).encode())
    os.kill(os.getpid(), signal.SIGKILL)


@case
def survivors_name_the_rank():
    join()
    data = inputs(LARGE)
    before, during = put(data[RANK]), put(data[RANK])
    dist.all_reduce(before)
    same("the sum before", before, data.sum(0))
    if RANK == VICTIM:
        die_once_awaited()

    work = dist.all_reduce(during, async_op=True)
    publish(f"waiting.{RANK}")
    death = float(fetch("death"))
    while backend().get_error() == ErrorType.SUCCESS and time.monotonic() < death + PROMPT_SECONDS:
        time.sleep(0.01)
    check(backend().get_error() == ErrorType.COMM_ERROR, f"torch's watchdog saw no error within {PROMPT_SECONDS} s")
    # Nobody has aborted yet, so the library must have freed the stream by itself.
    torch.cuda.synchronize()
    check(during.cpu().isnan().all(), "the failed call's output is not all NaN")
    meet("failed", SURVIVORS)
    try:
        work.wait(timedelta(seconds=PROMPT_SECONDS))
        check(False, "the call succeeded without one of its ranks")
    except dist.DistBackendError as error:
        # torch adds only the survivor's own rank, so this one is the library's word.
        check(re.search(rf"\brank {VICTIM} exited", str(error)), f"the error does not name rank {VICTIM}: {error}")

    dist.distributed_c10d._abort_process_group()
    join(size=len(SURVIVORS))
    after = put(data[RANK])
    dist.all_reduce(after)
    same("the survivors' sum", after, data[SURVIVORS].sum(0))


run_cases(SURVIVORS)
leave()
