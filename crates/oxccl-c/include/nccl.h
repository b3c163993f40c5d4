/* The host interface of NCCL 2.32.3, as oxccl implements it. Values and layouts are those of NVIDIA's library, so a
 * program built against this header runs on either. docs/nccl.md has each function's state, and the differences.
 *
 * CUDA's headers are included if they can be found, unless OXCCL_NO_CUDA_HEADERS is defined. */

/* NVIDIA's guard, so that a file which meets both headers reads only the first. */
#ifndef NCCL_H_
#define NCCL_H_

#include <limits.h>
#include <stddef.h>
#include <stdint.h>

#if defined(__has_include) && !defined(OXCCL_NO_CUDA_HEADERS)
#if __has_include(<cuda_runtime.h>)
#include <cuda_runtime.h>
/* Programs written for NCCL count on getting the narrow float types from here. CUDA has them only in C++. */
#if defined(__cplusplus) && __has_include(<nv/target>)
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#if __has_include(<cuda_fp8.h>)
#include <cuda_fp8.h>
#endif
#endif
#endif
#endif

#ifndef CUDART_VERSION
typedef struct CUstream_st *cudaStream_t;
typedef struct CUevent_st *cudaEvent_t;
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Versions ---- */

#define NCCL_MAJOR 2
#define NCCL_MINOR 32
#define NCCL_PATCH 3
#define NCCL_SUFFIX ""
#define NCCL_VERSION_CODE 23203
/* Releases up to 2.8 left one digit for the minor number. */
#define NCCL_VERSION(major, minor, patch) \
  ((major) * ((major) <= 2 && (minor) <= 8 ? 1000 : 10000) + (minor) * 100 + (patch))

/* ---- Results ---- */

typedef enum {
  ncclSuccess = 0,
  ncclUnhandledCudaError = 1, /* The CUDA driver refused something. */
  ncclSystemError = 2,        /* The operating system did. */
  ncclInternalError = 3,      /* A bug in the library. */
  ncclInvalidArgument = 4,    /* The call was refused, and changed nothing. */
  ncclInvalidUsage = 5,       /* Misuse, ranks that disagree, an abort, or a function that is not supported. */
  ncclRemoteError = 6,        /* A rank is lost or silent, start-up failed, or time ran out. */
  ncclInProgress = 7,         /* A non-blocking communicator is at work: poll ncclCommGetAsyncError. */
  ncclTimeout = 8,
  ncclNumResults = 9
} ncclResult_t;

/* Gives NCCL_VERSION_CODE. oxcclGetVersion, in oxccl.h, gives oxccl's own version. */
ncclResult_t ncclGetVersion(int *version);
/* A few fixed words for any code. */
const char *ncclGetErrorString(ncclResult_t result);

typedef struct ncclComm *ncclComm_t;
#define NCCL_COMM_NULL NULL

/* The latest error in full: what happened, and to which ranks. It is never null, and `comm` may be. */
const char *ncclGetLastError(ncclComm_t comm);
/* Gives the communicator's failure, ncclInProgress or ncclSuccess. It works from any thread, and never blocks. */
ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *state);

/* ---- Configuration ----
 *
 * Start each structure from its initializer. That fills in the first three fields, by which the library tells which of
 * the others the caller knows of. */

#define NCCL_API_MAGIC 0xcafebeef
#define NCCL_CONFIG_UNDEF_INT INT_MIN
#define NCCL_CONFIG_UNDEF_PTR NULL
#define NCCL_UNDEF_FLOAT (-1.0f)

typedef struct ncclConfig_v23100 {
  size_t size;
  unsigned int magic, version;
  int blocking; /* With 0, calls may return ncclInProgress in place of waiting. */
  /* The rest are hints. Most tune parts of NVIDIA's library that oxccl does not have. */
  int cgaClusterSize, minCTAs, maxCTAs;
  const char *netName;
  int splitShare, trafficClass;
  const char *commName;
  int collnetEnable, CTAPolicy, shrinkShare, nvlsCTAs;
  int nChannelsPerNetPeer, nvlinkCentricSched, graphUsageMode, numRmaCtx;
  int maxP2pPeers, graphStreamOrdering, launchOrderImplicit, numRmaSig;
  int rmaEagerInit, hostCftMode, nvlsHostMode;
} ncclConfig_t;

