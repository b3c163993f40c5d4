/* Communication threads: every limit and code of the calls that acquire them, and their work among processes. This is
 * both C and C++. */

#ifndef _POSIX_C_SOURCE
#define _POSIX_C_SOURCE 200809L
#endif

#include <hccl.h>
#include <mccl.h>
#include <nccl.h>
#include <oxccl.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { RANKS = 3, LONG_COUNT = 1 << 18, DEADLINE_SECONDS = 120 };

static void expect(long long found, long long expected, const char *what, int line) {
  if (found == expected) return;
  fprintf(stderr, "threads.c:%d: %s is %lld, not %lld; last error: %s\n", line, what, found, expected,
          oxcclGetLastError());
  _exit(1);
}

#define EXPECT(found, expected) expect((long long)(found), (long long)(expected), #found, __LINE__)
#define OK(call) EXPECT(call, 0)
#define SAYS(words) EXPECT(strstr(oxcclGetLastError(), words) != NULL, 1)
#define HOLDS(buffer, ...)                                \
  do {                                                    \
    const int expected[] = {__VA_ARGS__};                 \
    EXPECT(memcmp(buffer, expected, sizeof expected), 0); \
  } while (0)

static ncclComm_t lone_rank(void) {
  ncclUniqueId id;
  ncclComm_t comm;
  OK(ncclGetUniqueId(&id));
  OK(ncclCommInitRank(&comm, 1, id, 0));
  return comm;
}

static HcclResult acquire(HcclComm comm, uint32_t count, const ThreadConfig *configs, ThreadHandle *threads) {
  return HcclThreadAcquireWithConfig(comm, COMM_ENGINE_CPU, count, THREAD_TYPE_TS, configs, threads);
}

static uint32_t notifies_of(ThreadHandle thread) {
  uint32_t count = 1 << 20;
  OK(oxcclThreadNotifyCount(thread, &count));
  return count;
}

static void init_prepares_just_the_configs_that_it_is_given(void) {
  ThreadConfig configs[3];
  const uint8_t zeros[14] = {0};
  memset(configs, 0xAB, sizeof configs);
  EXPECT(ThreadConfigInit(NULL, 1), HCCL_E_PTR);
  OK(ThreadConfigInit(configs, 0));
  EXPECT(configs[0].notifyNumPerThread, 0xABAB);
  OK(ThreadConfigInit(configs, 2));
  EXPECT(configs[1].header.size, sizeof(ThreadConfig));
  EXPECT(configs[1].notifyNumPerThread, 0);
  EXPECT(memcmp(configs[1].reserved, zeros, sizeof zeros), 0);
  EXPECT(configs[2].header.version, 0xABABABAB);
}

