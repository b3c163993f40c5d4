"""CuPy's nccl module. Nothing here makes CuPy compile a kernel, which would take longer than all the cases."""

from functools import cache

import cupy
import numpy as np
from cupy.cuda import nccl
from rank import (
    LARGE,
    NEXT,
    PREVIOUS,
    RANK,
    SIZE,
    VERSION,
    case,
    check,
    claim_communicator,
    from_rank_0,
    inputs,
    meet,
    run_cases,
    same,
)

ROOT = SIZE - 1
FLOAT, SUM = nccl.NCCL_FLOAT32, nccl.NCCL_SUM
# CuPy's own default.
NULL_STREAM = 0


def connect(name):
    """The first time, CuPy has not touched the GPU yet, so the thread has no context. NCCL then takes GPU 0."""
    check(nccl.get_version() == VERSION, f"CuPy sees NCCL {nccl.get_version()}")
    claim_communicator()
    comm = nccl.NcclCommunicator(SIZE, from_rank_0(name, nccl.get_unique_id), RANK)
    same("rank, size and device", [comm.rank_id(), comm.size(), comm.device_id()], [RANK, SIZE, 0])
    return comm


@cache
def world():
    return connect("world")


def blank(count):
    return cupy.asarray(np.zeros(count, np.float32))


def reduce_all(comm, members):
    data = inputs(LARGE)
    own = cupy.asarray(data[RANK])
    comm.allReduce(own.data.ptr, own.data.ptr, LARGE, FLOAT, SUM, NULL_STREAM)
    same(f"the sum over {members}", own.get(), data[members].sum(0))


@case
def all_reduce():
    comm, data = world(), inputs(LARGE, below=4)
    folds = {"SUM": np.sum, "PROD": np.prod, "MIN": np.min, "MAX": np.max}
    with cupy.cuda.Stream(non_blocking=True) as stream:
        for dtype in "int8", "uint32", "uint64", "float16", "float32", "float64":
            for name, fold in folds.items():
                own, result = cupy.asarray(data[RANK].astype(dtype)), cupy.asarray(np.zeros(LARGE, dtype))
                codes = getattr(nccl, f"NCCL_{dtype.upper()}"), getattr(nccl, f"NCCL_{name}")
                comm.allReduce(own.data.ptr, result.data.ptr, LARGE, *codes, stream.ptr)
                same(f"{name} of {dtype}", result.get(), fold(data, 0))
    comm.check_async_error()


@case
def broadcast_and_reduce():
    data = inputs(LARGE)
    own, copied, summed = cupy.asarray(data[RANK]), blank(LARGE), blank(LARGE)
    world().broadcast(own.data.ptr, copied.data.ptr, LARGE, FLOAT, ROOT, NULL_STREAM)
    world().reduce(own.data.ptr, summed.data.ptr, LARGE, FLOAT, SUM, ROOT, NULL_STREAM)
    world().bcast(own.data.ptr, LARGE, FLOAT, 0, NULL_STREAM)
    same("the copy", copied.get(), data[ROOT])
    same("the sum", summed.get(), data.sum(0) if RANK == ROOT else np.zeros(LARGE))
    same("the copy in place", own.get(), data[0])


@case
def reduce_scatter_all_gather():
    data = inputs(SIZE * LARGE)
    own, share, whole = cupy.asarray(data[RANK]), blank(LARGE), blank(SIZE * LARGE)
    world().reduceScatter(own.data.ptr, share.data.ptr, LARGE, FLOAT, nccl.NCCL_AVG, NULL_STREAM)
    world().allGather(share.data.ptr, whole.data.ptr, LARGE, FLOAT, NULL_STREAM)
    same("the share", share.get(), data.mean(0).reshape(SIZE, LARGE)[RANK])
    same("the whole", whole.get(), data.mean(0))


@case
def send_and_recv():
    comm, data = world(), inputs(LARGE)
    own, received = cupy.asarray(data[RANK]), blank(LARGE)
    nccl.groupStart()
    comm.send(own.data.ptr, LARGE, FLOAT, NEXT, NULL_STREAM)
    comm.recv(received.data.ptr, LARGE, FLOAT, PREVIOUS, NULL_STREAM)
    nccl.groupEnd()
    same("the message", received.get(), data[PREVIOUS])


@case
def split():
    # The keys reverse the order.
    members = list(range(RANK % 2, SIZE, 2))[::-1]
    half = world().commSplit(RANK % 2, SIZE - RANK)
    claim_communicator(members.index(RANK))
    same("rank and size", [half.rank_id(), half.size()], [members.index(RANK), len(members)])
    reduce_all(half, members)
    half.destroy()
    reduce_all(world(), range(SIZE))


@case
def abort():
    comm = connect("aborted")
    reduce_all(comm, range(SIZE))
    meet("summed")
    comm.abort()
    reduce_all(world(), range(SIZE))


run_cases()
# CuPy destroys a communicator with its last reference.
world.cache_clear()
