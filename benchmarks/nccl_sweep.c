/* Times and checks NCCL or oxccl by the method in sweep.h. Ranks take the visible GPUs in turn.
 * Usage: nccl_sweep LIBNCCL threads|processes RANKS MODE:CALL:TYPE:BYTES:CALLS...
 *
 * MODE is `plain` for launches, `graph` for the replay of a captured batch, or `kernel` for launches with
 * a small kernel before each. Give plain cases first: a graph slows NCCL's later launches. For one rank,
 * `copy` makes the driver's copy in place of the call. A last line has the time that the communicator took
 * to start, and the memory that rank 0's GPU has lost since.
 *
 * CUDA and NCCL are loaded at run time, so this builds without their headers. Nothing is ever freed:
 * freeing waits for kernels that poll, and holds up the ones that they poll for. */
#include <dlfcn.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "sweep.h"

enum { NCCL_FLOAT32 = 7, NCCL_BFLOAT16 = 9, NCCL_SUM = 0 };
enum { STREAM_NON_BLOCKING = 1, CAPTURE_THREAD_LOCAL = 1, KERNEL_WORDS = 256 };

typedef void *Handle;
typedef uint64_t Address;
typedef struct {
  char bytes[128];
} UniqueId;

#define CUDA_FUNCTIONS(F)                                              \
  F(cuInit, unsigned)                                                  \
  F(cuDeviceGetCount, int *)                                           \
  F(cuDeviceGet, int *, int)                                           \
  F(cuDevicePrimaryCtxRetain, Handle *, int)                           \
  F(cuCtxSetCurrent, Handle)                                           \
  F(cuMemAlloc_v2, Address *, size_t)                                  \
  F(cuMemGetInfo_v2, size_t *, size_t *)                               \
  F(cuMemcpyDtoDAsync_v2, Address, Address, size_t, Handle)            \
  F(cuMemsetD32Async, Address, unsigned, size_t, Handle)               \
  F(cuMemcpyHtoDAsync_v2, Address, const void *, size_t, Handle)       \
  F(cuMemcpyDtoHAsync_v2, void *, Address, size_t, Handle)             \
  F(cuStreamCreate, Handle *, unsigned)                                \
  F(cuStreamSynchronize, Handle)                                       \
  F(cuStreamBeginCapture_v2, Handle, int)                              \
  F(cuStreamEndCapture, Handle, Handle *)                              \
  F(cuGraphInstantiateWithFlags, Handle *, Handle, unsigned long long) \
  F(cuGraphUpload, Handle, Handle)                                     \
  F(cuGraphLaunch, Handle, Handle)
#define NCCL_FUNCTIONS(F)                                                  \
  F(ncclGetUniqueId, UniqueId *)                                           \
  F(ncclCommInitRank, Handle *, int, UniqueId, int)                        \
  F(ncclGroupStart, void)                                                  \
  F(ncclGroupEnd, void)                                                    \
  F(ncclAllReduce, Address, Address, size_t, int, int, Handle, Handle)     \
  F(ncclReduceScatter, Address, Address, size_t, int, int, Handle, Handle) \
  F(ncclBroadcast, Address, Address, size_t, int, int, Handle, Handle)     \
  F(ncclAllGather, Address, Address, size_t, int, Handle, Handle)          \
  F(ncclAlltoAll, Address, Address, size_t, int, Handle, Handle)           \
  F(ncclSend, Address, size_t, int, int, Handle, Handle)                   \
  F(ncclRecv, Address, size_t, int, int, Handle, Handle)

#define DECLARE(name, ...) static int (*name)(__VA_ARGS__);
CUDA_FUNCTIONS(DECLARE)
NCCL_FUNCTIONS(DECLARE)

