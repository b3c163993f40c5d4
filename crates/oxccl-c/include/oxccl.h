/* oxccl's own names: its version, and the work of the communication threads that hccl.h hands out. docs/streams.md has
 * the rules.
 *
 * A thread runs its work in order. Each call returns once the work is queued, and none joins a group: a collective,
 * send or receive is refused while the caller's open group holds a call on the same communicator.
 *
 * Buffers are in host memory, and stay valid from the call until the work has ended. A failure fills the output with
 * 0xFF bytes even if the work has not started, so an output may be written from the moment it is queued. Until the work
 * has ended, only work on the same communicator's threads may share it.
 *
 * HCCL_E_PARA      A bad argument or buffer, or a thread that was never acquired or has gone. Nothing is queued.
 * HCCL_E_PTR       A null array of counts, or a null place for an answer.
 * HCCL_E_TIMEOUT   A wait timed out, and the communicator still works. See oxcclThreadNotifyWait.
 * HCCL_E_INTERNAL  The communicator has failed, or takes no work in its present state. */

#ifndef OXCCL_H_
#define OXCCL_H_

#include <stddef.h>
#include <stdint.h>

#include "hccl.h"

#ifdef __cplusplus
extern "C" {
#endif

/* oxccl's release, such as "0.1.0". No other library has this name. */
const char *oxcclGetVersion(void);

/* The cause of the process's last error, or "". It is valid until this thread asks again. */
const char *oxcclGetLastError(void);

/* The numbers are NCCL's and MCCL's, and their names work as well. So does a pre-multiplied sum of the thread's
 * communicator, whose scalar is read when the work is queued. */
typedef int oxcclDataType_t;
typedef int oxcclRedOp_t;

enum {
  oxcclInt8 = 0,
  oxcclUint8 = 1,
  oxcclInt32 = 2,
  oxcclUint32 = 3,
  oxcclInt64 = 4,
  oxcclUint64 = 5,
  oxcclFloat16 = 6,
  oxcclFloat32 = 7,
  oxcclFloat64 = 8,
  oxcclBfloat16 = 9,
  oxcclFloat8e4m3 = 10,
  oxcclFloat8e5m2 = 11
};

enum { oxcclSum = 0, oxcclProd = 1, oxcclMax = 2, oxcclMin = 3, oxcclAvg = 4 };

/* ---- Collectives ----
 *
 * Counts and in-place rules are NCCL's. A communicator's collectives run in the order in which they were issued, on
 * whatever thread, and those of NCCL's and MCCL's names are among them. */

HcclResult oxcclThreadAllReduce(const void *sendbuff, void *recvbuff, size_t count, oxcclDataType_t datatype,
                                oxcclRedOp_t op, ThreadHandle thread);
HcclResult oxcclThreadBroadcast(const void *sendbuff, void *recvbuff, size_t count, oxcclDataType_t datatype, int root,
                                ThreadHandle thread);
HcclResult oxcclThreadReduce(const void *sendbuff, void *recvbuff, size_t count, oxcclDataType_t datatype,
                             oxcclRedOp_t op, int root, ThreadHandle thread);
HcclResult oxcclThreadAllGather(const void *sendbuff, void *recvbuff, size_t sendcount, oxcclDataType_t datatype,
                                ThreadHandle thread);
HcclResult oxcclThreadReduceScatter(const void *sendbuff, void *recvbuff, size_t recvcount, oxcclDataType_t datatype,
                                    oxcclRedOp_t op, ThreadHandle thread);
HcclResult oxcclThreadAlltoAll(const void *sendbuff, void *recvbuff, size_t count, oxcclDataType_t datatype,
                               ThreadHandle thread);
HcclResult oxcclThreadGather(const void *sendbuff, void *recvbuff, size_t count, oxcclDataType_t datatype, int root,
                             ThreadHandle thread);
HcclResult oxcclThreadScatter(const void *sendbuff, void *recvbuff, size_t count, oxcclDataType_t datatype, int root,
                              ThreadHandle thread);
HcclResult oxcclThreadBarrier(ThreadHandle thread);

/* With a count for each rank, which is read at once. The shares lie back to back. */
HcclResult oxcclThreadAllGatherV(const void *sendbuff, void *recvbuff, const size_t *recvcounts,
                                 oxcclDataType_t datatype, ThreadHandle thread);
HcclResult oxcclThreadReduceScatterV(const void *sendbuff, void *recvbuff, const size_t *sendcounts,
                                     oxcclDataType_t datatype, oxcclRedOp_t op, ThreadHandle thread);
HcclResult oxcclThreadAlltoAllV(const void *sendbuff, void *recvbuff, const size_t *sendcounts,
                                const size_t *recvcounts, oxcclDataType_t datatype, ThreadHandle thread);

/* ---- Send and receive ----
 *
 * The peer is another rank. A send of over 64 KiB holds its thread up until it is received, so an exchange takes two
 * threads. */

HcclResult oxcclThreadSend(const void *sendbuff, size_t count, oxcclDataType_t datatype, int peer, ThreadHandle thread);
HcclResult oxcclThreadRecv(void *recvbuff, size_t count, oxcclDataType_t datatype, int peer, ThreadHandle thread);

/* ---- Local work ----
 *
 * The two buffers are the same, or do not overlap. */

HcclResult oxcclThreadCopy(const void *input, void *output, size_t bytes, ThreadHandle thread);

/* Folds `input` into `output`, with the bits of an all-reduce between two ranks of one host. A pre-multiplied sum
 * scales only `input`. */
HcclResult oxcclThreadReduceLocal(const void *input, void *output, size_t count, oxcclDataType_t datatype,
                                  oxcclRedOp_t op, ThreadHandle thread);

/* ---- Notifies ----
 *
 * A thread's notifies are numbered from 0. Each record lets one wait pass, whichever comes first. */

#define OXCCL_WAIT_FOREVER UINT32_MAX

/* Queues on `thread` a record of a notify of `target`, which is of the same communicator. */
HcclResult oxcclThreadNotifyRecord(ThreadHandle thread, ThreadHandle target, uint32_t notify);

/* Queues a wait for the thread's own `notify`. The time runs from when the thread gets there. If it runs out,
 * oxcclThreadSynchronize gives HCCL_E_TIMEOUT, and the thread can be used again. Work that is queued behind the wait
 * before that must not run, and so aborts the communicator, which gives HCCL_E_INTERNAL. */
HcclResult oxcclThreadNotifyWait(ThreadHandle thread, uint32_t notify, uint32_t timeoutMs);

HcclResult oxcclThreadNotifyCount(ThreadHandle thread, uint32_t *count);

/* ---- Waiting ---- */

/* Blocks until the work that is queued so far has ended, and says if any of it failed. */
HcclResult oxcclThreadSynchronize(ThreadHandle thread);

/* Sets `done` to 1 if all work has ended, and then gives what oxcclThreadSynchronize will. Otherwise sets it to 0. */
HcclResult oxcclThreadQuery(ThreadHandle thread, int *done);

#ifdef __cplusplus
}
#endif

#endif
