/* Buffers whose contents two numbers describe. */
#include <stdlib.h>

#include "harness.h"

void *take(Rank *me, size_t bytes) {
  char *taken = me->free_memory;
  me->free_memory += (bytes / 256 + 1) * 256;
  if (me->free_memory > me->end_of_memory) fail("the case has used up its memory"), give_up();
  return taken;
}

Ramp ramp(int32_t first, int32_t step) { return (Ramp){first, step}; }

static int32_t element(Ramp values, size_t index) { return values.first + (int32_t)index * values.step; }

void write_ramp(const Rank *me, int32_t *buffer, size_t count, Ramp values) {
  int32_t *staged = calloc(count + 1, sizeof *staged);
  for (size_t index = 0; index < count; index++) staged[index] = element(values, index);
  upload(buffer, staged, count * sizeof *staged, me->stream);
  free(staged);
}

int32_t *new_ramp(Rank *me, size_t count, Ramp values) {
  int32_t *buffer = take(me, count * sizeof *buffer);
  write_ramp(me, buffer, count, values);
  return buffer;
}

int32_t *new_blank(Rank *me, size_t count) { return new_ramp(me, count, ramp(-1, 0)); }

void expect_ramp(const char *place, const Rank *me, const int32_t *buffer, size_t count, Ramp values) {
  reach(place);
  int32_t *found = calloc(count + 1, sizeof *found);
  download(found, buffer, count * sizeof *found, me->stream);
  size_t index = 0;
  while (index < count && found[index] == element(values, index)) index++;
  if (index < count) fail("%s[%zu] is %d, not %d", place, index, found[index], element(values, index));
  free(found);
}
