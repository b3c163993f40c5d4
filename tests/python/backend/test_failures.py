"""A failure reaches the program as torch's own exception, whichever way the program waits."""

import os
import signal
import threading
from datetime import timedelta
from typing import Any

import oxccl
import pytest
import torch
import torch.distributed as dist

from .job import cpu_only, on, on_ranks
from .rank import BRIEFLY, DEVICE, ON_GPU, blank, data, me, new_group, same, settle, wait_for_failure


def failing_all_reduce(tensor: torch.Tensor, group: Any = None) -> None:
    wait_for_failure(dist.all_reduce(tensor, group=group, async_op=True))


@on_ranks
def test_ranks_that_disagree_are_told_how() -> None:
    group = new_group()
    with pytest.raises(dist.DistBackendError, match="1234") as caught:
        failing_all_reduce(blank(1234 if me.rank else 99), group)
    assert isinstance(caught.value.__cause__, oxccl.MismatchError)
    with pytest.raises(dist.DistBackendError, match="1234"):
        dist.all_reduce(blank(), group=group)
    me.meet()
    dist.destroy_process_group(group)


@on_ranks
def test_a_call_ends_after_the_groups_timeout() -> None:
    # It bounds start-up too.
    me.meet()
    group = new_group(timeout=timedelta(seconds=5 if ON_GPU else 2))
    if me.rank == 0:
        tensor = blank()
        with pytest.raises(dist.DistBackendError) as caught:
            failing_all_reduce(tensor, group)
        assert isinstance(caught.value.__cause__, oxccl.WaitTimeoutError)
        settle()
        assert not ON_GPU or tensor.isnan().all()
    me.meet()
    dist.destroy_process_group(group)


@on(2)
def test_start_up_ends_when_a_rank_never_comes() -> None:
    for early in me.everyone:
        me.leave()
        store = me.store()
        if me.rank == early:
            with pytest.raises(dist.DistBackendError):
                me.join(store=store, timeout=BRIEFLY)
            # torch names groups by this count, in which it includes the attempt.
            dist.distributed_c10d._world.group_count = 0
        me.meet()
        # The attempt has left nothing in the store that would mislead the next.
        me.join(store=store)
    me.leave()


@on_ranks
def test_an_abort_from_another_thread_frees_a_wait() -> None:
    group = new_group()
    if me.rank == 0:
        work = dist.all_reduce(blank(), group=group, async_op=True)
        aborter = threading.Thread(target=group.abort)
        aborter.start()
        with pytest.raises(dist.DistBackendError) as caught:
            wait_for_failure(work)
        aborter.join()
        assert isinstance(caught.value.__cause__, oxccl.AbortedError)
        assert not work.is_success()
    me.meet()
    dist.destroy_process_group(group)


@on_ranks
def test_all_groups_can_be_aborted_and_made_again() -> None:
    dist.all_reduce(blank())
    settle()
    if me.rank == 0:
        dist.all_reduce(blank(), async_op=True)
    me.meet()
    dist.distributed_c10d._abort_process_group()
    me.join()
    tensor = data(me.rank)
    dist.broadcast(tensor, 1)
    same(tensor, data(1))


@cpu_only
@on_ranks
def test_a_failed_future_fails_for_torchs_own_code_too() -> None:
    group = new_group()
    futures = [dist.all_reduce(blank(), group=group, async_op=True).get_future()] if me.rank != 1 else []
    me.meet()
    if me.rank == 1:
        group.abort()
    else:
        # As DDP's reducer does, this looks only at the state that the future has in C++.
        with pytest.raises(RuntimeError, match="oxccl: .*rank 1"):
            torch.futures.collect_all(futures).wait()
    me.meet()
    dist.destroy_process_group(group)


@on_ranks
def test_a_monitored_barrier_names_the_late_ranks() -> None:
    group = new_group()
    group.monitored_barrier()
    if me.rank == 0:
        with pytest.raises(dist.DistBackendError, match=rf"ranks \[{', '.join(map(str, me.everyone[1:]))}\] did not"):
            group.monitored_barrier(BRIEFLY)
    me.meet()
    dist.distributed_c10d._abort_process_group(group)


@on(2, dies=1)
def test_a_killed_rank_is_named() -> None:
    tensor = torch.ones(6, device=DEVICE)
    dist.all_reduce(tensor)
    settle()
    me.meet()
    if me.rank == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    with pytest.raises(dist.DistBackendError, match="rank 1") as caught:
        failing_all_reduce(tensor)
    assert isinstance(caught.value.__cause__, oxccl.GoneError) and list(caught.value.__cause__.ranks) == [1]
    dist.destroy_process_group()
