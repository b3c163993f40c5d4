/* HCOMM's calls for acquiring communication threads, as oxccl implements them. They are compatible in source only: the
 * values and layouts are oxccl's own. Threads run on the host, and there is no Ascend back end.
 *
 * oxccl.h has the work that a thread can do, and docs/streams.md the rules. */

#ifndef OXCCL_HCCL_H_
#define OXCCL_HCCL_H_

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The cause of any error is logged, and oxcclGetLastError has it. */
typedef enum {
  HCCL_SUCCESS = 0,
  HCCL_E_PARA = 1,     /* A bad argument. */
  HCCL_E_PTR = 2,      /* A null pointer. */
  HCCL_E_INTERNAL = 4, /* Anything else, such as a communicator that has failed. */
  HCCL_E_TIMEOUT = 9   /* A notify was not recorded in time. */
} HcclResult;

/* An ncclComm_t or an mcclComm_t of this library. */
typedef void *HcclComm;

/* Never 0. The library owns a thread and its notifies, which end with their communicator. */
typedef uint64_t ThreadHandle;

/* Only COMM_ENGINE_CPU and COMM_ENGINE_AICPU are accepted, and mean the same. */
typedef enum {
  COMM_ENGINE_RESERVED = -1,
  COMM_ENGINE_CPU = 0,
  COMM_ENGINE_CPU_TS = 1,
  COMM_ENGINE_AICPU = 2,
  COMM_ENGINE_AICPU_TS = 3,
  COMM_ENGINE_AIV = 4,
  COMM_ENGINE_CCU = 5
} CommEngine;

typedef enum { THREAD_TYPE_INVALID = -1, THREAD_TYPE_TS = 0 } ThreadType;

/* Filled in by ThreadConfigInit, and not to be changed. */
typedef struct {
  uint32_t version;
  uint32_t magicWord;
  uint32_t size;
  uint32_t reserved;
} CommAbiHeader;

typedef struct {
  CommAbiHeader header;
  uint16_t notifyNumPerThread;
  uint8_t reserved[14];
} ThreadConfig;

/* Makes `num` configs valid, each with no notifies. HCCL_E_PTR if `configs` is null. */
HcclResult ThreadConfigInit(ThreadConfig *configs, uint32_t num);

/* Makes `threadNum` threads, each with the notifies that its config asks for. `config` and `threads` have `threadNum`
 * entries. No other rank takes part. A communicator holds at most 40 threads and 65536 notifies over all calls. A call
 * that fails takes nothing, and leaves `threads` as it was.
 *
 * HCCL_E_PTR       `comm`, `config` or `threads` is null.
 * HCCL_E_PARA      The engine or the type is not accepted, `threadNum` is 0, a config did not go through
 *                  ThreadConfigInit, or the request goes past a limit.
 * HCCL_E_INTERNAL  `comm` is no working communicator, or the system has no thread to give. */
HcclResult HcclThreadAcquireWithConfig(HcclComm comm, CommEngine engine, uint32_t threadNum, ThreadType type,
                                       const ThreadConfig *config, ThreadHandle *threads);

/* The same, with one number of notifies, from 0 to 65535, for all threads. */
HcclResult HcclThreadAcquire(HcclComm comm, CommEngine engine, uint32_t threadNum, uint32_t notifyNumPerThread,
                             ThreadHandle *threads);

#ifdef __cplusplus
}
#endif

#endif