#define NCCL_CONFIG_INITIALIZER                                                                                      \
  {                                                                                                                  \
    sizeof(ncclConfig_t), NCCL_API_MAGIC, NCCL_VERSION_CODE, INT_MIN, INT_MIN, INT_MIN, INT_MIN, NULL, INT_MIN,      \
    INT_MIN, NULL, INT_MIN, INT_MIN, INT_MIN, INT_MIN, INT_MIN, INT_MIN, INT_MIN, INT_MIN, INT_MIN, INT_MIN, INT_MIN, \
    INT_MIN, INT_MIN, INT_MIN, INT_MIN                                                                               \
  }

#define NCCL_CTA_POLICY_DEFAULT 0
#define NCCL_CTA_POLICY_EFFICIENCY 1
#define NCCL_CTA_POLICY_ZERO 2

typedef enum {
  ncclHostCftDefault = INT_MIN,
  ncclHostCftEnable = 1,
  ncclHostCftDisable = 2,
  ncclHostCftFallback = 3
} ncclHostCftMode_t;

typedef enum {
  ncclNvlsHostModeDefault = INT_MIN,
  ncclNvlsHostModeEnable = 0,
  ncclNvlsHostModeDisableTransport = 1,
  ncclNvlsHostModeDisableSymmetricMultimem = 2,
  ncclNvlsHostModeDisable = INT_MAX
} ncclNvlsHostMode_t;

/* ---- Starting a communicator ----
 *
 * A rank takes the calling thread's current CUDA device, or none if there is no GPU. Ranks may share a GPU. */

#define NCCL_UNIQUE_ID_BYTES 128
typedef struct {
  char internal[NCCL_UNIQUE_ID_BYTES];
} ncclUniqueId;

/* One process makes the ID and hands it to all ranks. It is a secret: whoever holds it can join. */
ncclResult_t ncclGetUniqueId(ncclUniqueId *id);
/* These wait for all ranks, so a thread that starts several of them does so in a group. `config` may be null. */
ncclResult_t ncclCommInitRank(ncclComm_t *comm, int ranks, ncclUniqueId id, int rank);
ncclResult_t ncclCommInitRankConfig(ncclComm_t *comm, int ranks, ncclUniqueId id, int rank, ncclConfig_t *config);
/* All ranks pass the same IDs in the same order. */
ncclResult_t ncclCommInitRankScalable(ncclComm_t *comm, int ranks, int rank, int idCount, ncclUniqueId *ids,
                                      ncclConfig_t *config);
/* Starts all ranks in this process: rank i on devices[i], or on device i if `devices` is null. */
ncclResult_t ncclCommInitAll(ncclComm_t *comms, int ranks, const int *devices);

ncclResult_t ncclCommCount(const ncclComm_t comm, int *ranks);
ncclResult_t ncclCommUserRank(const ncclComm_t comm, int *rank);
/* Gives -1 for a rank without a GPU. */
ncclResult_t ncclCommCuDevice(const ncclComm_t comm, int *device);

/* ---- One communicator from another ----
 *
 * With a null `config`, the child inherits the parent's. */

#define NCCL_SPLIT_NOCOLOR (-1)
/* All ranks call. Those of one color form a child, ordered by key and then by rank. Those of no color get null. */
ncclResult_t ncclCommSplit(ncclComm_t parent, int color, int key, ncclComm_t *child, ncclConfig_t *config);

#define NCCL_SHRINK_DEFAULT 0
#define NCCL_SHRINK_ABORT 1 /* First end the parent's unfinished calls. */
/* Only the ranks that stay call, and they keep their order. The parent may have failed. */
ncclResult_t ncclCommShrink(ncclComm_t parent, int *excluded, int excludedCount, ncclComm_t *child,
                            ncclConfig_t *config, int flags);

/* Makes the ID for one ncclCommGrow. */
ncclResult_t ncclCommGetUniqueId(ncclComm_t parent, ncclUniqueId *id);
/* The parent's ranks pass -1 for `rank`, and all but the ID's maker pass a null `id`. Newcomers pass a null `parent`,
 * the ID and their new rank. */
ncclResult_t ncclCommGrow(ncclComm_t parent, int ranks, const ncclUniqueId *id, int rank, ncclComm_t *child,
                          ncclConfig_t *config);

/* ---- Ending one ---- */

