/* Queries, and the error codes on which both libraries agree. */
#include <string.h>

#include "harness.h"

CASE(calls_that_need_no_communicator_answer, 1, ANYWHERE) {
  int version = 0;
  CHECK(ncclGetVersion(&version));
  EQUAL(version, NCCL_VERSION_CODE);
  CHECK(pncclGetVersion(&version));
  EQUAL(version, NCCL_VERSION(2, 32, 3));
  GIVES(ncclInvalidArgument, ncclGetVersion(NULL));

  EXPECT(ncclGetLastError(NULL) != NULL);
  EXPECT(strlen(ncclGetErrorString((ncclResult_t)1000)) > 0);
  for (ncclResult_t code = ncclSuccess; code < ncclNumResults; code++)
    for (ncclResult_t other = ncclSuccess; other < code; other++)
      EXPECT(strcmp(ncclGetErrorString(code), ncclGetErrorString(other)) != 0);

  GIVES(ncclInvalidUsage, ncclGroupEnd());
  GIVES(ncclSuccess, ncclCommFinalize(NULL));
  GIVES(ncclSuccess, ncclCommRevoke(NULL, NCCL_REVOKE_DEFAULT));
  GIVES(ncclSuccess, ncclCommAbort(NULL));
  GIVES(ncclSuccess, ncclCommDestroy(NULL));
  GIVES(ncclInvalidArgument, ncclCommCount(NULL, &version));

  const ncclUniqueId id = shared_id(me), other = shared_id(me);
  EXPECT(memcmp(&id, &other, sizeof id) != 0);
  ncclComm_t comm;
  GIVES(ncclInvalidArgument, ncclCommInitRank(&comm, 2, id, 2));
  GIVES(ncclInvalidArgument, ncclCommInitRank(&comm, 2, id, -1));
  GIVES(ncclInvalidArgument, ncclCommInitRank(&comm, 0, id, 0));
  GIVES(ncclInvalidArgument, ncclCommInitAll(&comm, -1, NULL));
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.magic = 0;
  GIVES(ncclInvalidArgument, ncclCommInitRankConfig(&comm, 1, id, 0, &config));
}

CASE(refused_arguments_leave_the_communicator_working, 2, ANYWHERE) {
  ncclComm_t comm = join(me);
  cudaStream_t stream = me->stream;
  int32_t *buffer = new_ramp(me, 8, ramp(1, 1));
  int device = 99;
  CHECK(ncclCommCuDevice(comm, &device));
  EQUAL(device, on_gpu ? 0 : -1);
  GIVES(ncclInvalidArgument, ncclCommCount(comm, NULL));

  GIVES(ncclInvalidArgument, ncclBroadcast(buffer, buffer, 8, ncclInt32, 77, comm, stream));
  CONTAINS(ncclGetLastError(NULL), "77");
  /* Ranks that are threads may share the last error. */
  meet(me);
  GIVES(ncclInvalidArgument, ncclBroadcast(buffer, buffer, 0, ncclInt32, -1, comm, stream));
  GIVES(ncclInvalidArgument, ncclSend(buffer, 8, ncclInt32, 2, comm, stream));
  GIVES(ncclInvalidArgument, ncclAllReduce(buffer, buffer, 8, ncclNumTypes, ncclSum, comm, stream));
  GIVES(ncclInvalidArgument, ncclAllReduce(buffer, buffer, 8, ncclInt32, (ncclRedOp_t)1000, comm, stream));
  GIVES(ncclInvalidArgument, ncclAllReduce(buffer, buffer, 8, ncclInt32, ncclSum, NULL, stream));

  float scalar = 2;
  ncclRedOp_t op;
  CHECK(ncclRedOpCreatePreMulSum(&op, &scalar, ncclFloat32, ncclScalarHostImmediate, comm));
  GIVES(ncclInvalidArgument, ncclAllReduce(buffer, buffer, 8, ncclInt32, op, comm, stream));
  CHECK(ncclRedOpDestroy(op, comm));
  GIVES(ncclInvalidArgument, ncclAllReduce(buffer, buffer, 8, ncclFloat32, op, comm, stream));
  GIVES(ncclInvalidArgument, ncclRedOpDestroy(ncclSum, comm));

  /* One refused call drops its whole group. */
  CHECK(ncclGroupStart());
  CHECK(ncclAllReduce(buffer, buffer, 8, ncclInt32, ncclSum, comm, stream));
  GIVES(ncclInvalidArgument, ncclBroadcast(buffer, buffer, 8, ncclInt32, 2, comm, stream));
  GIVES(ncclInvalidArgument, ncclGroupEnd());
  HOLDS(me, buffer, 8, ramp(1, 1));

  ncclComm_t child;
  int own[] = {me->rank};
  GIVES(ncclInvalidArgument, ncclCommShrink(comm, own, 1, &child, NULL, NCCL_SHRINK_DEFAULT));

  ncclResult_t state = ncclInternalError;
  CHECK(ncclCommGetAsyncError(comm, &state));
  EQUAL(state, ncclSuccess);
  MEMBERS(me, comm, "01");
  leave(me, comm);
}

CASE(a_send_to_oneself_without_its_receive_is_misuse, 1, ANYWHERE) {
  ncclComm_t comm;
  CHECK(ncclCommInitAll(&comm, 1, NULL));
  MEMBERS(me, comm, "0");
  int32_t *buffer = new_blank(me, 8);
  CHECK(ncclGroupStart());
  CHECK(ncclSend(buffer, 8, ncclInt32, 0, comm, me->stream));
  GIVES(ncclInvalidUsage, ncclGroupEnd());
  GIVES(ncclSuccess, ncclCommAbort(comm));
}
