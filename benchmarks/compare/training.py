"""Steps of DistributedDataParallel, and their timing.

As a program it takes a number of processes, trains on one GPU with the `nccl` backend, and prints a line of JSON.
"""

import json
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch._C._distributed_c10d import GradBucket
from torch.multiprocessing.spawn import spawn

WIDTH = 768

Rival = tuple[dist.ProcessGroup, Callable[[], object]]


@dataclass(frozen=True)
class Work:
    """A transformer of GPT-2's width, and what each rank feeds it in a step."""

    device: str
    layers: int
    sequences: int
    tokens: int


def medians(rivals: Sequence[Rival], calls: int, batches: int) -> list[float]:
    """Each rival's seconds a call. They take turns, so that a slow spell of the machine does not fall on one."""
    warm_up = 2
    times = torch.zeros(warm_up + batches, len(rivals), dtype=torch.float64)
    for batch in times:
        for index, (group, call) in enumerate(rivals):
            dist.barrier(group)
            start = time.perf_counter()
            for _ in range(calls):
                call()
            batch[index] = (time.perf_counter() - start) / calls
    dist.all_reduce(times, dist.ReduceOp.MAX)
    return [statistics.median(column.tolist()) for column in times[warm_up:].T]


def keep_bucket(state: None, bucket: GradBucket) -> torch.futures.Future[torch.Tensor]:
    """A hook that exchanges nothing. DDP still copies the gradients to its buckets and back, as for any backend."""
    future: torch.futures.Future[torch.Tensor] = torch.futures.Future()
    future.set_result(bucket.buffer())
    return future


class Trainer:
    """Each call is a step. The ranks start with the same weights, and have different data."""

    def __init__(self, group: dist.ProcessGroup, work: Work, exchange: bool, hook: bool = False) -> None:
        torch.manual_seed(0)
        block = partial(nn.TransformerEncoderLayer, WIDTH, 12, 4 * WIDTH, dropout=0, batch_first=True)
        blocks = nn.Sequential(*(block() for _ in range(work.layers))).to(work.device)
        self.model, self.exchange = nn.parallel.DistributedDataParallel(blocks, process_group=group), exchange
        if hook:
            self.model.register_comm_hook(None, keep_bucket)
        self.optimizer = torch.optim.SGD(blocks.parameters(), lr=0.01)
        data = torch.randn(dist.get_world_size(), 2, work.sequences, work.tokens, WIDTH)
        self.inputs, self.targets = data[dist.get_rank()].to(work.device)

    def __call__(self) -> None:
        with nullcontext() if self.exchange else self.model.no_sync():
            torch.autograd.backward(nn.functional.mse_loss(self.model(self.inputs), self.targets))
        self.optimizer.step()
        self.optimizer.zero_grad()
        if self.inputs.is_cuda:
            torch.cuda.synchronize()

    def has_the_weights_of_rank_0(self) -> bool:
        """A collective of the default group, on the CPU."""
        own = torch.cat([weights.detach().cpu().flatten() for weights in self.model.parameters()])
        first = own.clone()
        dist.broadcast(first, 0)
        return torch.equal(own, first)


def run_rank(rank: int, ranks: int, store: Path) -> None:
    dist.init_process_group("gloo", store.as_uri(), rank=rank, world_size=ranks)
    # The barriers stay off the GPU.
    on_cpu, on_gpu = (dist.new_group(backend=backend) for backend in ("gloo", "nccl"))
    assert isinstance(on_cpu, dist.ProcessGroup) and isinstance(on_gpu, dist.ProcessGroup)
    work = Work("cuda:0", layers=12, sequences=8, tokens=256)
    together, apart = (Trainer(on_gpu, work, exchange) for exchange in (True, False))
    step, alone = medians([(on_cpu, together), (on_cpu, apart)], 1, 9)
    assert together.has_the_weights_of_rank_0(), f"the weights of rank {rank} have drifted"
    if rank == 0:
        print(json.dumps({"step_ms": 1e3 * step, "alone_ms": 1e3 * alone}), flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    processes = int(sys.argv[1])
    with tempfile.TemporaryDirectory() as folder:
        spawn(run_rank, (processes, Path(folder, "store")), processes)  # type: ignore[no-untyped-call]
