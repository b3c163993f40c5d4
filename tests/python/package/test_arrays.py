"""What counts as an array, and what is refused."""

import array
import ctypes
import subprocess
import sys

import numpy as np
import oxccl
import pytest


class Exported:
    """Has DLPack and nothing else."""

    def __init__(self, inner):
        self.inner = inner

    def __dlpack_device__(self):
        return self.inner.__dlpack_device__()

    def __dlpack__(self, **options):
        return self.inner.__dlpack__(**options)


class ExportedOfOld(Exported):
    def __dlpack__(self, stream=None):
        return self.inner.__dlpack__()


def read_only(values):
    values.flags.writeable = False
    return values


KINDS = {
    "array": lambda values: array.array("f", values),
    "ctypes": lambda values: (ctypes.c_float * 4)(*values),
    "memoryview": lambda values: memoryview(bytearray(values.tobytes())).cast("f"),
    "matrix": lambda values: values.reshape(2, 2),
    "slice": lambda values: np.tile(values, 3)[4:8],
    "dlpack": lambda values: Exported(np.tile(values, 2)[4:].reshape(2, 1, 2)),
    "old dlpack": ExportedOfOld,
}


@pytest.mark.parametrize("kind", KINDS)
def test_it_is_reduced_where_it_lies(ranks, kind):
    def body(comm):
        given = KINDS[kind](np.arange(4, dtype="float32") + comm.rank)
        comm.all_reduce(given)
        return np.asarray(getattr(given, "inner", given)).ravel().tolist()

    assert ranks(2, body) == [[1, 3, 5, 7]] * 2


def test_an_input_may_be_read_only_and_a_scalar_is_one_element(alone):
    out, scalar = bytearray(3), np.zeros(())
    alone.broadcast(b"abc", out)
    alone.all_reduce(Exported(read_only(np.array(2.5))), scalar)
    assert (out, scalar) == (b"abc", 2.5)


