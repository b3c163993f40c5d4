"""Every call, in each way of making it, against NumPy."""

import numpy as np
import oxccl
import pytest
from numpy.testing import assert_array_equal

SIZE = 3
NUMBERS = ["int8", "uint8", "int32", "uint32", "int64", "uint64", "float16", "float32", "float64"]


def grouped(comm, name, *arguments, **options):
    with oxccl.Group() as group:
        getattr(group.on(comm), name)(*arguments, **options)


WAYS = {
    "blocking": lambda comm, name, *arguments, **options: getattr(comm, name)(*arguments, **options),
    "started": lambda comm, name, *arguments, **options: getattr(comm.start, name)(*arguments, **options).wait(),
    "grouped": grouped,
}


def data(rank, length, dtype):
    values = (np.arange(length) * 3 + rank * 5) % 7
    return (values + 1j * rank if np.dtype(dtype).kind == "c" else values).astype(dtype)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("dtype", ["float32", "int16", "bool", "complex128", ">f4", "S3"])
@pytest.mark.parametrize("length", [0, 5, 40_000])
def test_calls_that_move_data_take_any_type(ranks, way, dtype, length):
    def body(comm):
        def call(name, *arguments, **options):
            WAYS[way](comm, name, *arguments, **options)

        me, is_root = comm.rank, comm.rank == 1
        shares = [data(rank, length, dtype) for rank in range(SIZE)]
        wholes = [data(rank, SIZE * length, dtype) for rank in range(SIZE)]
        own = slice(me * length, (me + 1) * length)

        out = np.zeros(length, dtype)
        call("broadcast", shares[me] if is_root else None, out, root=1)
        assert_array_equal(out, shares[1])
        out = shares[me].copy()
        call("broadcast", out, root=2)
        assert_array_equal(out, shares[2])

        out = np.zeros(SIZE * length, dtype)
        call("all_gather", shares[me], out)
        assert_array_equal(out, np.concatenate(shares))
        out = np.zeros(SIZE * length, dtype)
        out[own] = shares[me]
        call("all_gather", out)
        assert_array_equal(out, np.concatenate(shares))

        out = np.zeros(SIZE * length, dtype)
        call("gather", shares[me], out if is_root else None, root=1)
        assert_array_equal(out, np.concatenate(shares) if is_root else np.zeros_like(out))
        out = np.zeros(length, dtype)
        call("scatter", wholes[me] if is_root else None, out, root=1)
        assert_array_equal(out, wholes[1][own])
        out = wholes[me].copy() if is_root else np.zeros(length, dtype)
        call("scatter", out, root=1)
        assert_array_equal(out, wholes[1] if is_root else wholes[1][own])

        out = wholes[me].copy()
        call("all_to_all", out)
        assert_array_equal(out, np.concatenate([whole[own] for whole in wholes]))
        call("barrier")

    ranks(SIZE, body)


@pytest.mark.parametrize("dtype", NUMBERS)
def test_every_number_folds_with_every_operator(ranks, dtype):
    folds = {"sum": np.add, "prod": np.multiply, "min": np.minimum, "max": np.maximum}
    if np.dtype(dtype).kind != "f":
        folds |= {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}
    inputs = np.stack([data(rank, 12, dtype) for rank in range(4)])

    def body(comm):
        for op, fold in folds.items():
            expected, own, out = fold.reduce(inputs, dtype=dtype), inputs[comm.rank], np.zeros(12, dtype)
            comm.all_reduce(own, out, op)
            assert_array_equal(out, expected)
            comm.reduce_scatter(own, out[:3], op=op)
            assert_array_equal(out[:3], expected.reshape(4, 3)[comm.rank])
            out = own.copy()
            comm.reduce(out, op=op, root=2)
            assert_array_equal(out, expected if comm.rank == 2 else own)
        comm.all_reduce(own, out, "avg")
        assert_array_equal(out, inputs.mean(0).astype(dtype))
        comm.all_reduce(own, out, oxccl.PreMulSum(comm.rank + 1))
        assert_array_equal(out, (inputs * np.arange(1, 5)[:, None]).sum(0))

    ranks(4, body)


def test_booleans_and_complex_numbers_fold_where_that_means_something(ranks):
    def body(comm):
        flags, number = np.array([comm.rank == 0, True, False]), np.array([1 + 2j * comm.rank], "complex64")
        comm.all_reduce(flags, op="or")
        comm.all_reduce(number, op="avg")
        return flags.tolist(), number.tolist()

    assert ranks(2, body) == [([True, True, False], [1 + 1j])] * 2


@pytest.mark.parametrize("dtype", ["float64", "complex64"])
def test_uneven_counts_are_in_elements(ranks, dtype):
    def body(comm):
        me, counts = comm.rank, np.array([2, 0, 3])
        out = np.zeros(5, dtype)
        comm.all_gather(data(me, counts[me], dtype), out, counts)
        assert_array_equal(out, np.concatenate([data(rank, counts[rank], dtype) for rank in range(SIZE)]))

        out = np.zeros(counts[me], dtype)
        comm.reduce_scatter(data(me, 5, dtype), out, counts=counts)
        assert_array_equal(out, np.split(sum(data(rank, 5, dtype) for rank in range(SIZE)), [2, 2])[me])

        out = np.zeros(SIZE * counts[me], dtype)
        comm.all_to_all(data(me, 5, dtype), out, counts, [counts[me]] * SIZE)
        assert_array_equal(out, np.concatenate([np.split(data(rank, 5, dtype), [2, 2])[me] for rank in range(SIZE)]))

    ranks(SIZE, body)


def test_one_thread_drives_a_large_exchange_in_a_group_or_with_requests():
    comms, sent = oxccl.Communicator.threads(2), [np.full(1 << 20, rank + 1) for rank in range(2)]
    got = [np.zeros(1 << 20, int) for _ in range(4)]
    with oxccl.Group() as group:
        for me, comm in enumerate(comms):
            group.on(comm).send(sent[me], 1 - me)
            group.on(comm).recv(got[me], 1 - me)
    requests = [comm.start.send(sent[me], 1 - me) for me, comm in enumerate(comms)]
    requests += [comm.start.recv(got[2 + me], 1 - me) for me, comm in enumerate(comms)]
    assert all(request.wait() for request in requests)
    assert_array_equal(got, sent[::-1] * 2)


def test_split_shrink_and_grow_make_communicators_that_work(ranks):
    id = oxccl.unique_id()

    def members(comm, me):
        out = np.zeros(comm.size, int)
        comm.all_gather(np.array([me]), out)
        return out.tolist()

    def body(comm):
        half = comm.split(None if comm.rank == 1 else 0, -comm.rank)
        assert half is None if comm.rank == 1 else members(half, comm.rank) == [2, 0]
        if comm.rank == 0:
            return members(oxccl.Communicator.join(id, 2, 3), 0)
        return members(comm.shrink([0]).grow(3, id), comm.rank)

    assert ranks(3, body) == [[1, 2, 0]] * 3
