"""NCCL as vLLM calls it: through ctypes, from the file that VLLM_NCCL_SO_PATH names, on torch's tensors and streams."""

import os
from ctypes import CDLL, POINTER, Structure, byref, c_byte, c_char_p, c_int, c_size_t, c_void_p
from functools import cache

import torch
from rank import (
    LARGE,
    NEXT,
    PREVIOUS,
    RANK,
    SIZE,
    SMALL,
    VERSION,
    case,
    check,
    claim_communicator,
    from_rank_0,
    inputs,
    run_cases,
)
from tensors import DEVICE, blank, put, same


class UniqueId(Structure):
    _fields_ = [("internal", c_byte * 128)]


# The communicator and the stream end the arguments of every call that moves data.
BUFFER, WHERE = c_void_p, [c_void_p, c_void_p]
SIGNATURES = {
    "GetErrorString": [c_int],
    "GetVersion": [POINTER(c_int)],
    "GetUniqueId": [POINTER(UniqueId)],
    "CommInitRank": [POINTER(c_void_p), c_int, UniqueId, c_int],
    "AllReduce": [BUFFER, BUFFER, c_size_t, c_int, c_int, *WHERE],
    "Reduce": [BUFFER, BUFFER, c_size_t, c_int, c_int, c_int, *WHERE],
    "AllGather": [BUFFER, BUFFER, c_size_t, c_int, *WHERE],
    "ReduceScatter": [BUFFER, BUFFER, c_size_t, c_int, c_int, *WHERE],
    "Broadcast": [BUFFER, BUFFER, c_size_t, c_int, c_int, *WHERE],
    "Send": [BUFFER, c_size_t, c_int, c_int, *WHERE],
    "Recv": [BUFFER, c_size_t, c_int, c_int, *WHERE],
    "GroupStart": [],
    "GroupEnd": [],
    "CommWindowRegister": [c_void_p, BUFFER, c_size_t, POINTER(c_void_p), c_int],
    "CommWindowDeregister": [c_void_p, c_void_p],
    "CommSuspend": [c_void_p, c_int],
    "CommResume": [c_void_p],
    "CommAbort": [c_void_p],
    "CommDestroy": [c_void_p],
}
TYPES = {torch.int64: 4, torch.float16: 6, torch.float32: 7, torch.bfloat16: 9}
FLOAT, SUM, SUSPEND_MEMORY = TYPES[torch.float32], 0, 1

# One missing name stops vLLM from starting, whether or not it would be called.
library = CDLL(os.environ["VLLM_NCCL_SO_PATH"])
for name, arguments in SIGNATURES.items():
    getattr(library, f"nccl{name}").argtypes = arguments
library.ncclGetErrorString.restype = library.oxcclGetVersion.restype = c_char_p


def call(name, *arguments):
    if code := getattr(library, f"nccl{name}")(*arguments):
        raise RuntimeError(f"nccl{name}: {library.ncclGetErrorString(code).decode()}")


def enqueue(name, *arguments):
    plain = [each.data_ptr() if isinstance(each, torch.Tensor) else each for each in arguments]
    call(name, *plain, comm(), torch.cuda.current_stream().cuda_stream)


def new_id():
    made = UniqueId()
    call("GetUniqueId", byref(made))
    return bytes(made)


@cache
def comm():
    version, handle = c_int(), c_void_p()
    call("GetVersion", byref(version))
    check(version.value == VERSION, f"the library is NCCL {version.value}")
    check(library.oxcclGetVersion(), "oxccl's own version is empty")
    torch.cuda.set_device(DEVICE)
    claim_communicator()
    call("CommInitRank", byref(handle), SIZE, UniqueId.from_buffer_copy(from_rank_0("id", new_id)), RANK)
    return handle


def reduce_all(count, dtype=torch.float32):
    data = inputs(count)
    own, summed = put(data[RANK], dtype), blank(count, dtype)
    enqueue("AllReduce", own, summed, count, TYPES[dtype], SUM)
    same(f"the sum of {count} {dtype}", summed, data.sum(0))


class Layer:
    """The calls of a layer that is split over the ranks, on buffers that stay where they are for a graph's sake."""

    def __init__(self):
        self.own, self.summed, self.whole = (blank(SIZE * LARGE) for _ in range(3))
        self.share, self.received = blank(LARGE), blank(LARGE)

    def run(self):
        enqueue("AllReduce", self.own, self.summed, SIZE * LARGE, FLOAT, SUM)
        self.summed.add_(1)
        enqueue("ReduceScatter", self.summed, self.share, LARGE, FLOAT, SUM)
        enqueue("AllGather", self.share, self.whole, LARGE, FLOAT)
        call("GroupStart")
        enqueue("Send", self.own, LARGE, FLOAT, NEXT)
        enqueue("Recv", self.received, LARGE, FLOAT, PREVIOUS)
        call("GroupEnd")

    def capture(self):
        self.verify("the plain calls", self.run, seed=0)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            self.run()
        return graph

    def verify(self, what, run, seed):
        data = inputs(SIZE * LARGE, seed)
        self.own.copy_(put(data[RANK]))
        run()
        same(f"the sum of {what}", self.summed, data.sum(0) + 1)
        same(f"the shares of {what}", self.whole, SIZE * (data.sum(0) + 1))
        same(f"the message of {what}", self.received, data[PREVIOUS, :LARGE])


@case
def all_reduce():
    # vLLM warms up with one element.
    reduce_all(1)
    with torch.cuda.stream(torch.cuda.Stream()):
        for dtype in TYPES:
            reduce_all(LARGE, dtype)


@case
def uneven_shares():
    """vLLM's all_gatherv and reduce_scatterv: one group, with a call for each root."""
    counts = [SMALL + 9000 * root for root in range(SIZE)]
    parts = [inputs(count) for count in counts]
    own, copies = [put(part[RANK]) for part in parts], [blank(count) for count in counts]
    summed = blank(counts[RANK])
    # Start-up and calls cannot share a group.
    comm()
    call("GroupStart")
    for root, count in enumerate(counts):
        enqueue("Broadcast", own[RANK], copies[root], count, FLOAT, root)
    call("GroupEnd")
    call("GroupStart")
    for root, count in enumerate(counts):
        enqueue("Reduce", own[root], summed, count, FLOAT, SUM, root)
    call("GroupEnd")
    for root, part in enumerate(parts):
        same(f"the share of rank {root}", copies[root], part[root])
    same("the sum", summed, parts[RANK].sum(0))


@case
def graph():
    layer = Layer()
    captured = layer.capture()
    for replay in 1, 2, 3:
        layer.verify(f"replay {replay}", captured.replay, seed=replay)
        reduce_all(SMALL)
    captured.reset()


@case
def suspend_and_resume():
    layer = Layer()
    captured = layer.capture()
    for sleep in 1, 2:
        torch.cuda.synchronize()
        call("CommSuspend", comm(), SUSPEND_MEMORY)
        # This takes the place of whatever was freed, and would be overwritten if the graph still pointed there.
        squatter = torch.ones(64 << 20, dtype=torch.uint8, device=DEVICE)
        call("CommResume", comm())
        layer.verify(f"the replay after sleep {sleep}", captured.replay, seed=sleep)
        reduce_all(LARGE)
        check(squatter.all().item(), "memory that was allocated during the sleep has changed")
        del squatter
        torch.cuda.empty_cache()
    captured.reset()


run_cases()
call("CommDestroy", comm())