#define FAIL(...) (fprintf(stderr, "nccl_sweep: " __VA_ARGS__), fputc('\n', stderr), _exit(1))
#define CHECK(call)                                                    \
  do {                                                                 \
    const int code = call;                                             \
    if (code) FAIL("%s returned %d", #call, code);                     \
  } while (0)

/* What all ranks see, as threads or as processes. */
static struct {
  atomic_uint arrivals;
  UniqueId id;
  double seconds[MAX_RANKS][BATCHES];
} *board;

static int ranks, case_count;
static const Case *cases;
static size_t capacity;

typedef struct {
  int number;
  Handle comm, stream;
  Address input, output, kernel_memory;
  void *staging;
  double start_seconds;
  size_t free_at_start;
} Rank;

static void load(const char *libnccl) {
  void *library;
#define LOAD(name, ...)                                                \
  if (!(name = dlsym(library, #name))) FAIL("%s", dlerror());
  if (!(library = dlopen("libcuda.so.1", RTLD_NOW))) FAIL("%s", dlerror());
  CUDA_FUNCTIONS(LOAD)
  if (!(library = dlopen(libnccl, RTLD_NOW))) FAIL("%s", dlerror());
  NCCL_FUNCTIONS(LOAD)
}

/* It never sleeps, so that the ranks leave it together. */
static void barrier(void) {
  const unsigned full = (atomic_fetch_add(&board->arrivals, 1) / ranks + 1) * ranks;
  while (atomic_load(&board->arrivals) < full) sched_yield();
}

static size_t free_on_gpu(void) {
  size_t free, total;
  CHECK(cuMemGetInfo_v2(&free, &total));
  return free;
}

static Rank join(int number) {
  Rank rank = {.number = number, .staging = malloc(capacity)};
  if (!rank.staging) FAIL("cannot allocate %zu bytes", capacity);
  int devices, device;
  Handle context;
  CHECK(cuInit(0));
  CHECK(cuDeviceGetCount(&devices));
  CHECK(cuDeviceGet(&device, number % devices));
  CHECK(cuDevicePrimaryCtxRetain(&context, device));
  CHECK(cuCtxSetCurrent(context));
  CHECK(cuStreamCreate(&rank.stream, STREAM_NON_BLOCKING));
  CHECK(cuMemAlloc_v2(&rank.input, 2 * capacity));
  rank.output = rank.input + capacity;
  CHECK(cuMemAlloc_v2(&rank.kernel_memory, 4 * KERNEL_WORDS));
  /* This loads the kernel while none polls. */
  CHECK(cuMemsetD32Async(rank.kernel_memory, 1, KERNEL_WORDS, rank.stream));
  CHECK(cuStreamSynchronize(rank.stream));
  if (number == 0) CHECK(ncclGetUniqueId(&board->id));
  barrier();
  rank.free_at_start = free_on_gpu();
  barrier();
  const double start = now();
  CHECK(ncclCommInitRank(&rank.comm, ranks, board->id, number));
  barrier();
  rank.start_seconds = now() - start;
  return rank;
}

static int call(const Rank *rank, const Case *c) {
  const Address input = rank->input, output = rank->output;
  const Handle comm = rank->comm, stream = rank->stream;
  const int type = c->is_bf16 ? NCCL_BFLOAT16 : NCCL_FLOAT32;
  switch (c->call) {
  case ALL_REDUCE: return ncclAllReduce(input, output, c->whole, type, NCCL_SUM, comm, stream);
  case ALL_GATHER: return ncclAllGather(input, output, c->share, type, comm, stream);
  case REDUCE_SCATTER: return ncclReduceScatter(input, output, c->share, type, NCCL_SUM, comm, stream);
  case BROADCAST: return ncclBroadcast(input, output, c->whole, type, 0, comm, stream);
  case ALL_TO_ALL: return ncclAlltoAll(input, output, c->share, type, comm, stream);
  default:
    CHECK(ncclGroupStart());
    CHECK(ncclSend(input, c->whole, type, (rank->number + 1) % ranks, comm, stream));
    CHECK(ncclRecv(output, c->whole, type, (rank->number + ranks - 1) % ranks, comm, stream));
    return ncclGroupEnd();
  }
}

static void queue(const Rank *rank, const Case *c, int calls) {
  const bool kernel_between = !strcmp(c->mode, "kernel"), copies = !strcmp(c->mode, "copy");
  for (int i = 0; i < calls; i++) {
    if (kernel_between) CHECK(cuMemsetD32Async(rank->kernel_memory, 1, KERNEL_WORDS, rank->stream));
    CHECK(copies ? cuMemcpyDtoDAsync_v2(rank->output, rank->input, c->bytes, rank->stream) : call(rank, c));
  }
}

/* Leaves this rank's seconds on the board, and returns once all ranks have. */
static void run(const Rank *rank, const Case *c, int calls, int batches) {
  Handle graph, instance = NULL;
  if (!strcmp(c->mode, "graph")) {
    barrier();
    CHECK(cuStreamBeginCapture_v2(rank->stream, CAPTURE_THREAD_LOCAL));
    queue(rank, c, calls);
    CHECK(cuStreamEndCapture(rank->stream, &graph));
    CHECK(cuGraphInstantiateWithFlags(&instance, graph, 0));
    CHECK(cuGraphUpload(instance, rank->stream));
    CHECK(cuStreamSynchronize(rank->stream));
  }
  for (int i = 0; i < batches; i++) {
    barrier();
    barrier();
    const double start = now();
    if (instance) CHECK(cuGraphLaunch(instance, rank->stream));
    else queue(rank, c, calls);
    CHECK(cuStreamSynchronize(rank->stream));
    board->seconds[rank->number][i] = now() - start;
  }
  barrier();
}

static void write_staging(const Rank *rank, Address to, size_t bytes) {
  CHECK(cuMemcpyHtoDAsync_v2(to, rank->staging, bytes, rank->stream));
  CHECK(cuStreamSynchronize(rank->stream));
}

static void check(const Rank *rank, const Case *c, int seed) {
  memset(rank->staging, POISON, c->bytes);
  write_staging(rank, rank->output, c->bytes);
  fill_input(c, rank->staging, seed, rank->number);
  write_staging(rank, rank->input, c->bytes);
  run(rank, c, 1, 1);
  CHECK(cuMemcpyDtoHAsync_v2(rank->staging, rank->output, c->bytes, rank->stream));
  CHECK(cuStreamSynchronize(rank->stream));
  if (!is_right(c, rank->staging, seed, rank->number, ranks)) FAIL("rank %d is wrong at %zu bytes", rank->number, c->bytes);
}

static void *sweep(void *number) {
  const Rank rank = join((intptr_t)number);
  for (int at = 0; at < case_count; at++) {
    const Case *c = &cases[at];
    check(&rank, c, at);
    run(&rank, c, c->calls, 1);
    run(&rank, c, c->calls, BATCHES);
    if (rank.number > 0) continue;
    double slowest[BATCHES] = {0};
    for (int other = 0; other < ranks; other++)
      for (int i = 0; i < BATCHES; i++)
        if (board->seconds[other][i] > slowest[i]) slowest[i] = board->seconds[other][i];
    report(c, slowest);
  }
  if (rank.number == 0) {
    printf("{\"start_ms\":%.2f,\"gpu_bytes\":%zd}\n", rank.start_seconds * 1e3, rank.free_at_start - free_on_gpu());
    fflush(stdout);
  }
  barrier();
  return NULL;
}

static void with_threads(void) {
  pthread_t threads[MAX_RANKS];
  for (intptr_t number = 0; number < ranks; number++)
    CHECK(pthread_create(&threads[number], NULL, sweep, (void *)number));
  for (int number = 0; number < ranks; number++) CHECK(pthread_join(threads[number], NULL));
}

static void with_processes(void) {
  for (intptr_t number = 0; number < ranks; number++) {
    const pid_t child = fork();
    if (child < 0) FAIL("cannot start rank %d", (int)number);
    if (child > 0) continue;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    sweep((void *)number);
    _exit(0);
  }
  for (int status; wait(&status) > 0;)
    if (WIFSIGNALED(status)) FAIL("a rank was killed by signal %d", WTERMSIG(status));
    else if (status) _exit(1);
}

int main(int argc, char **argv) {
  case_count = argc - 4;
  if (case_count > 0) ranks = atoi(argv[3]), cases = parse_cases(case_count, argv + 4, ranks, &capacity);
  if (!cases) FAIL("usage: nccl_sweep LIBNCCL threads|processes RANKS MODE:CALL:TYPE:BYTES:CALLS...");
  load(argv[1]);
  board = mmap(NULL, sizeof *board, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (board == MAP_FAILED) FAIL("cannot map shared memory");
  if (!strcmp(argv[2], "threads")) with_threads();
  else with_processes();
  /* NCCL's threads are still running, so exit handlers must not. */
  _exit(0);
}
