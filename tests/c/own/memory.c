/* Memory that NVIDIA's library does not take. */
#include "harness.h"

static int make_all_to_all(const Call *c) {
  return ncclAlltoAll(c->input, c->output, c->count, ncclInt32, c->comm, c->stream);
}

CASE(all_to_all_works_in_place, 3, ANYWHERE) {
  ncclComm_t comm = join(me);
  check_collective(me, comm, make_all_to_all, ALL_TO_ALL, 50001, 0, true);
  leave(me, comm);
}

CASE(pageable_memory_works_beside_a_gpu_but_not_in_a_capture, 2, NEEDS_GPU) {
  ncclComm_t comm = join(me);
  int32_t *on_device = new_ramp(me, 8, ramp(me->rank, 1)), pageable[2] = {me->rank + 1, 10};
  CHECK(ncclAllReduce(on_device, on_device, 8, ncclInt32, ncclSum, comm, me->stream));
  CHECK(ncclAllReduce(pageable, pageable, 2, ncclInt32, ncclSum, comm, me->stream));
  EXPECT(pageable[0] == 3 && pageable[1] == 20);
  HOLDS(me, on_device, 8, ramp(1, 2));
  GIVES(ncclInvalidArgument, ncclAllReduce(pageable, on_device, 2, ncclInt32, ncclSum, comm, me->stream));

  begin_capture(me->stream);
  const ncclResult_t result = ncclAllReduce(pageable, pageable, 2, ncclInt32, ncclSum, comm, me->stream);
  EXPECT(result == ncclInvalidArgument || result == ncclInvalidUsage);
  CONTAINS(ncclGetLastError(NULL), "captur");
  destroy_graph(end_capture(me->stream));
  EXPECT(pageable[0] == 3 && pageable[1] == 20);
  MEMBERS(me, comm, "01");
  leave(me, comm);
}

CASE(init_all_makes_host_ranks_where_there_is_no_gpu, 1, NEEDS_NO_GPU) {
  ncclComm_t comms[3];
  int32_t values[3] = {1, 20, 300};
  CHECK(ncclCommInitAll(comms, 3, NULL));
  CHECK(ncclGroupStart());
  for (int rank = 0; rank < 3; rank++)
    CHECK(ncclAllReduce(values + rank, values + rank, 1, ncclInt32, ncclSum, comms[rank], NULL));
  CHECK(ncclGroupEnd());
  HOLDS(me, values, 3, ramp(321, 0));
  for (int rank = 0; rank < 3; rank++) CHECK(ncclCommDestroy(comms[rank]));
}
