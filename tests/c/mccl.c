/* Every function of mccl.h. This file is built as C and as C++. */
#include <mccl.h>

#include "harness.h"

/* tests/c/run checks that the warning is there. */
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

static int make(const Call *c) {
  mcclComm_t comm = (mcclComm_t)c->comm;
  musaStream_t stream = (musaStream_t)c->stream;
  switch (c->kind) {
    case ALL_REDUCE: return mcclAllReduce(c->input, c->output, c->count, mcclInt32, mcclSum, comm, stream);
    case BROADCAST: return mcclBroadcast(c->input, c->output, c->count, mcclInt32, c->root, comm, stream);
    case BCAST: return mcclBcast(c->output, c->count, mcclInt32, c->root, comm, stream);
    case REDUCE: return mcclReduce(c->input, c->output, c->count, mcclInt32, mcclSum, c->root, comm, stream);
    case ALL_GATHER: return mcclAllGather(c->input, c->output, c->count, mcclInt32, comm, stream);
    case GATHER: return mcclGather(c->input, c->output, c->count, mcclInt32, c->root, comm, stream);
    case REDUCE_SCATTER: return mcclReduceScatter(c->input, c->output, c->count, mcclInt32, mcclSum, comm, stream);
    case SCATTER: return mcclScatter(c->input, c->output, c->count, mcclInt32, c->root, comm, stream);
    case ALL_TO_ALL: return mcclAlltoAll(c->input, c->output, c->count, mcclInt32, comm, stream);
  }
  return -1;
}

static mcclUniqueId mccl_id(const Rank *me) {
  mcclUniqueId id;
  if (me->rank == 0) CHECK(mcclGetUniqueId(&id));
  share(me, &id, sizeof id);
  return id;
}

CASE(mccl_collectives_are_exact_in_and_out_of_place, 3, ANYWHERE) {
  mcclComm_t comm;
  CHECK(mcclCommInitRank(&comm, 3, mccl_id(me), me->rank));
  check_collectives(me, comm, make, 20001, 1);
  check_collective(me, comm, make, ALL_TO_ALL, 20001, 0, true);
  CHECK(mcclCommFinalize(comm));
  meet(me);
  CHECK(mcclCommDestroy(comm));
}

CASE(mccl_splits_exchanges_and_scales_in_its_own_memory, 2, ANYWHERE) {
  musaStream_t stream = (musaStream_t)me->stream;
  void *memory, *handle;
  CHECK(mcclMemAlloc(&memory, 16 * sizeof(int32_t)));
  int32_t *sent = (int32_t *)memory, *received = sent + 8, scalar = 3;
  mcclConfig_t config = MCCL_CONFIG_INITIALIZER;
  config.blocking = 1;
  mcclComm_t parent, comm;
  CHECK(mcclCommInitRankConfig(&parent, 2, mccl_id(me), me->rank, &config));
  CHECK(mcclCommSplit(parent, 0, -me->rank, &comm, NULL));
  int ranks, rank, device;
  CHECK(mcclCommCount(comm, &ranks));
  CHECK(mcclCommUserRank(comm, &rank));
  CHECK(mcclCommCuDevice(comm, &device));
  EXPECT(ranks == 2 && rank == 1 - me->rank && device == (on_gpu ? 0 : -1));

  CHECK(mcclCommRegister(comm, memory, 16 * sizeof(int32_t), &handle));
  write_ramp(me, sent, 8, ramp(rank, 1));
  CHECK(mcclGroupStart());
  CHECK(mcclRecv(received, 8, mcclInt, 1 - rank, comm, stream));
  CHECK(mcclSend(sent, 8, mcclInt, 1 - rank, comm, stream));
  CHECK(mcclGroupEnd());
  HOLDS(me, received, 8, ramp(1 - rank, 1));

  mcclRedOp_t op;
  CHECK(mcclRedOpCreatePreMulSum(&op, &scalar, mcclInt32, mcclScalarHostImmediate, comm));
  CHECK(mcclAllReduce(sent, received, 8, mcclInt32, op, comm, stream));
  CHECK(mcclRedOpDestroy(op, comm));
  HOLDS(me, received, 8, ramp(3, 6));
  CHECK(mcclCommDeregister(comm, handle));
  meet(me);
  CHECK(mcclCommDestroy(comm));
  CHECK(mcclCommAbort(parent));
  CHECK(mcclMemFree(memory));
}

CASE(mccl_reports_its_version_and_errors, 1, ANYWHERE) {
  int version;
  CHECK(mcclGetVersion(&version));
  EQUAL(version, MCCL_VERSION_CODE);
  mcclComm_t comm;
  CHECK(mcclCommInitAll(&comm, 1, NULL));
  int32_t *buffer = new_blank(me, 1);
  GIVES(mcclInvalidArgument, mcclBroadcast(buffer, buffer, 1, mcclInt32, 77, comm, (musaStream_t)me->stream));
  CONTAINS(mcclGetLastError(comm), "77");
  CONTAINS(mcclGetErrorString(mcclInvalidArgument), "invalid argument");
  GIVES(mcclInvalidUsage, mcclGroupEnd());
  mcclResult_t state;
  CHECK(mcclCommGetAsyncError(comm, &state));
  EQUAL(state, mcclSuccess);
  CHECK(mcclCommDestroy(comm));
  GIVES(mcclInvalidArgument, mcclCommCount(comm, &version));
}

#define SAME(name) EQUAL(mccl##name, nccl##name)
#define SAME_PLACE(field) EQUAL(offsetof(mcclConfig_t, field), offsetof(ncclConfig_t, field))

CASE(mccl_has_the_values_and_layouts_of_nccl, 1, ANYWHERE) {
  SAME(Success), SAME(SystemError), SAME(InternalError), SAME(InvalidArgument), SAME(InvalidUsage), SAME(RemoteError);
  SAME(InProgress), SAME(Int8), SAME(Uint8), SAME(Int32), SAME(Uint32), SAME(Int64), SAME(Uint64), SAME(Float16);
  SAME(Float32), SAME(Float64), SAME(Bfloat16), SAME(Float8e4m3), SAME(Float8e5m2), SAME(Char), SAME(Int), SAME(Half);
  SAME(Float), SAME(Double), SAME(Sum), SAME(Prod), SAME(Max), SAME(Min), SAME(Avg), SAME(ScalarDevice);
  SAME_PLACE(magic), SAME_PLACE(version), SAME_PLACE(blocking), SAME_PLACE(netName), SAME_PLACE(commName);
  EQUAL(mcclUnhandledMusaError, ncclUnhandledCudaError);
  EQUAL(mcclFp8E4M3, ncclFloat8e4m3);
  EQUAL(mcclFp8E5M2, ncclFloat8e5m2);
  EQUAL(MCCL_SPLIT_NOCOLOR, NCCL_SPLIT_NOCOLOR);
  EQUAL(sizeof(mcclUniqueId), sizeof(ncclUniqueId));
}