static void refused_requests_have_their_codes_and_take_nothing(void) {
  const CommEngine refused[] = {COMM_ENGINE_CPU_TS, COMM_ENGINE_AICPU_TS, COMM_ENGINE_AIV,
                                COMM_ENGINE_CCU,    COMM_ENGINE_RESERVED, (CommEngine)6};
  ncclComm_t comm = lone_rank();
  ThreadConfig configs[41], raw[2];
  ThreadHandle threads[41] = {0};
  OK(ThreadConfigInit(configs, 41));
  configs[0].notifyNumPerThread = 65535;

  EXPECT(acquire(NULL, 1, configs, threads), HCCL_E_PTR);
  EXPECT(acquire(comm, 1, NULL, threads), HCCL_E_PTR);
  EXPECT(acquire(comm, 1, configs, NULL), HCCL_E_PTR);
  EXPECT(HcclThreadAcquire(NULL, COMM_ENGINE_CPU, 1, 0, threads), HCCL_E_PTR);
  EXPECT(HcclThreadAcquire(comm, COMM_ENGINE_CPU, 1, 0, NULL), HCCL_E_PTR);
  for (size_t i = 0; i < sizeof refused / sizeof *refused; i++) {
    EXPECT(HcclThreadAcquireWithConfig(comm, refused[i], 1, THREAD_TYPE_TS, configs, threads), HCCL_E_PARA);
    EXPECT(HcclThreadAcquire(comm, refused[i], 1, 1, threads), HCCL_E_PARA);
  }
  EXPECT(HcclThreadAcquireWithConfig(comm, COMM_ENGINE_CPU, 1, THREAD_TYPE_INVALID, configs, threads), HCCL_E_PARA);
  EXPECT(acquire(comm, 0, configs, threads), HCCL_E_PARA);
  EXPECT(acquire(comm, 41, configs, threads), HCCL_E_PARA);
  EXPECT(acquire(comm, UINT32_MAX, configs, threads), HCCL_E_PARA);
  EXPECT(HcclThreadAcquire(comm, COMM_ENGINE_CPU, 0, 1, threads), HCCL_E_PARA);
  EXPECT(HcclThreadAcquire(comm, COMM_ENGINE_CPU, 41, 0, threads), HCCL_E_PARA);
  EXPECT(HcclThreadAcquire(comm, COMM_ENGINE_CPU, 1, 65536, threads), HCCL_E_PARA);
  EXPECT(HcclThreadAcquire(comm, COMM_ENGINE_CPU, 2, 32769, threads), HCCL_E_PARA);
  memset(raw, 0, sizeof raw);
  EXPECT(acquire(comm, 1, raw, threads), HCCL_E_PARA);
  OK(ThreadConfigInit(raw, 1));
  EXPECT(acquire(comm, 2, raw, threads), HCCL_E_PARA);
  SAYS("config[1] did not go through ThreadConfigInit");
  configs[39].notifyNumPerThread = 2;
  EXPECT(acquire(comm, 40, configs, threads), HCCL_E_PARA);
  EXPECT(acquire(&comm, 1, configs, threads), HCCL_E_INTERNAL);
  EXPECT(threads[0], 0);

  configs[39].notifyNumPerThread = 1;
  OK(acquire(comm, 40, configs, threads));
  for (int i = 0; i < 40; i++) EXPECT(notifies_of(threads[i]), configs[i].notifyNumPerThread);
  EXPECT(threads[40], 0);
  OK(ncclCommDestroy(comm));
}

static void the_limits_hold_for_each_communicator_over_all_calls(void) {
  ncclComm_t comm = lone_rank();
  mcclUniqueId id;
  mcclComm_t other;
  ThreadConfig one;
  ThreadHandle threads[40], foreign[40];
  OK(ThreadConfigInit(&one, 1));
  one.notifyNumPerThread = 1;

  OK(HcclThreadAcquire(comm, COMM_ENGINE_AICPU, 1, 65535, threads));
  EXPECT(HcclThreadAcquire(comm, COMM_ENGINE_CPU, 2, 1, threads + 1), HCCL_E_PARA);
  OK(HcclThreadAcquireWithConfig(comm, COMM_ENGINE_AICPU, 1, THREAD_TYPE_TS, &one, threads + 1));
  EXPECT(acquire(comm, 1, &one, threads + 2), HCCL_E_PARA);
  SAYS("at most 65536");
  EXPECT(HcclThreadAcquire(comm, COMM_ENGINE_CPU, 39, 0, foreign), HCCL_E_PARA);
  OK(HcclThreadAcquire(comm, COMM_ENGINE_CPU, 38, 0, threads + 2));
  EXPECT(HcclThreadAcquire(comm, COMM_ENGINE_CPU, 1, 0, foreign), HCCL_E_PARA);
  SAYS("at most 40");
  for (int i = 0; i < 40; i++) {
    OK(oxcclThreadNotifyRecord(threads[i], threads[0], 65534));
    OK(oxcclThreadNotifyWait(threads[0], 65534, OXCCL_WAIT_FOREVER));
    for (int j = 0; j < i; j++) EXPECT(threads[i] == threads[j], 0);
  }
  OK(oxcclThreadSynchronize(threads[0]));

  OK(mcclGetUniqueId(&id));
  OK(mcclCommInitRank(&other, 1, id, 0));
  OK(HcclThreadAcquire(other, COMM_ENGINE_CPU, 32, 2048, foreign));
  EXPECT(notifies_of(foreign[31]), 2048);
  EXPECT(oxcclThreadNotifyRecord(threads[0], foreign[0], 0), HCCL_E_PARA);
  OK(mcclCommDestroy(other));
  OK(ncclCommDestroy(comm));
}

