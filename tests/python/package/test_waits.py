"""Failures, interrupts, and calls that outlive their requests."""

import os
import pickle
import signal
import subprocess
import sys
import threading
import weakref

import numpy as np
import oxccl
import pytest


def test_a_mismatch_names_the_odd_rank_and_both_sides():
    comms = oxccl.Communicator.threads(3)
    with pytest.raises(oxccl.MismatchError, match="elements") as caught, oxccl.Group() as group:
        for comm in comms:
            group.on(comm).all_reduce(np.zeros(5 if comm.rank == 2 else 4))
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.ranks, sorted(error.sides)) == ([2], [[0, 1], [2]])
    with pytest.raises(oxccl.MismatchError):
        comms[0].check()


def test_a_refused_collective_is_not_paired_with_the_peers_next():
    first, second = oxccl.Communicator.threads(2)
    with pytest.raises(oxccl.RefusedError):
        first.all_reduce([1.0])
    request = first.start.all_reduce(np.ones(1))
    with pytest.raises(oxccl.MismatchError, match="refused"):
        second.all_reduce(np.ones(1))
        request.wait()


def test_a_group_with_a_refused_call_runs_nothing(alone):
    group, out = oxccl.Group(), np.zeros(1)
    group.on(alone).all_reduce(np.ones(1), out)
    with pytest.raises(oxccl.RefusedError):
        group.on(alone).all_reduce(None)
    with pytest.raises(oxccl.RefusedError, match="holds a call that was refused"):
        group.run()
    assert out[0] == 0


def test_a_killed_process_is_named_and_the_survivor_shrinks():
    id = oxccl.unique_id()
    program = f"import oxccl, os; comm = oxccl.Communicator.join({id!r}, 1, 2); comm.barrier(); os.kill(os.getpid(), 9)"
    with subprocess.Popen([sys.executable, "-c", program]), oxccl.Communicator.join(id, 0, 2) as comm:
        with pytest.raises(oxccl.GoneError) as caught:
            comm.barrier()
            comm.barrier()
        assert caught.value.ranks == [1]
        assert comm.shrink().size == 1


def test_a_late_rank_is_named_after_the_timeout():
    first, _second = oxccl.Communicator.threads(2, timeout=2)
    with pytest.raises(oxccl.WaitTimeoutError) as caught:
        first.barrier()
    assert caught.value.ranks == [1]


def test_another_thread_runs_during_a_wait_and_can_abort_it():
    first, second = oxccl.Communicator.threads(2)
    threading.Thread(target=lambda: (second.recv(bytearray(1), 0), first.abort())).start()
    with pytest.raises(oxccl.AbortedError), oxccl.Group() as group:
        group.on(first).send(b"x", 1)
        group.on(first).recv(bytearray(1), 1)


def test_a_request_can_be_polled_and_waited_for_in_part():
    first, second = oxccl.Communicator.threads(2)
    request = first.start.barrier()
    assert not request.is_done() and not request.wait(0.01)
    second.barrier()
    assert request.wait() and request.is_done()


def test_a_call_goes_on_and_keeps_its_array_when_its_request_is_dropped():
    first, second = oxccl.Communicator.threads(2)
    sent, out = np.arange(1 << 20), np.zeros(1 << 20, int)
    alive = weakref.ref(sent)
    first.start.send(sent, 1)
    del sent
    assert alive() is not None
    second.recv(out, 0)
    first.close()
    assert alive() is None and (out == np.arange(1 << 20)).all()
    with pytest.raises(oxccl.RefusedError, match="closed"):
        first.barrier()
    with pytest.raises(oxccl.GoneError, match="closed its communicator"):
        second.barrier()


def test_closing_refuses_new_calls_and_can_be_aborted():
    first, _second = oxccl.Communicator.threads(2)
    request, group = first.start.recv(bytearray(1), 1), oxccl.Group()
    group.on(first).barrier()
    closing = threading.Thread(target=first.close)
    closing.start()
    with pytest.raises(oxccl.RefusedError, match="closed"):
        while True:
            first.check()
    with pytest.raises(oxccl.RefusedError, match="closed"):
        group.run()
    first.abort()
    closing.join()
    with pytest.raises(oxccl.AbortedError):
        request.wait()


def test_a_communicator_that_is_dropped_with_a_call_under_way_aborts():
    first, second = oxccl.Communicator.threads(2)
    first.start.recv(bytearray(1), 1)
    del first
    with pytest.raises(oxccl.GoneError, match="aborted"):
        second.barrier()


def test_a_forked_child_gets_errors_and_harms_nobody():
    first, second = oxccl.Communicator.threads(2)
    request = first.start.barrier()
    if (child := os.fork()) == 0:
        try:
            request.wait()
        except oxccl.RefusedError:
            del first, second, request
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    second.barrier()
    assert request.wait()


def in_group(comm):
    with oxccl.Group() as group:
        group.on(comm).barrier()


# Each with whether the communicator is aborted.
WAITS = {
    "call": (lambda comm: comm.barrier(), True),
    "group": (in_group, True),
    "split": (lambda comm: comm.split(0), True),
    "close": (lambda comm: (comm.start.barrier(), comm.close()), True),
    "request": (lambda comm: comm.start.barrier().wait(), False),
    "join": (lambda comm: oxccl.Communicator.join(oxccl.unique_id(), 0, 2), False),
}


@pytest.mark.parametrize("name", WAITS)
def test_ctrl_c_ends_a_wait(name):
    (wait, aborts), (first, second) = WAITS[name], oxccl.Communicator.threads(2)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # Any moment will do, though only a late one proves anything.
    timer = threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT])
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        wait(first)
    if aborts:
        with pytest.raises(oxccl.GoneError, match="aborted"):
            second.recv(bytearray(1), 0)
    else:
        first.check()