/* Lets the calls already made finish. What remains is to destroy it. */
ncclResult_t ncclCommFinalize(ncclComm_t comm);
/* Finalizes it if need be, and frees it. */
ncclResult_t ncclCommDestroy(ncclComm_t comm);
/* Ends its unfinished calls, and frees it. It works from any thread, and needs no peer. */
ncclResult_t ncclCommAbort(ncclComm_t comm);

#define NCCL_REVOKE_DEFAULT 0
/* Ends its unfinished calls, but keeps it for a split or a shrink. */
ncclResult_t ncclCommRevoke(ncclComm_t comm, int flags);

/* ---- Types and operators ---- */

typedef enum {
  ncclInt8 = 0,
  ncclUint8 = 1,
  ncclInt32 = 2,
  ncclUint32 = 3,
  ncclInt64 = 4,
  ncclUint64 = 5,
  ncclFloat16 = 6,
  ncclFloat32 = 7,
  ncclFloat64 = 8,
  ncclBfloat16 = 9,
  ncclFloat8e4m3 = 10,
  ncclFloat8e5m2 = 11,
  ncclNumTypes = 12,

  ncclChar = ncclInt8,
  ncclInt = ncclInt32,
  ncclHalf = ncclFloat16,
  ncclFloat = ncclFloat32,
  ncclDouble = ncclFloat64
} ncclDataType_t;

/* Created operators take the values from ncclNumOps to ncclMaxRedOp. */
typedef enum {
  ncclSum = 0,
  ncclProd = 1,
  ncclMax = 2,
  ncclMin = 3,
  ncclAvg = 4,
  ncclNumOps = 5,
  ncclMaxRedOp = INT_MAX
} ncclRedOp_t;

typedef enum {
  ncclScalarDevice = 0,       /* Read each time that a call runs, in a replayed graph too. */
  ncclScalarHostImmediate = 1 /* Read once, when the operator is created. */
} ncclScalarResidence_t;

/* A sum in which each rank first multiplies its input by its own scalar. It serves only this type and communicator. */
ncclResult_t ncclRedOpCreatePreMulSum(ncclRedOp_t *op, void *scalar, ncclDataType_t type,
                                      ncclScalarResidence_t residence, ncclComm_t comm);
/* Calls already made with it are not affected, even in a group that is still open. */
ncclResult_t ncclRedOpDestroy(ncclRedOp_t op, ncclComm_t comm);

/* ---- Collectives ----
 *
 * On memory that the GPU can address, a call returns once it is on its stream. On other memory it returns when this
 * rank's part is done. Counts are in elements. A buffer that only the root uses may be null elsewhere.
 *
 *                  input          output         in place if
 *   AllReduce      count          count          input == output
 *   Broadcast      count (root)   count          input == output
 *   Reduce         count          count (root)   input == output
 *   AllGather      count          ranks * count  input == output + rank * count
 *   Gather         count          the same, root input == output + root * count
 *   ReduceScatter  ranks * count  count          output == input + rank * count
 *   Scatter        the same, root count          output == input + root * count
 *   AlltoAll       ranks * count  ranks * count  input == output (not in NVIDIA's library) */

ncclResult_t ncclAllReduce(const void *input, void *output, size_t count, ncclDataType_t type, ncclRedOp_t op,
                           ncclComm_t comm, cudaStream_t stream);
ncclResult_t ncclBroadcast(const void *input, void *output, size_t count, ncclDataType_t type, int root,
                           ncclComm_t comm, cudaStream_t stream);
/* ncclBroadcast in place. */
ncclResult_t ncclBcast(void *buffer, size_t count, ncclDataType_t type, int root, ncclComm_t comm, cudaStream_t stream);
ncclResult_t ncclReduce(const void *input, void *output, size_t count, ncclDataType_t type, ncclRedOp_t op, int root,
                        ncclComm_t comm, cudaStream_t stream);
ncclResult_t ncclAllGather(const void *input, void *output, size_t count, ncclDataType_t type, ncclComm_t comm,
                           cudaStream_t stream);
ncclResult_t ncclGather(const void *input, void *output, size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                        cudaStream_t stream);
ncclResult_t ncclReduceScatter(const void *input, void *output, size_t count, ncclDataType_t type, ncclRedOp_t op,
                               ncclComm_t comm, cudaStream_t stream);
ncclResult_t ncclScatter(const void *input, void *output, size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                         cudaStream_t stream);
ncclResult_t ncclAlltoAll(const void *input, void *output, size_t count, ncclDataType_t type, ncclComm_t comm,
                          cudaStream_t stream);