static void bad_handles_and_arguments_get_codes(void) {
  ncclComm_t comm = lone_rank(), next;
  ThreadHandle thread, successor;
  int values[3] = {1, 2, 3}, done;
  OK(HcclThreadAcquire(comm, COMM_ENGINE_CPU, 1, 1, &thread));
  const ThreadHandle made_up[] = {0, 1, thread + 1, thread + 63, UINT64_MAX, (ThreadHandle)(uintptr_t)comm};
  for (size_t i = 0; i < sizeof made_up / sizeof *made_up; i++) {
    EXPECT(oxcclThreadSynchronize(made_up[i]), HCCL_E_PARA);
    EXPECT(oxcclThreadBarrier(made_up[i]), HCCL_E_PARA);
    EXPECT(oxcclThreadNotifyRecord(thread, made_up[i], 0), HCCL_E_PARA);
  }
  EXPECT(oxcclThreadNotifyWait(thread, 1, 0), HCCL_E_PARA);
  EXPECT(oxcclThreadNotifyWait(thread, 65536, 0), HCCL_E_PARA);
  EXPECT(oxcclThreadNotifyRecord(thread, thread, 1), HCCL_E_PARA);
  EXPECT(oxcclThreadAllReduce(NULL, values, 1, oxcclInt32, oxcclSum, thread), HCCL_E_PARA);
  EXPECT(oxcclThreadAllReduce(values, values, 1, 12, oxcclSum, thread), HCCL_E_PARA);
  EXPECT(oxcclThreadReduceLocal(values, values, 1, oxcclInt32, -1, thread), HCCL_E_PARA);
  EXPECT(oxcclThreadCopy(values, values + 1, 2 * sizeof(int), thread), HCCL_E_PARA);
  EXPECT(oxcclThreadSend(values, 1, oxcclInt32, 1, thread), HCCL_E_PARA);
  EXPECT(oxcclThreadAllGatherV(values, values, NULL, oxcclInt32, thread), HCCL_E_PTR);
  EXPECT(oxcclThreadQuery(thread, NULL), HCCL_E_PTR);
  EXPECT(oxcclThreadNotifyCount(thread, NULL), HCCL_E_PTR);

  OK(oxcclThreadCopy(values + 2, values, sizeof(int), thread));
  OK(ncclCommFinalize(comm));
  HOLDS(values, 3, 2, 3);
  EXPECT(oxcclThreadBarrier(thread), HCCL_E_INTERNAL);
  EXPECT(HcclThreadAcquire(comm, COMM_ENGINE_CPU, 1, 0, &successor), HCCL_E_INTERNAL);
  OK(ncclCommDestroy(comm));

  next = lone_rank();
  OK(HcclThreadAcquire(next, COMM_ENGINE_CPU, 1, 1, &successor));
  EXPECT(oxcclThreadQuery(thread, &done), HCCL_E_PARA);
  EXPECT(HcclThreadAcquire(comm, COMM_ENGINE_CPU, 1, 0, &thread), HCCL_E_INTERNAL);
  OK(ncclCommDestroy(next));
}

