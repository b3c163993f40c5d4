"""PyTorch's nccl backend. Cases that want the same kind of default group lie together."""

import copy
import time

import numpy as np
import torch
import torch.distributed as dist
from rank import (
    DIR,
    LARGE,
    NEXT,
    PREVIOUS,
    RANK,
    RANKS,
    SIZE,
    SMALL,
    case,
    check,
    claim_communicator,
    fetch,
    inputs,
    publish,
    run_cases,
    say,
)
from tensors import DEVICE, blank, put, same
from torch import nn
from torch.distributed import ReduceOp
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch_world import backend, join, leave, options

FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
INTEGERS = [torch.int8, torch.uint8, torch.int32, torch.int64]
ROOT = SIZE - 1


def reduce_all(count=LARGE, members=RANKS, group=None):
    data = inputs(count)
    tensor = put(data[RANK])
    dist.all_reduce(tensor, group=group)
    same(f"the sum of {count} over {members}", tensor, data[members].sum(0))


def pass_around(count):
    """One batch in which every rank sends both ways around the ring."""
    forth, back = inputs(count, 1), inputs(count, 2)
    received = [blank(count), blank(count)]
    batch = [
        dist.P2POp(dist.isend, put(forth[RANK]), NEXT),
        dist.P2POp(dist.isend, put(back[RANK]), PREVIOUS),
        dist.P2POp(dist.irecv, received[0], PREVIOUS),
        dist.P2POp(dist.irecv, received[1], NEXT),
    ]
    for work in dist.batch_isend_irecv(batch):
        work.wait()
    same(f"{count} from the previous rank", received[0], forth[PREVIOUS])
    same(f"{count} from the next rank", received[1], back[NEXT])


@case
def first_call():
    join()
    reduce_all(SMALL)


@case
def all_reduce():
    join()
    for count in 0, 1, LARGE, 3_000_001:
        reduce_all(count)
    data = inputs(SMALL, below=4)
    folds = {"SUM": np.sum, "PRODUCT": np.prod, "MIN": np.min, "MAX": np.max, "AVG": np.mean}
    for dtype in FLOATS + INTEGERS:
        for name, fold in folds.items():
            tensor = put(data[RANK], dtype)
            dist.all_reduce(tensor, getattr(ReduceOp, name))
            same(f"{name} of {dtype}", tensor, fold(data, 0) if dtype in FLOATS else np.trunc(fold(data, 0)))
    flags = put(data[RANK] == 1, torch.bool)
    dist.all_reduce(flags)
    same("SUM of bool", flags, (data == 1).any(0))


@case
def premultiplied_sum():
    join()
    data, factors = inputs(LARGE), np.arange(1, SIZE + 1) / 2
    for dtype in torch.float16, torch.float32, torch.float64:
        for place, factor in ("host", float(factors[RANK])), ("GPU", put([factors[RANK]], dtype)):
            tensor = put(data[RANK], dtype)
            dist.all_reduce(tensor, dist._make_nccl_premul_sum(factor))
            same(f"{dtype} with a factor on the {place}", tensor, factors @ data)


@case
def broadcast_and_reduce():
    join()
    data = inputs(LARGE)
    for root in RANKS:
        copied, summed = put(data[RANK]), put(data[RANK])
        dist.broadcast(copied, root)
        dist.reduce(summed, root)
        same(f"the copy from rank {root}", copied, data[root])
        if RANK == root:
            same("the sum", summed, data.sum(0))


@case
def all_gather():
    join()
    data = inputs(LARGE)
    whole = blank(SIZE * LARGE)
    dist.all_gather_into_tensor(whole, put(data[RANK]))
    same("one tensor", whole, data.ravel())
    # Uneven shares become a group of broadcasts.
    for counts in [SMALL] * SIZE, [SMALL + 9000 * rank for rank in RANKS]:
        shares = [blank(count) for count in counts]
        dist.all_gather(shares, put(data[RANK, : counts[RANK]]))
        for rank in RANKS:
            same(f"share {rank} of {counts}", shares[rank], data[rank, : counts[rank]])


