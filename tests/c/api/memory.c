/* The library's allocator, registration, and suspending. */
#include "harness.h"

enum { BYTES = 2 << 20, COUNT = BYTES / 2 / sizeof(int32_t) };

/* From the first half of `memory` into the second. */
static void check_sum_within(Rank *me, ncclComm_t comm, int32_t *memory, int step) {
  write_ramp(me, memory, COUNT, ramp(me->rank, step));
  meet(me);
  CHECK(ncclAllReduce(memory, memory + COUNT, COUNT, ncclInt32, ncclSum, comm, me->stream));
  HOLDS(me, memory + COUNT, COUNT, ramp(1, 2 * step));
  meet(me);
}

CASE(allocated_and_registered_memory_carries_calls, 2, ANYWHERE) {
  void *memory = NULL, *handle, *plain_handle;
  CHECK(ncclMemAlloc(&memory, BYTES));
  int32_t *plain = take(me, BYTES);
  ncclComm_t comm = join(me);
  check_sum_within(me, comm, memory, 1);

  /* Registering is local: the ranks take turns, so it cannot wait for the other. */
  for (int turn = 0; turn < 2; turn++) {
    if (turn == me->rank) CHECK(ncclCommRegister(comm, memory, BYTES, &handle));
    if (turn == me->rank) CHECK(ncclCommRegister(comm, plain, BYTES, &plain_handle));
    meet(me);
  }
  check_sum_within(me, comm, memory, 2);
  check_sum_within(me, comm, plain, 3);
  GIVES(ncclSuccess, ncclCommDeregister(comm, handle));
  GIVES(ncclSuccess, ncclCommDeregister(comm, plain_handle));
  GIVES(ncclSuccess, ncclCommDeregister(comm, NULL));
  check_sum_within(me, comm, memory, 4);
  leave(me, comm);
  GIVES(ncclSuccess, ncclMemFree(memory));
}

CASE(a_window_carries_calls, 2, ANYWHERE) {
  void *memory = NULL, *found = NULL;
  CHECK(ncclMemAlloc(&memory, BYTES));
  ncclComm_t comm = join(me);
  ncclWindow_t window = NULL;
  CHECK(ncclCommWindowRegister(comm, memory, BYTES, &window, NCCL_WIN_COLL_SYMMETRIC));
  if (window) {
    GIVES(ncclSuccess, ncclWinGetUserPtr(comm, window, &found));
    EXPECT(found == memory);
  } else {
    skip_part("the library gave a null window, which has no pointer to ask for");
  }
  check_sum_within(me, comm, memory, 1);
  GIVES(ncclSuccess, ncclCommWindowDeregister(comm, window));
  leave(me, comm);
  GIVES(ncclSuccess, ncclMemFree(memory));
}

static uint64_t statistic(ncclComm_t comm, ncclCommMemStat_t which) {
  uint64_t value = 12345;
  GIVES(ncclSuccess, ncclCommMemStats(comm, which, &value));
  return value;
}

CASE(a_suspended_communicator_works_again_once_resumed, 2, ANYWHERE) {
  ncclComm_t comm = join(me);
  int32_t *memory = take(me, BYTES);
  check_sum_within(me, comm, memory, 1);
  EQUAL(statistic(comm, ncclStatGpuMemTotal),
        statistic(comm, ncclStatGpuMemSuspend) + statistic(comm, ncclStatGpuMemPersist));
  for (int round = 2; round <= 3; round++) {
    EQUAL(statistic(comm, ncclStatGpuMemSuspended), 0);
    CHECK(ncclCommSuspend(comm, NCCL_SUSPEND_MEM));
    EQUAL(statistic(comm, ncclStatGpuMemSuspended), 1);
    CHECK(ncclCommResume(comm));
    check_sum_within(me, comm, memory, round);
  }
  leave(me, comm);
}