static void a_timeout_is_reported_and_stops_the_work_behind_it(void) {
  ncclComm_t comm = lone_rank();
  ThreadHandle threads[2];
  ncclResult_t state;
  int input = 7, output = 0, done = -1;
  OK(HcclThreadAcquire(comm, COMM_ENGINE_CPU, 2, 1, threads));
  OK(oxcclThreadNotifyWait(threads[0], 0, 10));
  EXPECT(oxcclThreadSynchronize(threads[0]), HCCL_E_TIMEOUT);
  SAYS("waited 10ms for its notify 0");

  OK(oxcclThreadNotifyWait(threads[0], 0, OXCCL_WAIT_FOREVER));
  OK(oxcclThreadCopy(&input, &output, sizeof input, threads[0]));
  OK(oxcclThreadQuery(threads[0], &done));
  EXPECT(done, 0);
  OK(oxcclThreadNotifyRecord(threads[1], threads[0], 0));
  OK(oxcclThreadSynchronize(threads[0]));
  OK(oxcclThreadQuery(threads[0], &done));
  EXPECT(done, 1);
  EXPECT(output, 7);

  OK(oxcclThreadNotifyWait(threads[0], 0, 10));
  OK(oxcclThreadCopy(&input, &output, sizeof input, threads[0]));
  EXPECT(oxcclThreadSynchronize(threads[0]), HCCL_E_INTERNAL);
  SAYS("waited 10ms for its notify 0");
  EXPECT(output, -1);
  OK(ncclCommGetAsyncError(comm, &state));
  EXPECT(state, ncclInvalidUsage);
  EXPECT(oxcclThreadBarrier(threads[1]), HCCL_E_INTERNAL);
  EXPECT(HcclThreadAcquire(comm, COMM_ENGINE_CPU, 1, 0, threads), HCCL_E_INTERNAL);
  OK(ncclCommDestroy(comm));
}

static void an_abort_has_ended_the_work_when_it_returns(void) {
  ncclComm_t comm = lone_rank();
  ThreadHandle thread;
  int input = 7, output = 0;
  OK(HcclThreadAcquire(comm, COMM_ENGINE_CPU, 1, 1, &thread));
  OK(oxcclThreadNotifyWait(thread, 0, OXCCL_WAIT_FOREVER));
  OK(oxcclThreadCopy(&input, &output, sizeof input, thread));
  OK(ncclCommAbort(comm));
  EXPECT(output, -1);
  EXPECT(oxcclThreadSynchronize(thread), HCCL_E_PARA);
}

/* Holds `thread` up in front of a copy, and gives the last byte of an output that takes a while to fill. */
static const unsigned char *hold_up_a_long_copy(ThreadHandle thread) {
  static unsigned char bytes[64 << 20];
  bytes[sizeof bytes - 1] = 0;
  OK(oxcclThreadNotifyWait(thread, 0, OXCCL_WAIT_FOREVER));
  OK(oxcclThreadCopy(bytes, bytes, sizeof bytes - 1, thread));
  OK(oxcclThreadCopy(bytes, bytes + sizeof bytes - 1, 1, thread));
  return bytes + sizeof bytes - 1;
}

static void *abort_comm(void *comm) {
  OK(ncclCommAbort((ncclComm_t)comm));
  return NULL;
}

static void a_thread_goes_only_once_its_work_has_ended(void) {
  ncclComm_t comm = lone_rank();
  ThreadHandle thread;
  pthread_t aborter;
  int done = 0;
  OK(HcclThreadAcquire(comm, COMM_ENGINE_CPU, 1, 1, &thread));
  const unsigned char *last = hold_up_a_long_copy(thread);
  OK(pthread_create(&aborter, NULL, abort_comm, comm));
  while (oxcclThreadQuery(thread, &done) == HCCL_SUCCESS) sched_yield();
  EXPECT(*last, 0xFF);
  OK(pthread_join(aborter, NULL));
}

