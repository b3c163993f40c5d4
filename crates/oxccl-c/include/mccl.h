/* The interface of MCCL, Moore Threads' counterpart of NCCL, as oxccl implements it: on host and CUDA memory, with no
 * MUSA device behind it. Each function is its namesake in nccl.h, with the same values and layouts.
 *
 * MUSA's header is included if it can be found, unless OXCCL_NO_MUSA_HEADERS is defined. */

#ifndef MCCL_H_
#define MCCL_H_

#include <limits.h>
#include <stddef.h>

#if defined(__has_include) && !defined(OXCCL_NO_MUSA_HEADERS)
#if __has_include(<musa_runtime.h>)
#include <musa_runtime.h>
#define OXCCL_HAS_MUSA_STREAM
#endif
#endif

/* The library takes it for a CUDA stream, so without MUSA's header it is one, and needs no cast. */
#ifndef OXCCL_HAS_MUSA_STREAM
typedef struct CUstream_st *musaStream_t;
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Versions and results ---- */

#define MCCL_MAJOR 2
#define MCCL_MINOR 32
#define MCCL_PATCH 3
#define MCCL_SUFFIX ""
#define MCCL_VERSION_CODE 23203
/* Releases up to 2.8 left one digit for the minor number. */
#define MCCL_VERSION(major, minor, patch) \
  ((major) * ((major) <= 2 && (minor) <= 8 ? 1000 : 10000) + (minor) * 100 + (patch))

typedef enum {
  mcclSuccess = 0,
  mcclUnhandledMusaError = 1, /* The GPU's driver refused something. */
  mcclSystemError = 2,        /* The operating system did. */
  mcclInternalError = 3,      /* A bug in the library. */
  mcclInvalidArgument = 4,    /* The call was refused, and changed nothing. */
  mcclInvalidUsage = 5,       /* Misuse, ranks that disagree, or an abort. */
  mcclRemoteError = 6,        /* A rank is lost or silent, start-up failed, or time ran out. */
  mcclInProgress = 7,         /* A non-blocking communicator is at work: poll mcclCommGetAsyncError. */
  mcclNumResults = 8
} mcclResult_t;

typedef struct mcclComm *mcclComm_t;
#define MCCL_COMM_NULL NULL

/* Gives MCCL_VERSION_CODE. */
mcclResult_t mcclGetVersion(int *version);
/* A few fixed words for any code. */
const char *mcclGetErrorString(mcclResult_t result);
/* The latest error in full: what happened, and to which ranks. It is never null, and `comm` may be. */
const char *mcclGetLastError(mcclComm_t comm);
/* Gives the communicator's failure, mcclInProgress or mcclSuccess. It works from any thread, and never blocks. */
mcclResult_t mcclCommGetAsyncError(mcclComm_t comm, mcclResult_t *state);

/* ---- Communicators ---- */

#define MCCL_CONFIG_UNDEF_INT INT_MIN
#define MCCL_CONFIG_UNDEF_PTR NULL

/* The first fields of ncclConfig_t. Start from the initializer, which fills in the first three. */
typedef struct mcclConfig {
  size_t size;
  unsigned int magic, version;
  int blocking; /* With 0, calls may return mcclInProgress in place of waiting. */
  /* The rest are hints. */
  int cgaClusterSize, minCTAs, maxCTAs;
  const char *netName;
  int splitShare, trafficClass;
  const char *commName;
} mcclConfig_t;

#define MCCL_CONFIG_INITIALIZER                                                                                      \
  {                                                                                                                  \
    sizeof(mcclConfig_t), 0xcafebeef, MCCL_VERSION_CODE, INT_MIN, INT_MIN, INT_MIN, INT_MIN, NULL, INT_MIN, INT_MIN, \
    NULL                                                                                                             \
  }

#define MCCL_UNIQUE_ID_BYTES 128
typedef struct {
  char internal[MCCL_UNIQUE_ID_BYTES];
} mcclUniqueId;

/* One process makes the ID and hands it to all ranks. It is a secret: whoever holds it can join. */
mcclResult_t mcclGetUniqueId(mcclUniqueId *id);
/* A rank takes the current CUDA device, or none if there is no GPU. These wait for all ranks, so a thread that starts
 * several of them does so in a group. `config` may be null. */
mcclResult_t mcclCommInitRank(mcclComm_t *comm, int ranks, mcclUniqueId id, int rank);
mcclResult_t mcclCommInitRankConfig(mcclComm_t *comm, int ranks, mcclUniqueId id, int rank, mcclConfig_t *config);
/* Starts all ranks in this process: rank i on devices[i], or on device i if `devices` is null. */
mcclResult_t mcclCommInitAll(mcclComm_t *comms, int ranks, const int *devices);

#define MCCL_SPLIT_NOCOLOR (-1)
/* All ranks call. Those of one color form a child, ordered by key and then by rank. Those of no color get null. */
mcclResult_t mcclCommSplit(mcclComm_t parent, int color, int key, mcclComm_t *child, mcclConfig_t *config);

mcclResult_t mcclCommCount(const mcclComm_t comm, int *ranks);
mcclResult_t mcclCommUserRank(const mcclComm_t comm, int *rank);
/* Gives -1 for a rank without a GPU. */
mcclResult_t mcclCommCuDevice(const mcclComm_t comm, int *device);

/* Lets the calls already made finish. What remains is to destroy it. */
mcclResult_t mcclCommFinalize(mcclComm_t comm);
/* Finalizes it if need be, and frees it. */
mcclResult_t mcclCommDestroy(mcclComm_t comm);
/* Ends its unfinished calls, and frees it. It works from any thread, and needs no peer. */
mcclResult_t mcclCommAbort(mcclComm_t comm);

