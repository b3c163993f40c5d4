"""Arrays in CUDA memory. One thread drives both ranks."""

import os

import numpy as np
import oxccl
import pytest

pytestmark = pytest.mark.skipif(os.environ.get("OXCCL_TEST_DEVICE") != "cuda", reason="OXCCL_TEST_DEVICE is not cuda")


@pytest.fixture
def comms():
    comms = oxccl.Communicator.threads(2, device=0)
    yield comms
    for comm in comms:
        comm.close()


def add_sums(comms, arrays, **options):
    group = oxccl.Group()
    for comm, array in zip(comms, arrays, strict=True):
        group.on(comm).all_reduce(array, **options)
    return group


def test_tensors_are_ordered_on_torchs_current_stream(comms):
    torch = pytest.importorskip("torch")
    with torch.cuda.stream(torch.cuda.Stream()):
        tensors = [torch.zeros(1000, dtype=torch.bfloat16, device="cuda") for _ in comms]
        torch.cuda._sleep(100_000_000)
        tensors[0] += 1
        add_sums(comms, tensors).run()
        assert [tensor.sum().item() for tensor in tensors] == [1000] * 2


def test_cupy_arrays_are_ordered_on_their_current_stream_or_the_one_given(comms):
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Stream(non_blocking=True) as stream:
        arrays = [cupy.arange(1 << 22, dtype="int32")[1:] * (rank + 1) for rank in range(2)]
        add_sums(comms, arrays).run()
    assert add_sums(comms, arrays, stream=stream).start().wait()
    assert (arrays[1].get() == 6 * np.arange(1, 1 << 22)).all()


def test_a_captured_group_replays(comms):
    torch = pytest.importorskip("torch")
    tensors, graph = [torch.ones(8, device="cuda") for _ in comms], torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        add_sums(comms, tensors).run()
    graph.replay()
    graph.replay()
    assert tensors[0].tolist() == [4] * 8


def test_memory_that_does_not_fit_is_refused(alone):
    cupy = pytest.importorskip("cupy")
    with pytest.raises(oxccl.RefusedError, match="has no GPU"):
        alone.all_reduce(cupy.zeros(4))
    with oxccl.Communicator.threads(1, device="local")[0] as comm:
        with pytest.raises(oxccl.RefusedError, match="not contiguous"):
            comm.all_reduce(cupy.zeros(4)[::2])
        with pytest.raises(oxccl.RefusedError, match="the other in host memory"):
            comm.all_reduce(cupy.zeros(4), np.zeros(4))
        assert comm.start.all_reduce(cupy.ones(4), out := cupy.zeros(4)).wait()
        assert out.tolist() == [1] * 4