static void a_call_cannot_overtake_the_open_group(void) {
  ncclComm_t comm = lone_rank(), other = lone_rank();
  ThreadHandle thread, foreign;
  int grouped = 1, input = 2, output = 0;
  OK(HcclThreadAcquire(comm, COMM_ENGINE_CPU, 1, 0, &thread));
  OK(HcclThreadAcquire(other, COMM_ENGINE_CPU, 1, 0, &foreign));
  OK(ncclGroupStart());
  OK(oxcclThreadBarrier(thread));
  OK(ncclAllReduce(&grouped, &grouped, 1, ncclInt32, ncclSum, comm, NULL));
  EXPECT(oxcclThreadBarrier(thread), HCCL_E_PARA);
  SAYS("end the group first");
  OK(oxcclThreadCopy(&input, &output, sizeof input, thread));
  OK(oxcclThreadBarrier(foreign));
  OK(ncclGroupEnd());
  OK(oxcclThreadBarrier(thread));
  OK(oxcclThreadSynchronize(thread));
  OK(ncclCommDestroy(other));
  OK(ncclCommDestroy(comm));
}

static void every_collective_gives_its_result(int rank, const ThreadHandle *threads) {
  const int own[6] = {10 * rank, 10 * rank + 1, 10 * rank + 2, 10 * rank + 3, 10 * rank + 4, 10 * rank + 5};
  const size_t rising[RANKS] = {1, 2, 3}, mine[RANKS] = {rising[rank], rising[rank], rising[rank]};
  const int first = rank * (rank + 1) / 2;
  int out[11][9] = {{0}};
  OK(oxcclThreadAllReduce(own, out[0], 2, ncclInt32, ncclSum, threads[0]));
  OK(oxcclThreadBroadcast(own, out[1], 2, mcclInt32, 1, threads[1]));
  OK(oxcclThreadReduce(own, out[2], 2, oxcclInt32, oxcclMax, 2, threads[2]));
  OK(oxcclThreadAllGather(own, out[3], 1, oxcclInt32, threads[rank]));
  OK(oxcclThreadReduceScatter(own, out[4], 1, oxcclInt32, oxcclAvg, threads[0]));
  OK(oxcclThreadAlltoAll(own, out[5], 1, oxcclInt32, threads[1]));
  OK(oxcclThreadGather(own + 1, out[6], 1, oxcclInt32, 0, threads[2]));
  OK(oxcclThreadScatter(own, out[7], 2, oxcclInt32, 2, threads[0]));
  OK(oxcclThreadAllGatherV(own, out[8], rising, oxcclInt32, threads[1]));
  OK(oxcclThreadReduceScatterV(own, out[9], rising, oxcclInt32, oxcclSum, threads[2]));
  OK(oxcclThreadAlltoAllV(own, out[10], rising, mine, oxcclInt32, threads[0]));
  OK(oxcclThreadBarrier(threads[1]));
  for (int i = 0; i < 3; i++) OK(oxcclThreadSynchronize(threads[i]));
  HOLDS(out[0], 30, 33, 0);
  HOLDS(out[1], 10, 11, 0);
  HOLDS(out[2], rank == 2 ? 20 : 0, rank == 2 ? 21 : 0, 0);
  HOLDS(out[3], 0, 10, 20, 0);
  HOLDS(out[4], 10 + rank, 0);
  HOLDS(out[5], rank, 10 + rank, 20 + rank, 0);
  HOLDS(out[6], rank == 0 ? 1 : 0, rank == 0 ? 11 : 0, rank == 0 ? 21 : 0, 0);
  HOLDS(out[7], 20 + 2 * rank, 21 + 2 * rank, 0);
  HOLDS(out[8], 0, 10, 11, 20, 21, 22, 0);
  for (int i = 0; i <= rank; i++) {
    EXPECT(out[9][i], 30 + 3 * (first + i));
    for (int from = 0; from < RANKS; from++) EXPECT(out[10][from * (rank + 1) + i], 10 * from + first + i);
  }
}