/* ---- The same, with hints for one call ---- */

/* A list of options that some vendor's library understands. */
typedef struct ncclConfigExt {
  struct ncclConfigExt *next;
  struct {
    int vendorId, optionId;
  } key;
  union {
    int i;
    const char *s;
    void *raw;
  } val;
} ncclConfigExt_t;

typedef struct ncclCollConfig_v23200 {
  size_t size;
  unsigned int magic, version;
  ncclConfigExt_t *ext;
  int minCTAs, maxCTAs, nvlsCTAs, cgaClusterSize;
  const char *algSelection;
  int forceAlgSelection, CTAPolicy;
  uint64_t userProfilerTag;
  cudaEvent_t launchCompletionEvent;
} ncclCollConfig_t;

#define NCCL_COLLCONFIG_INITIALIZER                                                                                 \
  {                                                                                                                 \
    sizeof(ncclCollConfig_t), NCCL_API_MAGIC, NCCL_VERSION_CODE, NULL, INT_MIN, INT_MIN, INT_MIN, INT_MIN, NULL, 1, \
    INT_MIN, 0, NULL                                                                                                \
  }

/* `config` may be null. */
ncclResult_t ncclAllReduceConfig(const void *input, void *output, size_t count, ncclDataType_t type, ncclRedOp_t op,
                                 ncclComm_t comm, cudaStream_t stream, const ncclCollConfig_t *config);
ncclResult_t ncclBroadcastConfig(const void *input, void *output, size_t count, ncclDataType_t type, int root,
                                 ncclComm_t comm, cudaStream_t stream, const ncclCollConfig_t *config);
ncclResult_t ncclReduceConfig(const void *input, void *output, size_t count, ncclDataType_t type, ncclRedOp_t op,
                              int root, ncclComm_t comm, cudaStream_t stream, const ncclCollConfig_t *config);
ncclResult_t ncclAllGatherConfig(const void *input, void *output, size_t count, ncclDataType_t type, ncclComm_t comm,
                                 cudaStream_t stream, const ncclCollConfig_t *config);
ncclResult_t ncclGatherConfig(const void *input, void *output, size_t count, ncclDataType_t type, int root,
                              ncclComm_t comm, cudaStream_t stream, const ncclCollConfig_t *config);
ncclResult_t ncclReduceScatterConfig(const void *input, void *output, size_t count, ncclDataType_t type, ncclRedOp_t op,
                                     ncclComm_t comm, cudaStream_t stream, const ncclCollConfig_t *config);
ncclResult_t ncclScatterConfig(const void *input, void *output, size_t count, ncclDataType_t type, int root,
                               ncclComm_t comm, cudaStream_t stream, const ncclCollConfig_t *config);
ncclResult_t ncclAlltoAllConfig(const void *input, void *output, size_t count, ncclDataType_t type, ncclComm_t comm,
                                cudaStream_t stream, const ncclCollConfig_t *config);

/* ---- Sends, receives and groups ---- */

/* Two ranks' sends and receives pair up in order, and must agree in count and type. Put those that depend on each
 * other in one group, as well as a send to oneself and its receive. */
ncclResult_t ncclSend(const void *input, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream);
ncclResult_t ncclRecv(void *output, size_t count, ncclDataType_t type, int peer, ncclComm_t comm, cudaStream_t stream);

/* A thread's calls between the two start together, at the outermost end, and may span communicators. If one of them
 * was refused, the end returns that error and starts none. */
ncclResult_t ncclGroupStart(void);
ncclResult_t ncclGroupEnd(void);

typedef struct ncclSimInfo_v22200 {
  size_t size;
  unsigned int magic, version;
  float estimatedTime; /* In microseconds. */
} ncclSimInfo_t;

#define NCCL_SIM_INFO_INITIALIZER {sizeof(ncclSimInfo_t), 0x74685283, NCCL_VERSION_CODE, NCCL_UNDEF_FLOAT}

/* Ends a group without running its calls. */
ncclResult_t ncclGroupSimulateEnd(ncclSimInfo_t *info);

/* ---- Memory ---- */

/* On the current CUDA device, or in host memory if there is no GPU. */
ncclResult_t ncclMemAlloc(void **memory, size_t bytes);
ncclResult_t ncclMemFree(void *memory);

