/* What each collective must leave in memory. Input and output lie in one region, all of which is compared, so that a
 * changed input or a write beside a buffer shows too. */
#include <stdlib.h>
#include <string.h>

#include "harness.h"

/* Odd, so that buffers are aligned to their elements and no more. */
enum { MARGIN = 65 };

static const struct {
  const char *name;
  bool long_input, long_output, only_root_gives, only_root_gets;
} SHAPES[] = {
    [ALL_REDUCE] = {.name = "AllReduce"},
    [BROADCAST] = {.name = "Broadcast", .only_root_gives = true},
    [BCAST] = {.name = "Bcast", .only_root_gives = true},
    [REDUCE] = {.name = "Reduce", .only_root_gets = true},
    [ALL_GATHER] = {.name = "AllGather", .long_output = true},
    [GATHER] = {.name = "Gather", .long_output = true, .only_root_gets = true},
    [REDUCE_SCATTER] = {.name = "ReduceScatter", .long_input = true},
    [SCATTER] = {.name = "Scatter", .long_input = true, .only_root_gives = true},
    [ALL_TO_ALL] = {.name = "AlltoAll", .long_input = true, .long_output = true},
};

static int32_t given(int rank, size_t index) { return (int32_t)index * (rank + 2) + 1000003 * (rank + 1); }

static int32_t sum(int ranks, size_t index) { return ranks ? sum(ranks - 1, index) + given(ranks - 1, index) : 0; }

static int32_t due(const Rank *me, Kind kind, size_t count, int root, size_t index) {
  const size_t own_share = me->rank * count;
  switch (kind) {
    case ALL_REDUCE:
    case REDUCE: return sum(me->ranks, index);
    case BROADCAST:
    case BCAST: return given(root, index);
    case ALL_GATHER:
    case GATHER: return given((int)(index / count), index % count);
    case REDUCE_SCATTER: return sum(me->ranks, own_share + index);
    case SCATTER: return given(root, own_share + index);
    case ALL_TO_ALL: return given((int)(index / count), own_share + index % count);
  }
  abort();
}

void check_collective(Rank *me, void *comm, Maker *make, Kind kind, size_t count, int root, bool in_place) {
  const size_t whole = me->ranks * count, own_share = me->rank * count, length = 2 * whole + 3 * MARGIN;
  const size_t inputs = SHAPES[kind].long_input ? whole : count, outputs = SHAPES[kind].long_output ? whole : count;
  const bool gives = !SHAPES[kind].only_root_gives || me->rank == root;
  const bool gets = !SHAPES[kind].only_root_gets || me->rank == root;
  size_t input = MARGIN, output = whole + 2 * MARGIN;
  if (in_place) {
    input = MARGIN + (inputs < outputs ? own_share : 0);
    output = MARGIN + (outputs < inputs ? own_share : 0);
  }

  const size_t bytes = length * sizeof(int32_t);
  char *const mark = me->free_memory;
  int32_t *region = take(me, bytes), *model = malloc(bytes), *found = malloc(bytes);
  memset(model, 0x5a, bytes);
  for (size_t index = 0; gives && index < inputs; index++) model[input + index] = given(me->rank, index);
  upload(region, model, bytes, me->stream);
  for (size_t index = 0; gets && index < outputs; index++) model[output + index] = due(me, kind, count, root, index);

  /* Out of place, a buffer that this rank has no use for is null. */
  const Call call = {kind, gives || in_place ? region + input : NULL, gets || in_place ? region + output : NULL,
                     count, root, comm, me->stream};
  meet(me);
  reach(SHAPES[kind].name);
  check_result(SHAPES[kind].name, make(&call));
  download(found, region, bytes, me->stream);

  size_t index = 0;
  while (index < length && found[index] == model[index]) index++;
  if (index < length)
    fail("%s of %zu %s, root %d: output[%td] is %d, not %d", SHAPES[kind].name, count,
         in_place ? "in place" : "out of place", root, (ptrdiff_t)(index - output), found[index], model[index]);
  free(model);
  free(found);
  me->free_memory = mark;
}

void check_collectives(Rank *me, void *comm, Maker *make, size_t count, int root) {
  for (Kind kind = ALL_REDUCE; kind <= ALL_TO_ALL; kind++) {
    if (kind != BCAST) check_collective(me, comm, make, kind, count, root, false);
    if (kind != ALL_TO_ALL) check_collective(me, comm, make, kind, count, root, true);
  }
}