/* ---- Types and operators ---- */

typedef enum {
  mcclInt8 = 0,
  mcclUint8 = 1,
  mcclInt32 = 2,
  mcclUint32 = 3,
  mcclInt64 = 4,
  mcclUint64 = 5,
  mcclFloat16 = 6,
  mcclFloat32 = 7,
  mcclFloat64 = 8,
  mcclBfloat16 = 9,
  mcclFloat8e4m3 = 10,
  mcclFloat8e5m2 = 11,
  mcclNumTypes = 12,

  mcclChar = mcclInt8,
  mcclInt = mcclInt32,
  mcclHalf = mcclFloat16,
  mcclFloat = mcclFloat32,
  mcclDouble = mcclFloat64,
  /* The spellings before MCCL 2.28.9. */
  mcclFp8E4M3 = mcclFloat8e4m3,
  mcclFp8E5M2 = mcclFloat8e5m2
} mcclDataType_t;

/* Created operators take the values from mcclNumOps to mcclMaxRedOp. */
typedef enum {
  mcclSum = 0,
  mcclProd = 1,
  mcclMax = 2,
  mcclMin = 3,
  mcclAvg = 4,
  mcclNumOps = 5,
  mcclMaxRedOp = INT_MAX
} mcclRedOp_t;

typedef enum {
  mcclScalarDevice = 0,       /* Read each time that a call runs, in a replayed graph too. */
  mcclScalarHostImmediate = 1 /* Read once, when the operator is created. */
} mcclScalarResidence_t;

/* A sum in which each rank first multiplies its input by its own scalar. It serves only this type and communicator. */
mcclResult_t mcclRedOpCreatePreMulSum(mcclRedOp_t *op, void *scalar, mcclDataType_t type,
                                      mcclScalarResidence_t residence, mcclComm_t comm);
mcclResult_t mcclRedOpDestroy(mcclRedOp_t op, mcclComm_t comm);

/* ---- Collectives ----
 *
 * On memory that the GPU can address, a call returns once it is on its stream. On other memory it returns when this
 * rank's part is done. Counts are in elements. A buffer that only the root uses may be null elsewhere. */

/* Every rank gets the fold of all inputs. In place if input == output. */
mcclResult_t mcclAllReduce(const void *input, void *output, size_t count, mcclDataType_t type, mcclRedOp_t op,
                           mcclComm_t comm, musaStream_t stream);
/* Every rank gets the root's input. In place if input == output. */
mcclResult_t mcclBroadcast(const void *input, void *output, size_t count, mcclDataType_t type, int root,
                           mcclComm_t comm, musaStream_t stream);
#ifdef __GNUC__
__attribute__((deprecated("use mcclBroadcast, with the buffer as both input and output")))
#endif
mcclResult_t mcclBcast(void *buffer, size_t count, mcclDataType_t type, int root, mcclComm_t comm, musaStream_t stream);
/* The root gets the fold of all inputs. In place if input == output. */
mcclResult_t mcclReduce(const void *input, void *output, size_t count, mcclDataType_t type, mcclRedOp_t op, int root,
                        mcclComm_t comm, musaStream_t stream);
/* Every rank gets all inputs, ranks * count elements. In place if input == output + rank * count. */
mcclResult_t mcclAllGather(const void *input, void *output, size_t count, mcclDataType_t type, mcclComm_t comm,
                           musaStream_t stream);
/* The root gets all inputs, ranks * count elements. In place if input == output + root * count. */
mcclResult_t mcclGather(const void *input, void *output, size_t count, mcclDataType_t type, int root, mcclComm_t comm,
                        musaStream_t stream);
/* Inputs have ranks * count elements, and each rank gets its share of their fold. In place if
 * output == input + rank * count. */
mcclResult_t mcclReduceScatter(const void *input, void *output, size_t count, mcclDataType_t type, mcclRedOp_t op,
                               mcclComm_t comm, musaStream_t stream);
/* Each rank gets its share of the root's ranks * count elements. In place if output == input + root * count. */
mcclResult_t mcclScatter(const void *input, void *output, size_t count, mcclDataType_t type, int root, mcclComm_t comm,
                         musaStream_t stream);
/* Share j of rank i's input becomes share i of rank j's output; a share has `count` elements. In place if
 * input == output, which only oxccl allows. */
mcclResult_t mcclAlltoAll(const void *input, void *output, size_t count, mcclDataType_t type, mcclComm_t comm,
                          musaStream_t stream);

/* ---- Sends, receives and groups ---- */

/* Two ranks' sends and receives pair up in order, and must agree in count and type. Put those that depend on each
 * other in one group, as well as a send to oneself and its receive. */
mcclResult_t mcclSend(const void *input, size_t count, mcclDataType_t type, int peer, mcclComm_t comm,
                      musaStream_t stream);
mcclResult_t mcclRecv(void *output, size_t count, mcclDataType_t type, int peer, mcclComm_t comm, musaStream_t stream);

/* A thread's calls between the two start together, at the outermost end, and may span communicators. */
mcclResult_t mcclGroupStart(void);
mcclResult_t mcclGroupEnd(void);

/* ---- Memory ---- */

/* On the current CUDA device, or in host memory if there is no GPU. */
mcclResult_t mcclMemAlloc(void **memory, size_t bytes);
mcclResult_t mcclMemFree(void *memory);

/* Only this rank calls. oxccl does no more than check the buffer, and gives a null handle. */
mcclResult_t mcclCommRegister(const mcclComm_t comm, void *buffer, size_t bytes, void **handle);
mcclResult_t mcclCommDeregister(const mcclComm_t comm, void *handle);

#ifdef __cplusplus
}
#endif

#endif
