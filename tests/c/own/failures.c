/* Faults on which NVIDIA's library would hang, or give wrong results. */
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "harness.h"

/* A call on a stream returns before it fails. */
static ncclResult_t await_failure(const Rank *me, ncclComm_t comm, ncclResult_t result) {
  drain(me->stream);
  while (on_gpu && result == ncclSuccess) {
    CHECK(ncclCommGetAsyncError(comm, &result));
    relax();
  }
  return result;
}

static void expect_failed(Rank *me, ncclComm_t comm, ncclResult_t result, ncclResult_t code, const char *diagnosis) {
  GIVES(code, await_failure(me, comm, result));
  CONTAINS(ncclGetLastError(NULL), diagnosis);
  await_log(diagnosis);
  CHECK(ncclCommGetAsyncError(comm, &result));
  EQUAL(result, code);
  int32_t *buffer = new_blank(me, 1);
  GIVES(code, ncclAllReduce(buffer, buffer, 1, ncclInt32, ncclSum, comm, me->stream));
  CONTAINS(ncclGetLastError(comm), diagnosis);
}

CASE(ranks_that_disagree_on_a_count_all_get_the_diagnosis, 3, NEEDS_PROCESSES) {
  ncclComm_t comm = join(me);
  int32_t *buffer = new_ramp(me, 100, ramp(1, 1));
  const ncclResult_t result =
      ncclAllReduce(buffer, buffer, me->rank == 2 ? 98 : 100, ncclInt32, ncclSum, comm, me->stream);
  expect_failed(me, comm, result, ncclInvalidUsage, "passed 98");
  CONTAINS(ncclGetLastError(NULL), "call 1: ");
  CONTAINS(ncclGetLastError(NULL), "passed 100 elements to all_reduce, rank 2 passed 98");
  leave(me, comm);
}

CASE(ranks_that_make_different_calls_all_get_the_diagnosis, 2, NEEDS_PROCESSES) {
  ncclComm_t comm = join(me);
  int32_t *buffer = new_blank(me, 16);
  const ncclResult_t result = me->rank ? ncclAllGather(buffer + 8, buffer, 8, ncclInt32, comm, me->stream)
                                       : ncclAllReduce(buffer, buffer, 8, ncclInt32, ncclSum, comm, me->stream);
  expect_failed(me, comm, result, ncclInvalidUsage, "rank 0 called all_reduce, rank 1 called all_gather");
  leave(me, comm);
}

CASE(the_survivors_name_a_killed_rank_and_shrink, 3, NEEDS_PROCESSES) {
  ncclComm_t comm = join(me), child;
  int32_t *buffer = new_ramp(me, 100, ramp(1, 1));
  if (me->rank == 1) die();
  const ncclResult_t result = ncclAllReduce(buffer, buffer, 100, ncclInt32, ncclSum, comm, me->stream);
  expect_failed(me, comm, result, ncclRemoteError, "rank 1 exited");
  if (on_gpu && result == ncclSuccess) HOLDS(me, buffer, 100, ramp(-1, 0));
  int excluded[] = {1};
  CHECK(ncclCommShrink(comm, excluded, 1, &child, NULL, NCCL_SHRINK_ABORT));
  MEMBERS(me, child, "02");
  GIVES(ncclSuccess, ncclCommDestroy(comm));
  GIVES(ncclSuccess, ncclCommDestroy(child));
}

CASE(an_abort_ends_a_start_up_that_is_pending, 1, ANYWHERE) {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  int32_t *buffer = new_blank(me, 1);
  for (int rank = 0; rank < 2; rank++) {
    ncclComm_t comm;
    ncclResult_t state;
    GIVES(ncclInProgress, ncclCommInitRankConfig(&comm, 2, shared_id(me), rank, &config));
    GIVES(ncclInvalidArgument, ncclAllReduce(buffer, buffer, 1, ncclInt32, ncclSum, comm, me->stream));
    GIVES(ncclSuccess, ncclCommAbort(comm));
    GIVES(ncclInvalidArgument, ncclCommGetAsyncError(comm, &state));
  }
  leave(me, join(me));
}

CASE(an_abort_ends_a_grow_whose_newcomer_never_comes, 1, ANYWHERE) {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  ncclComm_t parent = join(me), child;
  ncclUniqueId id;
  CHECK(ncclCommGetUniqueId(parent, &id));
  GIVES(ncclInProgress, ncclCommGrow(parent, 2, &id, -1, &child, &config));
  GIVES(ncclSuccess, ncclCommAbort(child));
  GIVES(ncclSuccess, settle(parent, ncclInProgress));
  MEMBERS(me, parent, "0");
  leave(me, parent);
}

CASE(an_abort_ends_a_shrink_that_has_yet_to_begin, 3, ANYWHERE) {
  ncclComm_t parent = join(me), child;
  int excluded = 2;
  if (me->rank == 0) {
    CHECK(ncclGroupStart());
    CHECK(ncclCommShrink(parent, &excluded, 1, &child, NULL, NCCL_SHRINK_DEFAULT));
    CHECK(ncclCommAbort(parent));
    GIVES(ncclInvalidUsage, ncclGroupEnd());
    EXPECT(child == NULL);
  }
  leave(me, me->rank == 0 ? NULL : parent);
}

CASE(a_forked_child_can_destroy_what_it_inherits_and_harms_nobody, 1, NEEDS_PROCESSES) {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  ncclComm_t working = join(me), pending;
  GIVES(ncclInProgress, ncclCommInitRankConfig(&pending, 2, shared_id(me), 0, &config));
  pid_t child = fork();
  if (child == 0) _exit(ncclCommDestroy(pending) != ncclSuccess || ncclCommAbort(working) != ncclSuccess);
  int status = -1;
  waitpid(child, &status, 0);
  EQUAL(status, 0);
  MEMBERS(me, working, "0");
  CHECK(ncclCommAbort(pending));
  leave(me, working);
}

CASE(a_start_up_that_times_out_names_who_is_missing, 1, NEEDS_PROCESSES) {
  setenv("OXCCL_TIMEOUT", "1", true);
  ncclComm_t comm;
  GIVES(ncclRemoteError, ncclCommInitRank(&comm, 2, shared_id(me), 0));
  CONTAINS(ncclGetLastError(NULL), "rank 1 did not join");
  await_log("rank 1 did not join");
}