/* One thread sends, one receives, and the third adds up what has come and passes it on. */
static void notifies_drive_a_ring(int rank, const ThreadHandle *threads) {
  static float sum[LONG_COUNT], outgoing[LONG_COUNT], incoming[LONG_COUNT];
  const ThreadHandle sender = threads[0], receiver = threads[1], adder = threads[2];
  for (int i = 0; i < LONG_COUNT; i++) sum[i] = outgoing[i] = (float)(i + rank);
  for (int step = 1; step < RANKS; step++) {
    OK(oxcclThreadSend(outgoing, LONG_COUNT, oxcclFloat32, (rank + 1) % RANKS, sender));
    OK(oxcclThreadRecv(incoming, LONG_COUNT, oxcclFloat32, (rank + RANKS - 1) % RANKS, receiver));
    for (uint32_t i = 0; i < 2; i++) {
      OK(oxcclThreadNotifyRecord(threads[i], adder, i));
      OK(oxcclThreadNotifyWait(adder, i, OXCCL_WAIT_FOREVER));
    }
    OK(oxcclThreadReduceLocal(incoming, sum, LONG_COUNT, oxcclFloat32, oxcclSum, adder));
    OK(oxcclThreadCopy(incoming, outgoing, sizeof incoming, adder));
    for (int i = 0; i < 2; i++) {
      OK(oxcclThreadNotifyRecord(adder, threads[i], 0));
      OK(oxcclThreadNotifyWait(threads[i], 0, OXCCL_WAIT_FOREVER));
    }
  }
  OK(oxcclThreadSynchronize(adder));
  for (int i = 0; i < LONG_COUNT; i++) EXPECT(sum[i], 3 * i + 3);
}

static void threads_share_operators_and_order_with_nccl_calls(int rank, ncclComm_t comm, const ThreadHandle *threads) {
  int scalar = rank + 1, first = 1, second[2] = {1, 2};
  ncclRedOp_t scaled;
  OK(ncclRedOpCreatePreMulSum(&scaled, &scalar, ncclInt32, ncclScalarHostImmediate, comm));
  if (rank == 0) {
    OK(ncclAllReduce(&first, &first, 1, ncclInt32, scaled, comm, NULL));
  } else {
    OK(oxcclThreadNotifyWait(threads[0], 0, OXCCL_WAIT_FOREVER));
    OK(oxcclThreadAllReduce(&first, &first, 1, ncclInt32, scaled, threads[0]));
    OK(oxcclThreadNotifyRecord(threads[1], threads[0], 0));
  }
  OK(ncclAllReduce(second, second, 2, ncclInt32, ncclSum, comm, NULL));
  OK(oxcclThreadReduceLocal(&first, second, 1, ncclInt32, scaled, threads[0]));
  OK(ncclRedOpDestroy(scaled, comm));
  OK(oxcclThreadSynchronize(threads[0]));
  HOLDS(second, 3 + 6 * scalar, 6);
}

static void a_mismatch_spoils_the_output(int rank, ncclComm_t comm, const ThreadHandle *threads) {
  int values[2] = {1, 2};
  ncclResult_t state;
  const HcclResult queued = oxcclThreadAllReduce(values, values, rank == 2 ? 2 : 1, oxcclInt32, oxcclSum, threads[0]);
  /* The others may have met first. */
  EXPECT(queued == HCCL_SUCCESS ? oxcclThreadSynchronize(threads[0]) : queued, HCCL_E_INTERNAL);
  SAYS("elements to all_reduce");
  EXPECT(values[0], queued == HCCL_SUCCESS ? -1 : 1);
  OK(ncclCommGetAsyncError(comm, &state));
  EXPECT(state, ncclInvalidUsage);
}

