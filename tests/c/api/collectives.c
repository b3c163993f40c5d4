/* Every collective, against the model. */
#include "harness.h"

static int make_plain(const Call *c) {
  switch (c->kind) {
    case ALL_REDUCE: return ncclAllReduce(c->input, c->output, c->count, ncclInt32, ncclSum, c->comm, c->stream);
    case BROADCAST: return ncclBroadcast(c->input, c->output, c->count, ncclInt32, c->root, c->comm, c->stream);
    case BCAST: return ncclBcast(c->output, c->count, ncclInt32, c->root, c->comm, c->stream);
    case REDUCE: return ncclReduce(c->input, c->output, c->count, ncclInt32, ncclSum, c->root, c->comm, c->stream);
    case ALL_GATHER: return ncclAllGather(c->input, c->output, c->count, ncclInt32, c->comm, c->stream);
    case GATHER: return ncclGather(c->input, c->output, c->count, ncclInt32, c->root, c->comm, c->stream);
    case REDUCE_SCATTER:
      return ncclReduceScatter(c->input, c->output, c->count, ncclInt32, ncclSum, c->comm, c->stream);
    case SCATTER: return ncclScatter(c->input, c->output, c->count, ncclInt32, c->root, c->comm, c->stream);
    case ALL_TO_ALL: return ncclAlltoAll(c->input, c->output, c->count, ncclInt32, c->comm, c->stream);
  }
  return -1;
}

static int make_with(const Call *c, const ncclCollConfig_t *config) {
  const void *in = c->input;
  void *out = c->output;
  switch (c->kind) {
    case ALL_REDUCE: return ncclAllReduceConfig(in, out, c->count, ncclInt32, ncclSum, c->comm, c->stream, config);
    case BROADCAST:
    case BCAST: return ncclBroadcastConfig(in, out, c->count, ncclInt32, c->root, c->comm, c->stream, config);
    case REDUCE: return ncclReduceConfig(in, out, c->count, ncclInt32, ncclSum, c->root, c->comm, c->stream, config);
    case ALL_GATHER: return ncclAllGatherConfig(in, out, c->count, ncclInt32, c->comm, c->stream, config);
    case GATHER: return ncclGatherConfig(in, out, c->count, ncclInt32, c->root, c->comm, c->stream, config);
    case REDUCE_SCATTER:
      return ncclReduceScatterConfig(in, out, c->count, ncclInt32, ncclSum, c->comm, c->stream, config);
    case SCATTER: return ncclScatterConfig(in, out, c->count, ncclInt32, c->root, c->comm, c->stream, config);
    case ALL_TO_ALL: return ncclAlltoAllConfig(in, out, c->count, ncclInt32, c->comm, c->stream, config);
  }
  return -1;
}

static int make_with_null(const Call *call) { return make_with(call, NULL); }

static int make_with_hints(const Call *call) {
  ncclCollConfig_t config = NCCL_COLLCONFIG_INITIALIZER;
  config.userProfilerTag = 7;
  return make_with(call, &config);
}

CASE(collectives_are_exact_in_and_out_of_place, 3, ANYWHERE) {
  ncclComm_t comm = join(me);
  check_collectives(me, comm, make_plain, 1, 0);
  check_collectives(me, comm, make_plain, 40001, 2);
  check_collectives(me, comm, make_plain, 0, 1);
  leave(me, comm);
}

CASE(collectives_take_a_config_or_null, 2, ANYWHERE) {
  ncclComm_t comm = join(me);
  check_collectives(me, comm, make_with_null, 1000, 1);
  check_collectives(me, comm, make_with_hints, 1001, 0);
  leave(me, comm);
}

CASE(collectives_of_one_rank_copy, 1, ANYWHERE) {
  ncclComm_t comm = join(me);
  check_collectives(me, comm, make_plain, 1000, 0);
  leave(me, comm);
}

CASE(a_graph_replays_on_new_data_between_plain_calls, 2, NEEDS_GPU) {
  enum { COUNT = 1000 };
  ncclComm_t comm = join(me);
  const int peer = 1 - me->rank;
  int32_t *input = new_blank(me, COUNT), *sum = new_blank(me, COUNT), *received = new_blank(me, COUNT);
  Graph *graph = NULL;
  /* The plain round makes the connections, which NVIDIA's library does when it first needs them. */
  for (int captured = 0; captured < 2; captured++) {
    if (captured) begin_capture(me->stream);
    CHECK(ncclAllReduce(input, sum, COUNT, ncclInt32, ncclSum, comm, me->stream));
    CHECK(ncclGroupStart());
    CHECK(ncclSend(input, COUNT, ncclInt32, peer, comm, me->stream));
    CHECK(ncclRecv(received, COUNT, ncclInt32, peer, comm, me->stream));
    CHECK(ncclGroupEnd());
    if (captured) graph = end_capture(me->stream);
    drain(me->stream);
    meet(me);
  }
  for (int round = 1; round <= 3; round++) {
    write_ramp(me, input, COUNT, ramp(100 * round + me->rank, round));
    meet(me);
    launch_graph(graph, me->stream);
    meet(me);
    HOLDS(me, sum, COUNT, ramp(200 * round + 1, 2 * round));
    HOLDS(me, received, COUNT, ramp(100 * round + peer, round));
    MEMBERS(me, comm, "01");
  }
  meet(me);
  destroy_graph(graph);
  leave(me, comm);
}