@case
def reduce_scatter():
    join()
    data = inputs(SIZE * LARGE)
    share = blank(LARGE)
    dist.reduce_scatter_tensor(share, put(data[RANK]))
    same("one tensor", share, data.sum(0).reshape(SIZE, LARGE)[RANK])
    # Uneven shares become a group of reduces.
    for counts in [SMALL] * SIZE, [SMALL + 9000 * rank for rank in RANKS]:
        parts = np.split(data, np.cumsum(counts), axis=1)[:SIZE]
        share = blank(counts[RANK])
        dist.reduce_scatter(share, [put(part[RANK]) for part in parts])
        same(f"a share of {counts}", share, parts[RANK].sum(0))


@case
def gather_and_scatter():
    join()
    data = inputs(LARGE)
    shares = [blank(LARGE) for _ in RANKS] if RANK == ROOT else None
    dist.gather(put(data[RANK]), shares, ROOT)
    for rank, share in enumerate(shares or []):
        same(f"the share gathered from rank {rank}", share, data[rank])
    share = blank(LARGE)
    dist.scatter(share, [put(row) for row in data] if RANK == ROOT else None, ROOT)
    same("the scattered share", share, data[RANK])


@case
def all_to_all():
    join()
    data = inputs(SIZE * LARGE)
    whole = blank(SIZE * LARGE)
    dist.all_to_all_single(whole, put(data[RANK]))
    same("the shares", whole, data.reshape(SIZE, SIZE, LARGE)[:, RANK].ravel())


@case
def uneven_all_to_all():
    join()

    def message(source, target):
        return inputs([LARGE, 0, SMALL, 1, 5000][(source + 2 * target) % 5], seed=target)[source]

    sent, expected = [message(RANK, peer) for peer in RANKS], [message(peer, RANK) for peer in RANKS]
    whole = blank(sum(map(len, expected)))
    dist.all_to_all_single(whole, put(np.concatenate(sent)), list(map(len, expected)), list(map(len, sent)))
    same("one tensor", whole, np.concatenate(expected))
    shares = [blank(len(share)) for share in expected]
    dist.all_to_all(shares, [put(share) for share in sent])
    same("a list", torch.cat(shares), np.concatenate(expected))


@case
def objects():
    join()
    things = [{"rank": rank, "text": "x" * 1000 * rank} for rank in RANKS]
    found = [None] * SIZE
    dist.all_gather_object(found, things[RANK])
    check(found == things, "all_gather_object")
    found = [things[RANK]]
    dist.broadcast_object_list(found, ROOT)
    check(found == [things[ROOT]], "broadcast_object_list")
    found = [None] * SIZE if RANK == ROOT else None
    dist.gather_object(things[RANK], found, ROOT)
    check(RANK != ROOT or found == things, "gather_object")
    found = [None]
    dist.scatter_object_list(found, things if RANK == ROOT else None, ROOT)
    check(found == [things[RANK]], "scatter_object_list")


@case
def barrier():
    join()
    if RANK == ROOT:
        # Long enough for a barrier that holds nobody to let the others through.
        for rank in range(ROOT):
            fetch(f"at-barrier.{rank}")
        time.sleep(0.3)
    publish(f"at-barrier.{RANK}")
    dist.barrier(device_ids=[DEVICE.index])
    check((DIR / f"at-barrier.{ROOT}").exists(), "the barrier ended before the last rank came")


@case
def asynchronous_calls():
    join()
    rounds = [inputs(LARGE, seed) for seed in range(8)]
    tensors = [put(data[RANK]) for data in rounds]
    # The first half is in flight on torch's own stream while the rest is made as one group.
    works = [dist.all_reduce(tensor, async_op=True) for tensor in tensors[:4]]
    with dist._coalescing_manager():
        for tensor in tensors[4:]:
            dist.all_reduce(tensor)
    for work in works:
        work.wait()
    for index, (tensor, data) in enumerate(zip(tensors, rounds, strict=True)):
        same(f"sum {index}", tensor, data.sum(0))


@case
def batch_isend_irecv():
    join()
    pass_around(SMALL)
    pass_around(LARGE)


@case
def send_and_recv():
    join()
    data, partner, received = inputs(LARGE), RANK ^ 1, blank(LARGE)
    # Outside a batch, torch makes a communicator for the pair.
    claim_communicator(RANK % 2)
    for sender in 0, 1:
        if RANK % 2 == sender:
            dist.send(put(data[RANK]), partner)
        else:
            dist.recv(received, partner)
    same("the message", received, data[partner])