static void a_shrink_that_aborts_has_ended_the_parents_work(int rank, ncclComm_t comm) {
  ncclComm_t parent, child;
  ThreadHandle thread;
  int excluded = 2;
  OK(ncclCommSplit(comm, 0, 0, &parent, NULL));
  OK(HcclThreadAcquire(parent, COMM_ENGINE_CPU, 1, 1, &thread));
  const unsigned char *last = rank == excluded ? NULL : hold_up_a_long_copy(thread);
  int ready = 0;
  OK(ncclAllReduce(&ready, &ready, 1, ncclInt32, ncclSum, comm, NULL));
  if (last) {
    OK(ncclCommShrink(parent, &excluded, 1, &child, NULL, NCCL_SHRINK_ABORT));
    EXPECT(*last, 0xFF);
    OK(ncclCommDestroy(child));
  }
  OK(ncclCommAbort(parent));
}

static void run_rank(int rank, ncclUniqueId id) {
  ncclComm_t comm, doomed;
  ThreadHandle threads[3], others[1];
  OK(ncclCommInitRank(&comm, RANKS, id, rank));
  OK(HcclThreadAcquire(comm, COMM_ENGINE_CPU, 3, 2, threads));
  every_collective_gives_its_result(rank, threads);
  if (rank == 0) OK(oxcclThreadNotifyWait(threads[1], 0, 0));
  OK(ncclCommSuspend(comm, NCCL_SUSPEND_MEM));
  EXPECT(oxcclThreadBarrier(threads[0]), HCCL_E_INTERNAL);
  OK(ncclCommResume(comm));
  EXPECT(oxcclThreadSynchronize(threads[1]), rank == 0 ? HCCL_E_TIMEOUT : HCCL_SUCCESS);
  notifies_drive_a_ring(rank, threads);
  threads_share_operators_and_order_with_nccl_calls(rank, comm, threads);
  a_shrink_that_aborts_has_ended_the_parents_work(rank, comm);

  OK(ncclCommSplit(comm, 0, 0, &doomed, NULL));
  OK(HcclThreadAcquire(doomed, COMM_ENGINE_CPU, 1, 0, others));
  OK(oxcclThreadBarrier(threads[0]));
  OK(oxcclThreadSynchronize(threads[0]));
  a_mismatch_spoils_the_output(rank, doomed, others);
  OK(ncclCommAbort(doomed));
  OK(ncclCommDestroy(comm));
}

static void threads_work_among_processes(void) {
  ncclUniqueId id;
  int ends[2], status;
  OK(pipe(ends));
  for (int rank = 1; rank < RANKS; rank++) {
    const pid_t child = fork();
    EXPECT(child < 0, 0);
    if (child == 0) {
      alarm(DEADLINE_SECONDS);
      close(ends[1]);
      EXPECT(read(ends[0], &id, sizeof id), sizeof id);
      run_rank(rank, id);
      _exit(0);
    }
  }
  OK(ncclGetUniqueId(&id));
  for (int rank = 1; rank < RANKS; rank++) EXPECT(write(ends[1], &id, sizeof id), sizeof id);
  run_rank(0, id);
  for (int rank = 1; rank < RANKS; rank++) {
    EXPECT(wait(&status) > 0, 1);
    EXPECT(status, 0);
  }
}

int main(void) {
  alarm(DEADLINE_SECONDS);
  /* First, since a child cannot use CUDA once its parent has. */
  threads_work_among_processes();
  init_prepares_just_the_configs_that_it_is_given();
  refused_requests_have_their_codes_and_take_nothing();
  the_limits_hold_for_each_communicator_over_all_calls();
  bad_handles_and_arguments_get_codes();
  a_timeout_is_reported_and_stops_the_work_behind_it();
  an_abort_has_ended_the_work_when_it_returns();
  a_thread_goes_only_once_its_work_has_ended();
  a_call_cannot_overtake_the_open_group();
  printf("communication threads of oxccl %s: ok\n", oxcclGetVersion());
  return 0;
}
