/* Arguments on which NVIDIA's library would crash, and configurations of every age. */
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "harness.h"

#define REFUSED(call) GIVES(ncclInvalidArgument, call)

CASE(null_pointers_are_refused, 1, ANYWHERE) {
  ncclComm_t comm = join(me), child;
  cudaStream_t stream = me->stream;
  ncclUniqueId id = shared_id(me);
  int32_t *buffer = new_blank(me, 8), scalar = 1;
  ncclRedOp_t op;
  void *handle;

  REFUSED(ncclGetUniqueId(NULL));
  CONTAINS(ncclGetLastError(NULL), "null pointer");
  await_log("null pointer");
  REFUSED(ncclCommInitRank(NULL, 1, id, 0));
  REFUSED(ncclCommInitRankConfig(NULL, 1, id, 0, NULL));
  REFUSED(ncclCommInitRankScalable(&child, 1, 0, 1, NULL, NULL));
  REFUSED(ncclCommInitAll(NULL, 1, NULL));
  REFUSED(ncclCommSplit(comm, 0, 0, NULL, NULL));
  REFUSED(ncclCommShrink(comm, NULL, 1, &child, NULL, 0));
  REFUSED(ncclCommGetUniqueId(comm, NULL));
  REFUSED(ncclCommGrow(comm, 2, &id, -1, NULL, NULL));
  REFUSED(ncclCommGrow(NULL, 2, NULL, 1, &child, NULL));
  REFUSED(ncclCommUserRank(comm, NULL));
  REFUSED(ncclCommCuDevice(comm, NULL));
  REFUSED(ncclCommGetAsyncError(comm, NULL));
  REFUSED(ncclCommMemStats(comm, ncclStatGpuMemTotal, NULL));
  REFUSED(ncclMemAlloc(NULL, 8));
  REFUSED(ncclCommRegister(comm, buffer, 8, NULL));
  REFUSED(ncclCommRegister(comm, NULL, 8, &handle));
  REFUSED(ncclCommWindowRegister(comm, buffer, 8, NULL, 0));
  REFUSED(ncclRedOpCreatePreMulSum(NULL, &scalar, ncclInt32, ncclScalarHostImmediate, comm));
  REFUSED(ncclRedOpCreatePreMulSum(&op, NULL, ncclInt32, ncclScalarHostImmediate, comm));
  REFUSED(ncclRedOpCreatePreMulSum(&op, NULL, ncclInt32, ncclScalarDevice, comm));
  REFUSED(ncclSetEncryption(NULL));
  REFUSED(ncclAllReduce(NULL, buffer, 8, ncclInt32, ncclSum, comm, stream));
  REFUSED(ncclAllReduce(buffer, NULL, 8, ncclInt32, ncclSum, comm, stream));
  REFUSED(ncclBcast(NULL, 8, ncclInt32, 0, comm, stream));
  REFUSED(ncclGather(buffer, NULL, 8, ncclInt32, 0, comm, stream));
  REFUSED(ncclScatter(NULL, buffer, 8, ncclInt32, 0, comm, stream));
  GIVES(ncclSuccess, ncclAllReduce(NULL, NULL, 0, ncclInt32, ncclSum, comm, stream));
  GIVES(ncclSuccess, ncclMemFree(NULL));
  MEMBERS(me, comm, "0");
  leave(me, comm);
}

CASE(unknown_values_are_refused, 1, ANYWHERE) {
  ncclComm_t comm = join(me), child;
  int32_t *buffer = new_blank(me, 8), scalar = 1;
  ncclRedOp_t op;
  uint64_t value;
  const int unknown[] = {-1, 12, INT_MAX, INT_MIN};
  for (const int *bad = unknown; bad < unknown + LENGTH(unknown); bad++) {
    REFUSED(ncclAllGather(buffer, buffer, 1, *bad, comm, me->stream));
    REFUSED(ncclAllReduce(buffer, buffer, 1, ncclInt32, *bad, comm, me->stream));
    REFUSED(ncclReduce(buffer, buffer, 1, ncclInt32, ncclSum, *bad, comm, me->stream));
    REFUSED(ncclRecv(buffer, 1, ncclInt32, *bad, comm, me->stream));
    REFUSED(ncclRedOpCreatePreMulSum(&op, &scalar, *bad, ncclScalarHostImmediate, comm));
    REFUSED(ncclRedOpCreatePreMulSum(&op, &scalar, ncclInt32, *bad, comm));
    REFUSED(ncclRedOpDestroy(*bad, comm));
    REFUSED(ncclCommMemStats(comm, *bad, &value));
    REFUSED(ncclCommSuspend(comm, *bad));
    CONTAINS(ncclGetErrorString(*bad), "unknown");
  }
  REFUSED(ncclAllReduce(buffer, buffer, SIZE_MAX / 2, ncclInt32, ncclSum, comm, me->stream));
  REFUSED(ncclAllReduce(buffer, buffer + 1, 4, ncclInt32, ncclSum, comm, me->stream));
  REFUSED(ncclMemFree(buffer));
  REFUSED(ncclCommDeregister(comm, buffer));
  REFUSED(ncclCommWindowDeregister(comm, (ncclWindow_t)buffer));
  ncclUniqueId made_up;
  memset(&made_up, 0x41, sizeof made_up);
  REFUSED(ncclCommInitRank(&child, 1, made_up, 0));
  HOLDS(me, buffer, 8, ramp(-1, 0));
  MEMBERS(me, comm, "0");
  leave(me, comm);
}

