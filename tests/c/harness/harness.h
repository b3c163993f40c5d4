/* What a case is made of. Its body runs once for each rank, in processes or threads that belong to that case alone. */
#ifndef HARNESS_H
#define HARNESS_H

#include <nccl.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define LENGTH(array) (sizeof(array) / sizeof *(array))
enum { MAX_RANKS = 4 };

typedef struct {
  int rank, ranks;
  cudaStream_t stream;
  char *free_memory, *end_of_memory;
} Rank;

/* ---- Cases (runner.c) ---- */

enum { ANYWHERE = 0, NEEDS_GPU = 1, NEEDS_NO_GPU = 2, NEEDS_PROCESSES = 4 };

typedef struct {
  const char *name;
  int ranks, needs;
  void (*body)(Rank *);
} Case;

void add_case(Case added);

#define CASE(name, ranks, needs)                              \
  static void name(Rank *);                                   \
  __attribute__((constructor)) static void add_##name(void) { \
    const Case added = {#name, ranks, needs, name};           \
    add_case(added);                                          \
  }                                                           \
  static void name(__attribute__((unused)) Rank *me)

/* ---- Verdicts and events (board.c) ---- */

#define QUOTE(text) #text
#define QUOTE_VALUE(macro) QUOTE(macro)
#define AT(code) __FILE__ ":" QUOTE_VALUE(__LINE__) ": " code

/* The case cannot go on unless the call succeeds. */
#define CHECK(call) (reach(AT(#call)), check_result(AT(#call), (int)(call)))
/* These fail the case but let it go on, so that one run shows all that is wrong. */
#define GIVES(code, call) (reach(AT(#call)), expect_result(AT(#call), (int)(call), (int)(code)))
#define EQUAL(value, expected) expect_equal(AT(#value), (long long)(value), (long long)(expected))
#define EXPECT(condition) expect_equal(AT(#condition), !!(condition), 1)
#define CONTAINS(text, part) expect_part(AT(#text), text, part)

/* Notes where this rank is, for the report of a case that hangs. */
void reach(const char *place);
void check_result(const char *place, int result);
void expect_result(const char *place, int result, int expected);
void expect_equal(const char *place, long long value, long long expected);
void expect_part(const char *place, const char *text, const char *part);
__attribute__((format(printf, 1, 2))) void fail(const char *format, ...);
/* Fails the case, and ends it. */
__attribute__((noreturn)) void give_up(void);
/* Says that a part of the case is left out. */
void skip_part(const char *reason);
/* Kills this rank's process, which does not fail the case. */
void die(void);

/* A barrier of all the case's ranks that does not go through the library. */
void meet(const Rank *me);
/* All ranks call, and get the bytes of rank 0. */
void share(const Rank *me, void *bytes, size_t length);
/* Events are numbered from 0 to 31, and happen once. */
void announce(int event);
void await(int event);
/* Waits until some rank has written this to stderr. */
void await_log(const char *text);
/* For each round of a loop that polls. */
void relax(void);

/* ---- Memory and streams (host.c or cuda.c) ---- */

extern const bool on_gpu;
bool has_fp8(void);
void *allocate(size_t bytes);
cudaStream_t new_stream(void);
void drain(cudaStream_t stream);
/* Both first drain the stream, and return when the copy is done. */
void upload(void *buffer, const void *source, size_t bytes, cudaStream_t stream);
void download(void *sink, const void *buffer, size_t bytes, cudaStream_t stream);

/* Only on a GPU. */
typedef struct Graph Graph;
void begin_capture(cudaStream_t stream);
Graph *end_capture(cudaStream_t stream);
void launch_graph(Graph *graph, cudaStream_t stream);
void destroy_graph(Graph *graph);

/* ---- Buffers of known contents (buffers.c) ---- */

/* Part of memory that was allocated before the case began. Allocating later could wait for a kernel of a rank in the
 * same process, which in turn waits for this rank. */
void *take(Rank *me, size_t bytes);

/* The numbers first, first + step, ... */
typedef struct {
  int32_t first, step;
} Ramp;

Ramp ramp(int32_t first, int32_t step);
void write_ramp(const Rank *me, int32_t *buffer, size_t count, Ramp values);
int32_t *new_ramp(Rank *me, size_t count, Ramp values);
/* A buffer of -1s. */
int32_t *new_blank(Rank *me, size_t count);
#define HOLDS(me, buffer, count, values) expect_ramp(AT(#buffer), me, buffer, count, values)
void expect_ramp(const char *place, const Rank *me, const int32_t *buffer, size_t count, Ramp values);

/* ---- Communicators (communicators.c) ---- */

/* All ranks call, and get one new ID. */
ncclUniqueId shared_id(const Rank *me);
/* A communicator of all ranks. */
ncclComm_t join(const Rank *me);
/* All ranks call, and destroy their communicator once none is using it. Those without one pass null. */
void leave(const Rank *me, ncclComm_t comm);
/* What a call on a non-blocking communicator comes to. */
ncclResult_t settle(ncclComm_t comm, ncclResult_t result);
/* Proves with an all-gather that `comm` works, and is made of these ranks of the case in this order. */
#define MEMBERS(me, comm, digits) (reach(AT("MEMBERS")), expect_members(AT("MEMBERS"), me, comm, digits))
void expect_members(const char *place, Rank *me, ncclComm_t comm, const char *digits);

/* ---- A model of the collectives (model.c) ---- */

typedef enum { ALL_REDUCE, BROADCAST, BCAST, REDUCE, ALL_GATHER, GATHER, REDUCE_SCATTER, SCATTER, ALL_TO_ALL } Kind;

/* One rank's arguments for a collective on int32, which sums if it folds. */
typedef struct {
  Kind kind;
  const void *input;
  void *output;
  size_t count;
  int root;
  void *comm;
  cudaStream_t stream;
} Call;

/* Makes the call through the names under test, and returns its result. */
typedef int Maker(const Call *call);

void check_collective(Rank *me, void *comm, Maker *make, Kind kind, size_t count, int root, bool in_place);
/* Every kind, out of place and in each in-place form that NCCL has. */
void check_collectives(Rank *me, void *comm, Maker *make, size_t count, int root);

#ifdef __cplusplus
}
#endif

#endif