def train_like_one_process(wrap, whole):
    """Trains `wrap(model)` on a slice of each batch, against a plain model on the CPU that sees all of it."""
    torch.manual_seed(0)
    # No size is a multiple of the rank count, so shards are padded.
    reference = nn.Sequential(nn.Linear(33, 257), nn.Tanh(), nn.Linear(257, 129), nn.Tanh(), nn.Linear(129, 5))
    model = wrap(copy.deepcopy(reference).to(DEVICE))

    def step(network, batch):
        nn.functional.mse_loss(network(batch[..., :33]), batch[..., 33:]).backward()
        with torch.no_grad():
            for parameter in network.parameters():
                parameter.sub_(parameter.grad, alpha=0.1)
        network.zero_grad()

    for batch in torch.randn(3, SIZE, 8, 38):
        step(model, batch[RANK].to(DEVICE))
        step(reference, batch)
    for (name, expected), found in zip(reference.named_parameters(), model.parameters(), strict=True):
        same(name, whole(found), expected.detach().numpy(), tolerance=1e-5)


@case
def ddp():
    join()

    def wrap(model):
        if RANK != 0:
            # DDP must replace these with rank 0's.
            nn.init.zeros_(model[0].weight)
        return nn.parallel.DistributedDataParallel(model, bucket_cap_mb=0.02)

    train_like_one_process(wrap, lambda parameter: parameter)


@case
def fsdp2():
    join()
    mesh = init_device_mesh(DEVICE.type, (SIZE,))

    def wrap(model):
        for module in *model[::2], model:
            fully_shard(module, mesh=mesh)
        return model

    train_like_one_process(wrap, lambda parameter: parameter.full_tensor())


@case
def graph():
    join()
    own, summed, whole, received = blank(LARGE), blank(LARGE), blank(SIZE * LARGE), blank(LARGE)

    def step():
        torch.mul(own, 2, out=summed)
        dist.all_reduce(summed)
        # This one forks the capture to torch's own stream.
        dist.all_gather_into_tensor(whole, own, async_op=True).wait()
        batch = [dist.P2POp(dist.isend, own, NEXT), dist.P2POp(dist.irecv, received, PREVIOUS)]
        for work in dist.batch_isend_irecv(batch):
            work.wait()

    step()
    captured = torch.cuda.CUDAGraph()
    with torch.cuda.graph(captured):
        step()
    for replay in range(3):
        data = inputs(LARGE, replay)
        own.copy_(put(data[RANK]))
        captured.replay()
        # A plain call between replays shifts the call numbers.
        reduce_all(SMALL)
        same(f"the sum of replay {replay}", summed, 2 * data.sum(0))
        same(f"the shares of replay {replay}", whole, data.ravel())
        same(f"the message of replay {replay}", received, data[PREVIOUS])
    captured.reset()


def use_subgroups(eager, blocking):
    join(eager, blocking)
    splits = backend().comm_split_count()
    # Each leaves some ranks out, and with 4 ranks the last overlaps the others.
    layouts = [list(RANKS[::2]), list(RANKS[1::2]), list(RANKS[1:])]
    device = DEVICE if eager else None
    groups = [dist.new_group(members, pg_options=options(blocking), device_id=device) for members in layouts]
    for members, group in zip(layouts, groups, strict=True):
        if RANK in members:
            claim_communicator(members.index(RANK))
            reduce_all(members=members, group=group)
    reduce_all()
    splits = backend().comm_split_count() - splits
    check(splits == (len(layouts) if eager else 0), f"torch split the default group {splits} times")
    for group in groups:
        dist.destroy_process_group(group)


@case
def subgroups():
    use_subgroups(eager=False, blocking=True)


@case
def split_subgroups():
    use_subgroups(eager=True, blocking=True)


@case
def nonblocking_calls():
    join(eager=True, blocking=False)
    reduce_all()
    pass_around(LARGE)


@case
def nonblocking_split():
    use_subgroups(eager=True, blocking=False)


@case
def nonblocking_subgroups():
    use_subgroups(eager=False, blocking=False)


@case
def destroy():
    join()
    say("claim silence")
    data = inputs(LARGE)
    tensor = put(data[RANK])
    # Destroying must let this call finish.
    dist.all_reduce(tensor, async_op=True)
    leave()
    torch.cuda.synchronize()
    same("the last sum", tensor, data.sum(0))


run_cases()
leave()
