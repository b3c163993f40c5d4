/* The ways to end a communicator, and calls that would never end by themselves. */
#include <pthread.h>

#include "harness.h"

enum { COUNT = 100 };
enum { BEGUN, LAUNCHED, FREED };

CASE(finalize_lets_calls_finish_and_works_once, 2, ANYWHERE) {
  ncclComm_t comm = join(me);
  int32_t *buffer = new_ramp(me, COUNT, ramp(me->rank, 1));
  CHECK(ncclAllReduce(buffer, buffer, COUNT, ncclInt32, ncclSum, comm, me->stream));
  CHECK(ncclCommFinalize(comm));
  HOLDS(me, buffer, COUNT, ramp(1, 2));
  GIVES(ncclInvalidArgument, ncclCommFinalize(comm));
  leave(me, comm);
}

static ncclResult_t exchange(const Rank *me, ncclComm_t comm, int32_t *buffer) {
  CHECK(ncclGroupStart());
  CHECK(ncclSend(buffer, COUNT, ncclInt32, 1 - me->rank, comm, me->stream));
  CHECK(ncclRecv(buffer + COUNT, COUNT, ncclInt32, 1 - me->rank, comm, me->stream));
  return ncclGroupEnd();
}

typedef struct {
  ncclComm_t comm;
  void (*act)(ncclComm_t comm, ncclComm_t *child);
  ncclComm_t child;
} Rescue;

static void *rescue(void *argument) {
  Rescue *plan = argument;
  await(BEGUN);
  /* NVIDIA's library must not be ended under a call that is still launching. */
  if (on_gpu) await(LAUNCHED);
  plan->act(plan->comm, &plan->child);
  return NULL;
}

/* Rank 0 gets stuck in an exchange of which rank 1 makes only the receive, which proves that it has begun. A second
 * thread of rank 0 then acts, with no help from rank 1. Returns the child that it made, if any. */
static ncclComm_t get_stuck(Rank *me, ncclComm_t comm, void (*act)(ncclComm_t, ncclComm_t *)) {
  int32_t *buffer = new_blank(me, 2 * COUNT);
  /* NVIDIA's library connects at the first exchange, and needs both ranks for that. */
  CHECK(exchange(me, comm, buffer));
  drain(me->stream);
  meet(me);

  Rescue plan = {comm, act, NULL};
  if (me->rank == 0) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, rescue, &plan));
    GIVES(on_gpu ? ncclSuccess : ncclInvalidUsage, exchange(me, comm, buffer));
    announce(LAUNCHED);
    drain(me->stream);
    announce(FREED);
    reach(AT("the stream is free, but the other thread has not returned"));
    pthread_join(thread, NULL);
  } else {
    CHECK(ncclRecv(buffer, COUNT, ncclInt32, 0, comm, me->stream));
    drain(me->stream);
    announce(BEGUN);
    await(FREED);
  }
  return plan.child;
}

static void by_abort(ncclComm_t comm, ncclComm_t *child) {
  (void)child;
  GIVES(ncclSuccess, ncclCommAbort(comm));
}

static void by_revoke(ncclComm_t comm, ncclComm_t *child) {
  (void)child;
  GIVES(ncclSuccess, ncclCommRevoke(comm, NCCL_REVOKE_DEFAULT));
}

static void by_shrink(ncclComm_t comm, ncclComm_t *child) {
  int excluded[] = {1};
  CHECK(ncclCommShrink(comm, excluded, 1, child, NULL, NCCL_SHRINK_ABORT));
}

CASE(an_abort_from_another_thread_frees_a_stuck_rank, 2, ANYWHERE) {
  ncclComm_t comm = join(me);
  get_stuck(me, comm, by_abort);
  if (me->rank == 1) GIVES(ncclSuccess, ncclCommAbort(comm));
}

CASE(a_shrink_that_aborts_frees_a_stuck_rank, 2, ANYWHERE) {
  ncclComm_t comm = join(me), child = get_stuck(me, comm, by_shrink);
  if (me->rank == 0) MEMBERS(me, child, "0");
  leave(me, child);
  GIVES(ncclSuccess, ncclCommAbort(comm));
}

CASE(a_revoke_frees_a_stuck_rank_which_can_then_shrink, 2, ANYWHERE) {
  ncclComm_t comm = join(me), child = NULL;
  get_stuck(me, comm, by_revoke);
  if (me->rank == 0) {
    int excluded[] = {1};
    CHECK(ncclCommShrink(comm, excluded, 1, &child, NULL, NCCL_SHRINK_DEFAULT));
    MEMBERS(me, child, "0");
  } else {
    by_revoke(comm, NULL);
  }
  leave(me, child);
  leave(me, comm);
}

CASE(a_revoked_communicator_refuses_calls_but_splits, 2, ANYWHERE) {
  ncclComm_t comm = join(me), child;
  MEMBERS(me, comm, "01");
  int32_t *buffer = new_blank(me, COUNT);
  meet(me);
  GIVES(ncclInvalidArgument, ncclCommRevoke(comm, 1));
  CHECK(ncclCommRevoke(comm, NCCL_REVOKE_DEFAULT));
  GIVES(ncclInvalidUsage, ncclAllReduce(buffer, buffer, COUNT, ncclInt32, ncclSum, comm, me->stream));
  GIVES(ncclInvalidArgument, ncclCommFinalize(comm));
  CHECK(ncclCommSplit(comm, 0, -me->rank, &child, NULL));
  MEMBERS(me, child, "10");
  leave(me, child);
  leave(me, comm);
}
