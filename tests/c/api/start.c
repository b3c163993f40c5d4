/* The ways to start a communicator, and to make one from another. */
#include "harness.h"

CASE(start_up_takes_hints_and_several_ids_and_a_group_spans_both_results, 2, ANYWHERE) {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 1;
  config.maxCTAs = 2;
  config.splitShare = 1;
  config.commName = "hinted";
  ncclComm_t hinted, scalable;
  CHECK(ncclCommInitRankConfig(&hinted, 2, shared_id(me), me->rank, &config));
  MEMBERS(me, hinted, "01");
  meet(me);

  ncclUniqueId ids[2];
  for (int index = 0; index < 2; index++) ids[index] = shared_id(me);
  CHECK(ncclCommInitRankScalable(&scalable, 2, 1 - me->rank, 2, ids, NULL));
  MEMBERS(me, scalable, "10");

  int32_t *first = new_ramp(me, 9, ramp(me->rank, 1)), *second = new_ramp(me, 9, ramp(me->rank, 2));
  CHECK(ncclGroupStart());
  CHECK(ncclBcast(first, 9, ncclInt32, 0, hinted, me->stream));
  CHECK(ncclBcast(second, 9, ncclInt32, 0, scalable, me->stream));
  CHECK(ncclGroupEnd());
  HOLDS(me, first, 9, ramp(0, 1));
  HOLDS(me, second, 9, ramp(1, 2));
  leave(me, scalable);
  leave(me, hinted);
}

CASE(a_split_orders_by_key_then_rank_and_leaves_out_those_of_no_color, 3, ANYWHERE) {
  ncclComm_t parent = join(me), child = parent;
  CHECK(ncclCommSplit(parent, me->rank == 1 ? NCCL_SPLIT_NOCOLOR : 5, -me->rank, &child, NULL));
  if (me->rank == 1) EXPECT(child == NULL);
  else MEMBERS(me, child, "20");
  leave(me, child);

  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  CHECK(ncclCommSplit(parent, me->rank > 0, 0, &child, &config));
  meet(me);
  MEMBERS(me, parent, "012");
  leave(me, parent);
  MEMBERS(me, child, me->rank > 0 ? "12" : "0");
  leave(me, child);
}

CASE(a_shrink_needs_only_the_ranks_that_stay, 3, ANYWHERE) {
  ncclComm_t parent = join(me), child = NULL;
  int excluded[] = {0};
  if (me->rank != 0) {
    CHECK(ncclCommShrink(parent, excluded, 1, &child, NULL, NCCL_SHRINK_DEFAULT));
    MEMBERS(me, child, "12");
  }
  leave(me, child);

  child = NULL;
  int unsorted[] = {2, 0};
  if (me->rank == 1) {
    CHECK(ncclCommShrink(parent, unsorted, 2, &child, NULL, NCCL_SHRINK_DEFAULT));
    MEMBERS(me, child, "1");
  }
  leave(me, child);
  leave(me, parent);
}

CASE(a_grow_keeps_the_old_ranks_and_adds_a_newcomer, 3, ANYWHERE) {
  ncclUniqueId id = shared_id(me);
  ncclComm_t parent = NULL, child;
  if (me->rank < 2) CHECK(ncclCommInitRank(&parent, 2, id, me->rank));
  if (me->rank == 0) CHECK(ncclCommGetUniqueId(parent, &id));
  share(me, &id, sizeof id);
  CHECK(ncclCommGrow(parent, 3, me->rank == 1 ? NULL : &id, parent ? -1 : 2, &child, NULL));
  MEMBERS(me, child, "012");
  leave(me, parent);
  MEMBERS(me, child, "012");
  leave(me, child);
}

static void end_without_blocking(const Rank *me, ncclComm_t comm) {
  meet(me);
  GIVES(ncclSuccess, settle(comm, ncclCommFinalize(comm)));
  const ncclResult_t result = ncclCommDestroy(comm);
  EXPECT(result == ncclSuccess || result == ncclInProgress);
}

CASE(a_non_blocking_communicator_starts_works_splits_and_ends_by_polling, 2, ANYWHERE) {
  enum { RETURNED };
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  const ncclUniqueId id = shared_id(me);
  ncclComm_t comm = NULL;

  /* Rank 1 holds back, so rank 0 gets past this only if its call does not wait. */
  if (me->rank == 1) await(RETURNED);
  ncclResult_t state = ncclCommInitRankConfig(&comm, 2, id, me->rank, &config);
  EXPECT(state == ncclSuccess || state == ncclInProgress);
  if (me->rank == 0) {
    CHECK(ncclCommGetAsyncError(comm, &state));
    EQUAL(state, ncclInProgress);
    announce(RETURNED);
  }
  CHECK(settle(comm, ncclInProgress));
  MEMBERS(me, comm, "01");

  int32_t *sent = new_ramp(me, 50, ramp(me->rank, 1)), *received = new_blank(me, 50);
  CHECK(ncclGroupStart());
  const ncclResult_t send = ncclSend(sent, 50, ncclInt32, 1 - me->rank, comm, me->stream);
  const ncclResult_t receive = ncclRecv(received, 50, ncclInt32, 1 - me->rank, comm, me->stream);
  EXPECT(send == ncclSuccess || send == ncclInProgress);
  EXPECT(receive == ncclSuccess || receive == ncclInProgress);
  CHECK(settle(comm, ncclGroupEnd()));
  HOLDS(me, received, 50, ramp(1 - me->rank, 1));
  meet(me);

  /* As PyTorch does it: poll the parent, then the pointer, then the child. */
  ncclComm_t child = NULL;
  CHECK(settle(comm, ncclCommSplit(comm, 0, -me->rank, &child, NULL)));
  while (!__atomic_load_n(&child, __ATOMIC_ACQUIRE)) relax();
  CHECK(settle(child, ncclInProgress));
  CHECK(settle(comm, ncclInProgress));
  MEMBERS(me, child, "10");
  end_without_blocking(me, child);
  end_without_blocking(me, comm);
}