/* Only this rank calls. oxccl does no more than check the buffer, and gives a null handle. */
ncclResult_t ncclCommRegister(const ncclComm_t comm, void *buffer, size_t bytes, void **handle);
ncclResult_t ncclCommDeregister(const ncclComm_t comm, void *handle);

typedef struct ncclWindow_vidmem *ncclWindow_t;
#define NCCL_WIN_DEFAULT 0
#define NCCL_WIN_COLL_SYMMETRIC 1
#define NCCL_WIN_STRICT_ORDERING 2
#define NCCL_WIN_GIN_ONLY 4
#define NCCL_WIN_CFT_COUNTED 8
#define NCCL_WIN_REQUIRED_ALIGNMENT 4096

/* Offers a buffer to the peers, which may save calls a copy. All ranks call. oxccl's windows serve neither kernels nor
 * one-sided calls. */
ncclResult_t ncclCommWindowRegister(ncclComm_t comm, void *buffer, size_t bytes, ncclWindow_t *window, int flags);
ncclResult_t ncclCommWindowDeregister(ncclComm_t comm, ncclWindow_t window);
ncclResult_t ncclWinGetUserPtr(ncclComm_t comm, ncclWindow_t window, void **buffer);

#define NCCL_SUSPEND_MEM 1
/* All ranks call both, and make no calls in between. */
ncclResult_t ncclCommSuspend(ncclComm_t comm, int flags);
ncclResult_t ncclCommResume(ncclComm_t comm);

typedef enum {
  ncclStatGpuMemSuspend = 0,   /* The bytes that suspending frees. */
  ncclStatGpuMemSuspended = 1, /* 1 while suspended, or else 0. */
  ncclStatGpuMemPersist = 2,   /* The bytes that it keeps. */
  ncclStatGpuMemTotal = 3      /* The sum of the two. */
} ncclCommMemStat_t;

ncclResult_t ncclCommMemStats(ncclComm_t comm, ncclCommMemStat_t stat, uint64_t *value);

/* ---- Declared so that programs compile: see docs/nccl.md for what oxccl answers ---- */

typedef struct {
  int opCnt, peer, sigIdx, ctx;
} ncclWaitSignalDesc_t;

/* One-sided calls. */
ncclResult_t ncclPutSignal(const void *input, size_t count, ncclDataType_t type, int peer, ncclWindow_t window,
                           size_t offset, int signal, int context, unsigned int flags, ncclComm_t comm,
                           cudaStream_t stream);
ncclResult_t ncclSignal(int peer, int signal, int context, unsigned int flags, ncclComm_t comm, cudaStream_t stream);
ncclResult_t ncclWaitSignal(int count, ncclWaitSignalDesc_t *signals, ncclComm_t comm, cudaStream_t stream);

typedef enum { NCCL_ENCRYPTION_MODE_NONE = 0, NCCL_ENCRYPTION_MODE_PSK = 1 } ncclEncryptionMode_t;

typedef struct ncclEncryptionConfig_v23200 {
  size_t size;
  unsigned int magic, version;
  int mode;
  const char *psk;
} ncclEncryptionConfig_t;

#define NCCL_ENCRYPTION_CONFIG_INITIALIZER \
  {sizeof(ncclEncryptionConfig_t), NCCL_API_MAGIC, NCCL_VERSION_CODE, NCCL_ENCRYPTION_MODE_NONE, NULL}

ncclResult_t ncclSetEncryption(const ncclEncryptionConfig_t *config);

/* The settings of NVIDIA's library, by name. */
typedef struct ncclParamHandle *ncclParamHandle_t;
ncclResult_t ncclParamBind(ncclParamHandle_t *setting, const char *name);
ncclResult_t ncclParamGetI8(ncclParamHandle_t setting, int8_t *value);
ncclResult_t ncclParamGetI16(ncclParamHandle_t setting, int16_t *value);
ncclResult_t ncclParamGetI32(ncclParamHandle_t setting, int32_t *value);
ncclResult_t ncclParamGetI64(ncclParamHandle_t setting, int64_t *value);
ncclResult_t ncclParamGetU8(ncclParamHandle_t setting, uint8_t *value);
ncclResult_t ncclParamGetU16(ncclParamHandle_t setting, uint16_t *value);
ncclResult_t ncclParamGetU32(ncclParamHandle_t setting, uint32_t *value);
ncclResult_t ncclParamGetU64(ncclParamHandle_t setting, uint64_t *value);
ncclResult_t ncclParamGetStr(ncclParamHandle_t setting, const char **value);
ncclResult_t ncclParamGet(ncclParamHandle_t setting, void *value, int capacity, int *length);
ncclResult_t ncclParamGetParameter(const char *name, const char **value, int *length);
ncclResult_t ncclParamGetAllParameterKeys(const char ***names, int *count);
void ncclParamDumpAll(void);

