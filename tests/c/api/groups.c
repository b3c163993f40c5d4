/* Sends, receives and groups. */
#include "harness.h"

/* LARGE is too much for a send to end before its receive begins. */
enum { SMALL = 100, LARGE = 300000 };

CASE(sends_pair_up_in_order_around_a_ring_and_with_oneself, 3, ANYWHERE) {
  ncclComm_t comm = join(me);
  const int next = (me->rank + 1) % 3, previous = (me->rank + 2) % 3;
  int32_t *large = new_ramp(me, LARGE, ramp(me->rank, 3)), *small = new_ramp(me, SMALL, ramp(me->rank, 7));
  int32_t *first = new_blank(me, LARGE), *second = new_blank(me, SMALL), *own = new_blank(me, SMALL);

  CHECK(ncclGroupStart());
  CHECK(ncclSend(large, LARGE, ncclInt32, next, comm, me->stream));
  CHECK(ncclSend(small, 0, ncclInt32, next, comm, me->stream));
  CHECK(ncclSend(small, SMALL, ncclInt32, next, comm, me->stream));
  CHECK(ncclRecv(own, SMALL, ncclInt32, me->rank, comm, me->stream));
  CHECK(ncclSend(small, SMALL, ncclInt32, me->rank, comm, me->stream));
  CHECK(ncclRecv(first, LARGE, ncclInt32, previous, comm, me->stream));
  CHECK(ncclRecv(second, 0, ncclInt32, previous, comm, me->stream));
  CHECK(ncclRecv(second, SMALL, ncclInt32, previous, comm, me->stream));
  CHECK(ncclGroupEnd());
  HOLDS(me, first, LARGE, ramp(previous, 3));
  HOLDS(me, second, SMALL, ramp(previous, 7));
  HOLDS(me, own, SMALL, ramp(me->rank, 7));

  /* With no group, and with a rank that takes no part. */
  write_ramp(me, first, LARGE, ramp(-1, 0));
  meet(me);
  if (me->rank == 0) CHECK(ncclSend(large, LARGE, ncclInt32, 1, comm, me->stream));
  if (me->rank == 1) CHECK(ncclRecv(first, LARGE, ncclInt32, 0, comm, me->stream));
  HOLDS(me, first, LARGE, me->rank == 1 ? ramp(0, 3) : ramp(-1, 0));
  leave(me, comm);
}

CASE(only_the_outermost_end_starts_a_group_of_mixed_calls_and_streams, 2, ANYWHERE) {
  cudaStream_t other_stream = new_stream();
  ncclComm_t comm = join(me);
  const int peer = 1 - me->rank;
  int32_t *input = new_ramp(me, SMALL, ramp(10 + me->rank, 1));
  int32_t *sum = new_blank(me, SMALL), *copy = new_blank(me, SMALL), *received = new_blank(me, SMALL);

  CHECK(ncclGroupStart());
  CHECK(ncclGroupStart());
  CHECK(ncclAllReduce(input, sum, SMALL, ncclInt32, ncclSum, comm, me->stream));
  CHECK(ncclSend(input, SMALL, ncclInt32, peer, comm, me->stream));
  CHECK(ncclGroupEnd());
  HOLDS(me, sum, SMALL, ramp(-1, 0));
  CHECK(ncclBroadcast(input, copy, SMALL, ncclInt32, 1, comm, other_stream));
  CHECK(ncclRecv(received, SMALL, ncclInt32, peer, comm, other_stream));
  CHECK(ncclGroupEnd());

  /* These drain only the first stream, which the whole group holds up. */
  HOLDS(me, sum, SMALL, ramp(21, 2));
  HOLDS(me, copy, SMALL, ramp(11, 1));
  HOLDS(me, received, SMALL, ramp(10 + peer, 1));
  drain(other_stream);

  CHECK(ncclGroupStart());
  CHECK(ncclGroupEnd());
  leave(me, comm);
}

CASE(a_simulated_group_runs_nothing, 2, ANYWHERE) {
  ncclComm_t comm = join(me);
  MEMBERS(me, comm, "01");
  int32_t *buffer = new_ramp(me, LARGE, ramp(1, 1));
  ncclSimInfo_t info = NCCL_SIM_INFO_INITIALIZER;
  CHECK(ncclGroupStart());
  CHECK(ncclAllReduce(buffer, buffer, LARGE, ncclInt32, ncclSum, comm, me->stream));
  CHECK(ncclGroupSimulateEnd(&info));
  /* oxccl has no model of GPUs that reach each other's memory, and says so. */
  EXPECT(info.estimatedTime >= 0 || (on_gpu && info.estimatedTime == NCCL_UNDEF_FLOAT));
  HOLDS(me, buffer, LARGE, ramp(1, 1));
  MEMBERS(me, comm, "01");
  leave(me, comm);
}

/* One thread drives both ranks, and then destroys them. */
static void drive_pair(Rank *me, ncclComm_t *comms) {
  cudaStream_t streams[2] = {me->stream, new_stream()};
  int32_t *inputs[2], *sums[2], *received[2];
  for (int rank = 0; rank < 2; rank++) {
    int found = -1;
    CHECK(ncclCommUserRank(comms[rank], &found));
    EQUAL(found, rank);
    inputs[rank] = new_ramp(me, LARGE, ramp(rank, 1 + rank));
    sums[rank] = new_blank(me, LARGE);
    received[rank] = new_blank(me, LARGE);
  }

  CHECK(ncclGroupStart());
  for (int rank = 0; rank < 2; rank++)
    CHECK(ncclAllReduce(inputs[rank], sums[rank], LARGE, ncclInt32, ncclSum, comms[rank], streams[rank]));
  CHECK(ncclGroupEnd());
  for (int rank = 0; rank < 2; rank++) drain(streams[rank]);

  CHECK(ncclGroupStart());
  for (int rank = 0; rank < 2; rank++) {
    CHECK(ncclSend(inputs[rank], LARGE, ncclInt32, 1 - rank, comms[rank], streams[rank]));
    CHECK(ncclRecv(received[rank], LARGE, ncclInt32, 1 - rank, comms[rank], streams[rank]));
  }
  CHECK(ncclGroupEnd());
  for (int rank = 0; rank < 2; rank++) drain(streams[rank]);

  for (int rank = 0; rank < 2; rank++) {
    HOLDS(me, sums[rank], LARGE, ramp(1, 3));
    HOLDS(me, received[rank], LARGE, ramp(1 - rank, 2 - rank));
  }
  for (int rank = 0; rank < 2; rank++) GIVES(ncclSuccess, ncclCommDestroy(comms[rank]));
}

CASE(one_thread_starts_ranks_inside_a_group_and_drives_them, 1, ANYWHERE) {
  const ncclUniqueId id = shared_id(me);
  ncclComm_t comms[2];
  CHECK(ncclGroupStart());
  for (int rank = 0; rank < 2; rank++) CHECK(ncclCommInitRank(&comms[rank], 2, id, rank));
  CHECK(ncclGroupEnd());
  drive_pair(me, comms);
}

CASE(one_thread_starts_ranks_with_init_all_and_drives_them, 1, ANYWHERE) {
  const int devices[2] = {0, 0};
  ncclComm_t comms[2];
  CHECK(ncclCommInitAll(comms, 2, devices));
  drive_pair(me, comms);
}