CASE(destroyed_aborted_and_made_up_handles_are_refused, 1, ANYWHERE) {
  ncclComm_t destroyed = join(me), child;
  leave(me, destroyed);
  ncclComm_t aborted = join(me);
  CHECK(ncclCommAbort(aborted));
  /* It may take the place of the other two, and must not answer for them. */
  ncclComm_t live = join(me);
  int32_t *buffer = new_blank(me, 8), number;
  ncclResult_t state;
  const ncclComm_t handles[] = {destroyed, aborted, (ncclComm_t)1, (ncclComm_t)&number, (ncclComm_t)UINTPTR_MAX};
  for (const ncclComm_t *bad = handles; bad < handles + LENGTH(handles); bad++) {
    REFUSED(ncclCommCount(*bad, &number));
    CONTAINS(ncclGetLastError(*bad), "destroyed");
    REFUSED(ncclCommGetAsyncError(*bad, &state));
    REFUSED(ncclAllReduce(buffer, buffer, 8, ncclInt32, ncclSum, *bad, me->stream));
    REFUSED(ncclSend(buffer, 8, ncclInt32, 0, *bad, me->stream));
    REFUSED(ncclCommSplit(*bad, 0, 0, &child, NULL));
    REFUSED(ncclCommResume(*bad));
    REFUSED(ncclCommRevoke(*bad, 0));
    REFUSED(ncclCommFinalize(*bad));
    REFUSED(ncclCommAbort(*bad));
    REFUSED(ncclCommDestroy(*bad));
  }
  MEMBERS(me, live, "0");
  leave(me, live);
}

CASE(bad_configurations_are_refused, 1, ANYWHERE) {
  const ncclUniqueId id = shared_id(me);
  ncclConfig_t zeroed = {0}, tiny = NCCL_CONFIG_INITIALIZER, undecided = NCCL_CONFIG_INITIALIZER;
  tiny.size = 8;
  undecided.blocking = 2;
  ncclComm_t comm = join(me), child;
  REFUSED(ncclCommInitRankConfig(&child, 1, id, 0, &zeroed));
  CONTAINS(ncclGetLastError(NULL), "NCCL_CONFIG_INITIALIZER");
  REFUSED(ncclCommInitRankConfig(&child, 1, id, 0, &tiny));
  REFUSED(ncclCommInitRankConfig(&child, 1, id, 0, &undecided));
  CONTAINS(ncclGetLastError(NULL), "blocking");
  REFUSED(ncclCommSplit(comm, 0, 0, &child, &zeroed));
  const ncclCollConfig_t for_call = {0};
  int32_t *buffer = new_blank(me, 1);
  REFUSED(ncclAllReduceConfig(buffer, buffer, 1, ncclInt32, ncclSum, comm, me->stream, &for_call));
  leave(me, comm);
}

CASE(configurations_of_older_and_newer_releases_are_read_no_further_than_they_go, 1, ANYWHERE) {
  const size_t page = sysconf(_SC_PAGESIZE);
  char *fence = (char *)mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) + page;
  CHECK(mprotect(fence, page, PROT_NONE));
  const unsigned releases[][2] = {{21400, 24}, {21700, 40}, {21800, 48}, {22700, 72}, {22809, 80}, {24000, 200}};
  for (size_t index = 0; index < LENGTH(releases); index++) {
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.version = releases[index][0];
    config.size = releases[index][1];
    ncclConfig_t *fenced = memset(fence - config.size, 0x7f, config.size);
    memcpy(fenced, &config, config.size < sizeof config ? config.size : sizeof config);
    ncclComm_t comm;
    CHECK(ncclCommInitRankConfig(&comm, 1, shared_id(me), 0, fenced));
    leave(me, comm);
    fenced->blocking = 2;
    REFUSED(ncclCommInitRankConfig(&comm, 1, shared_id(me), 0, fenced));
  }
}