REFUSED = {
    "all_reduce: the array is not contiguous": lambda comm: comm.all_reduce(np.zeros(4)[::2]),
    "the array is not contiguous in row-major": lambda comm: comm.all_reduce(np.zeros((2, 3)).T),
    "the input is not contiguous": lambda comm: comm.all_reduce(Exported(np.zeros(4)[::-1]), np.zeros(4)),
    "the input is not contiguous in": lambda comm: comm.all_reduce(np.broadcast_to(0.0, 4), np.zeros(4)),
    "the array is read-only": lambda comm: comm.all_reduce(read_only(np.zeros(4))),
    "the output is read-only": lambda comm: comm.all_reduce(np.zeros(4), Exported(read_only(np.zeros(4)))),
    "is a list, which has neither": lambda comm: comm.all_reduce([1.0]),
    "is a masked array": lambda comm: comm.all_reduce(np.ma.masked_less(np.arange(4.0), 2)),
    "holds Python objects": lambda comm: comm.broadcast(np.array([None])),
    "holds Python objects,": lambda comm: comm.broadcast(np.zeros(1, [("a", "f4"), ("b", "O")])),
    "has elements of no bytes": lambda comm: comm.broadcast(np.zeros(3, [])),
    "cannot be read as an array": lambda comm: comm.broadcast(np.zeros(1, "datetime64[s]")),
    "int16 can be moved but not reduced": lambda comm: comm.all_reduce(np.zeros(4, "int16")),
    "'>f' can be moved but not reduced": lambda comm: comm.all_reduce(np.zeros(4, ">f4")),
    "bool has no operator `sum`": lambda comm: comm.all_reduce(np.zeros(4, bool)),
    "complex64 has no operator `max`": lambda comm: comm.all_reduce(np.zeros(4, "complex64"), op="max"),
    "no operator `xor`": lambda comm: comm.all_reduce(np.zeros(4), op="xor"),
    "'mean' is no operator: use sum": lambda comm: comm.all_reduce(np.zeros(4), op="mean"),
    "0.5 does not suit int32": lambda comm: comm.all_reduce(np.zeros(4, "int32"), op=oxccl.PreMulSum(0.5)),
    "the input is float32 but the output is int32": lambda comm: comm.broadcast(np.zeros(1, "f4"), np.zeros(1, "i4")),
    "the output is too short": lambda comm: comm.all_gather(np.zeros(4), np.zeros(7)),
    "3 elements does not divide into 2": lambda comm: comm.all_to_all(np.zeros(3, "int16")),
    "not aligned": lambda comm: comm.all_reduce(np.frombuffer(bytearray(9), "f4", 2, 1)),
    "overlap partly": lambda comm: comm.all_reduce((both := np.zeros(5))[:4], both[1:]),
    "the root must be a rank": lambda comm: comm.broadcast(np.zeros(4), root=-1),
    "root 2 is out of range": lambda comm: comm.broadcast(np.zeros(4), root=2),
    "the counts must be whole numbers": lambda comm: comm.all_gather(np.zeros(4), counts=[5, -1]),
    "the arrays are in host memory": lambda comm: comm.all_reduce(np.zeros(4), stream=0),
    "has no GPU": lambda comm: comm.barrier(stream=0),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_what_would_be_misread_is_refused_by_name_and_nothing_fails(ranks, reason):
    def body(comm):
        with pytest.raises(oxccl.RefusedError, match=reason):
            REFUSED[reason](comm)
        comm.all_reduce(one := np.ones(1))
        return one[0]

    assert ranks(2, body) == [2, 2]


@pytest.mark.parametrize("interrupt", [KeyboardInterrupt, SystemExit])
def test_an_interrupt_while_an_array_is_read_is_no_refusal(alone, interrupt):
    class Interrupted(np.ndarray):
        def __dlpack_device__(self):
            raise interrupt

    # For dates the buffer protocol fails, as it does for CuPy's arrays.
    dates = np.zeros(1, "datetime64[s]").view(Interrupted)
    for given in dates, Exported(dates):
        with pytest.raises(interrupt):
            alone.broadcast(given)


def test_a_started_call_keeps_its_array_from_being_resized_until_it_ends():
    first, second = oxccl.Communicator.threads(2)
    request = first.start.recv(out := bytearray(2), 1)
    with pytest.raises(BufferError):
        out.extend(b"!")
    second.send(b"hi", 0)
    request.wait()
    out.extend(b"!")
    assert out == b"hi!"


def test_the_package_imports_no_array_library():
    program = "import oxccl, sys; oxccl.Communicator.threads(1)[0].all_reduce(bytearray(1)); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "oxccl" in modules and not {"numpy", "torch", "cupy"} & set(modules)


def test_tensors_are_read_where_they_lie_or_refused(ranks, alone):
    torch = pytest.importorskip("torch")

    def body(comm):
        for dtype in torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2, torch.int64, torch.complex64:
            tensor = torch.tensor([8, 1, comm.rank]).to(dtype)
            comm.all_reduce(tensor[1:])
            assert tensor.tolist() == [8, 2, 1]
        comm.all_gather(torch.tensor([comm.rank + 1], dtype=torch.int16), out := np.zeros(2, "int16"))
        comm.all_reduce(weight := torch.nn.Parameter(torch.ones(1)))
        comm.all_reduce(Exported(half := torch.ones(1, dtype=torch.bfloat16)))
        return out.tolist(), weight.item(), half.item()

    assert ranks(2, body) == [([1, 2], 2, 2)] * 2
    refused = {
        "not contiguous": torch.zeros(2, 2).T,
        "conjugated view": torch.zeros(2, dtype=torch.complex64).conj(),
        "negated": torch.zeros(1, dtype=torch.complex64).conj().imag,
        "is on meta": torch.zeros(2, device="meta"),
        "cannot be read": torch.eye(2).to_sparse(),
    }
    for reason, tensor in refused.items():
        with pytest.raises(oxccl.RefusedError, match=reason):
            alone.all_reduce(tensor)
