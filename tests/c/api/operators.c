/* Types and operators. Inputs are such that every result is exact in every type, whatever the order of rounding. */
#include <math.h>
#include <string.h>

#include "harness.h"

enum { COUNT = 48 };

typedef struct {
  ncclDataType_t code;
  int bits, exponent_bits;
  bool is_signed;
} Type;

static const Type TYPES[] = {
    {ncclInt8, 8, 0, true},      {ncclUint8, 8, 0, false},     {ncclInt32, 32, 0, true},
    {ncclUint32, 32, 0, false},  {ncclInt64, 64, 0, true},     {ncclUint64, 64, 0, false},
    {ncclFloat16, 16, 5, true},  {ncclFloat32, 32, 8, true},   {ncclFloat64, 64, 11, true},
    {ncclBfloat16, 16, 8, true}, {ncclFloat8e4m3, 8, 4, true}, {ncclFloat8e5m2, 8, 5, true},
};

/* Negative inputs tell signed types from unsigned ones, in which they wrap. */
static int given(int rank, int index) {
  static const int FIRST[] = {1, 2, 3, 4, -1, -2, -3, -4}, SECOND[] = {1, 2, 4};
  return rank == 0 ? FIRST[index % 8] : SECOND[index % 3];
}

static uint64_t encode(Type type, double value) {
  if (!type.exponent_bits) return (uint64_t)(int64_t)value & UINT64_MAX >> (64 - type.bits);
  if (value == 0) return 0;
  const int fraction_bits = type.bits - 1 - type.exponent_bits, bias = (1 << (type.exponent_bits - 1)) - 1;
  int exponent;
  const double fraction = 2 * frexp(fabs(value), &exponent) - 1;
  return (uint64_t)(value < 0) << (type.bits - 1) | (uint64_t)(exponent - 1 + bias) << fraction_bits |
         (uint64_t)ldexp(fraction, fraction_bits);
}

static uint64_t due(Type type, ncclRedOp_t op, int a, int b) {
  const bool a_is_less = type.is_signed ? a < b : encode(type, a) < encode(type, b);
  switch (op) {
    case ncclSum: return encode(type, a + b);
    case ncclProd: return encode(type, a * b);
    case ncclMax: return encode(type, a_is_less ? b : a);
    case ncclMin: return encode(type, a_is_less ? a : b);
    case ncclAvg: return type.is_signed ? encode(type, (a + b) / 2.0) : encode(type, a + b) / 2;
    default: return encode(type, 2 * a + b);
  }
}

static void check_fold(Rank *me, ncclComm_t comm, Type type, ncclRedOp_t op) {
  const size_t width = type.bits / 8;
  char staged[COUNT * 8];
  for (int index = 0; index < COUNT; index++) {
    const uint64_t bits = encode(type, given(me->rank, index));
    memcpy(staged + index * width, &bits, width);
  }
  void *buffer = take(me, sizeof staged);
  upload(buffer, staged, COUNT * width, me->stream);
  meet(me);
  CHECK(ncclAllReduce(buffer, buffer, COUNT, type.code, op, comm, me->stream));
  download(staged, buffer, COUNT * width, me->stream);
  for (int index = 0; index < COUNT; index++) {
    const int a = given(0, index), b = given(1, index);
    unsigned long long found = 0, expected = due(type, op, a, b);
    memcpy(&found, staged + index * width, width);
    if (found == expected) continue;
    fail("type %d, operator %d: %d and %d give 0x%llx, not 0x%llx", type.code, op, a, b, found, expected);
    break;
  }
}

CASE(every_type_folds_exactly_with_every_operator, 2, ANYWHERE) {
  ncclComm_t comm = join(me);
  for (const Type *type = TYPES; type < TYPES + LENGTH(TYPES); type++) {
    if (type->bits == 8 && type->exponent_bits && !has_fp8()) {
      skip_part("this GPU has no 8-bit floats");
      continue;
    }
    for (ncclRedOp_t op = ncclSum; op <= ncclAvg; op++) check_fold(me, comm, *type, op);

    /* With two bits of fraction, 2a + b is not always exact. */
    if (type->code == ncclFloat8e5m2) continue;
    uint64_t scalar = encode(*type, 2 - me->rank);
    ncclRedOp_t scaled;
    CHECK(ncclRedOpCreatePreMulSum(&scaled, &scalar, type->code, ncclScalarHostImmediate, comm));
    check_fold(me, comm, *type, scaled);
    CHECK(ncclRedOpDestroy(scaled, comm));
  }
  leave(me, comm);
}