void ncclResetDebugInit(void);

/* ---- Second names ----
 *
 * A profiler that defines ncclAllReduce itself reaches the library's as pncclAllReduce, and so on. */

#ifdef __GNUC__
#define OXCCL_TWIN(name) extern __typeof__(nccl##name) pnccl##name;
OXCCL_TWIN(AllGather) OXCCL_TWIN(AllGatherConfig) OXCCL_TWIN(AllReduce) OXCCL_TWIN(AllReduceConfig)
OXCCL_TWIN(AlltoAll) OXCCL_TWIN(AlltoAllConfig) OXCCL_TWIN(Bcast) OXCCL_TWIN(Broadcast) OXCCL_TWIN(BroadcastConfig)
OXCCL_TWIN(CommAbort) OXCCL_TWIN(CommCount) OXCCL_TWIN(CommCuDevice) OXCCL_TWIN(CommDeregister) OXCCL_TWIN(CommDestroy)
OXCCL_TWIN(CommFinalize) OXCCL_TWIN(CommGetAsyncError) OXCCL_TWIN(CommGetUniqueId) OXCCL_TWIN(CommGrow)
OXCCL_TWIN(CommInitAll) OXCCL_TWIN(CommInitRank) OXCCL_TWIN(CommInitRankConfig) OXCCL_TWIN(CommInitRankScalable)
OXCCL_TWIN(CommMemStats) OXCCL_TWIN(CommRegister) OXCCL_TWIN(CommResume) OXCCL_TWIN(CommRevoke) OXCCL_TWIN(CommShrink)
OXCCL_TWIN(CommSplit) OXCCL_TWIN(CommSuspend) OXCCL_TWIN(CommUserRank) OXCCL_TWIN(CommWindowDeregister)
OXCCL_TWIN(CommWindowRegister) OXCCL_TWIN(Gather) OXCCL_TWIN(GatherConfig) OXCCL_TWIN(GetErrorString)
OXCCL_TWIN(GetLastError) OXCCL_TWIN(GetUniqueId) OXCCL_TWIN(GetVersion) OXCCL_TWIN(GroupEnd)
OXCCL_TWIN(GroupSimulateEnd) OXCCL_TWIN(GroupStart) OXCCL_TWIN(MemAlloc) OXCCL_TWIN(MemFree) OXCCL_TWIN(ParamBind)
OXCCL_TWIN(ParamDumpAll) OXCCL_TWIN(ParamGet) OXCCL_TWIN(ParamGetAllParameterKeys) OXCCL_TWIN(ParamGetI16)
OXCCL_TWIN(ParamGetI32) OXCCL_TWIN(ParamGetI64) OXCCL_TWIN(ParamGetI8) OXCCL_TWIN(ParamGetParameter)
OXCCL_TWIN(ParamGetStr) OXCCL_TWIN(ParamGetU16) OXCCL_TWIN(ParamGetU32) OXCCL_TWIN(ParamGetU64) OXCCL_TWIN(ParamGetU8)
OXCCL_TWIN(PutSignal) OXCCL_TWIN(Recv) OXCCL_TWIN(RedOpCreatePreMulSum) OXCCL_TWIN(RedOpDestroy) OXCCL_TWIN(Reduce)
OXCCL_TWIN(ReduceConfig) OXCCL_TWIN(ReduceScatter) OXCCL_TWIN(ReduceScatterConfig) OXCCL_TWIN(ResetDebugInit)
OXCCL_TWIN(Scatter) OXCCL_TWIN(ScatterConfig) OXCCL_TWIN(Send) OXCCL_TWIN(SetEncryption) OXCCL_TWIN(Signal)
OXCCL_TWIN(WaitSignal) OXCCL_TWIN(WinGetUserPtr)
#undef OXCCL_TWIN
#endif

#ifdef __cplusplus
}
#endif

#endif