CASE(a_premultiplied_sum_reads_a_host_scalar_once_and_a_device_scalar_each_time, 2, ANYWHERE) {
  ncclComm_t comm = join(me);
  int32_t *input = new_ramp(me, COUNT, ramp(1 + me->rank, 1)), *output = new_blank(me, COUNT);
  ncclRedOp_t op;

  int32_t scalar = me->rank ? 10 : 3;
  CHECK(ncclRedOpCreatePreMulSum(&op, &scalar, ncclInt32, ncclScalarHostImmediate, comm));
  EXPECT(op >= ncclNumOps);
  scalar = 0;
  CHECK(ncclReduceScatter(input, output, COUNT / 2, ncclInt32, op, comm, me->stream));
  HOLDS(me, output, COUNT / 2, ramp(23 + 13 * me->rank * COUNT / 2, 13));
  CHECK(ncclGroupStart());
  CHECK(ncclReduce(input, output, COUNT, ncclInt32, op, 1, comm, me->stream));
  CHECK(ncclRedOpDestroy(op, comm));
  CHECK(ncclGroupEnd());
  if (me->rank == 1) HOLDS(me, output, COUNT, ramp(23, 13));

  int32_t *resident = new_blank(me, 1);
  CHECK(ncclRedOpCreatePreMulSum(&op, resident, ncclInt32, ncclScalarDevice, comm));
  for (int round = 1; round <= 2; round++) {
    write_ramp(me, resident, 1, ramp(round * (me->rank ? 10 : 3), 0));
    meet(me);
    CHECK(ncclAllReduce(input, output, COUNT, ncclInt32, op, comm, me->stream));
    HOLDS(me, output, COUNT, ramp(23 * round, 13 * round));
  }
  CHECK(ncclRedOpDestroy(op, comm));
  leave(me, comm);
}

CASE(a_premultiplied_sum_scales_a_single_rank, 1, ANYWHERE) {
  ncclComm_t comm = join(me);
  int32_t scalar = 5, *buffer = new_ramp(me, COUNT, ramp(1, 2));
  ncclRedOp_t op;
  CHECK(ncclRedOpCreatePreMulSum(&op, &scalar, ncclInt32, ncclScalarHostImmediate, comm));
  CHECK(ncclAllReduce(buffer, buffer, COUNT, ncclInt32, op, comm, me->stream));
  HOLDS(me, buffer, COUNT, ramp(5, 10));
  CHECK(ncclRedOpDestroy(op, comm));
  leave(me, comm);
}

CASE(a_graph_reads_a_device_scalar_at_each_replay, 2, NEEDS_GPU) {
  ncclComm_t comm = join(me);
  int32_t *input = new_ramp(me, COUNT, ramp(1 + me->rank, 1)), *output = new_blank(me, COUNT);
  int32_t *scalar = new_blank(me, 1);
  ncclRedOp_t op;
  CHECK(ncclRedOpCreatePreMulSum(&op, scalar, ncclInt32, ncclScalarDevice, comm));
  CHECK(ncclAllReduce(input, output, COUNT, ncclInt32, op, comm, me->stream));
  HOLDS(me, output, COUNT, ramp(-3, -2));
  meet(me);

  begin_capture(me->stream);
  CHECK(ncclAllReduce(input, output, COUNT, ncclInt32, op, comm, me->stream));
  Graph *graph = end_capture(me->stream);
  CHECK(ncclRedOpDestroy(op, comm));
  for (int round = 1; round <= 3; round++) {
    write_ramp(me, scalar, 1, ramp(round * (me->rank ? 10 : 3), 0));
    meet(me);
    launch_graph(graph, me->stream);
    meet(me);
    HOLDS(me, output, COUNT, ramp(23 * round, 13 * round));
  }
  meet(me);
  destroy_graph(graph);
  leave(me, comm);
}
