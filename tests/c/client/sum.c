/* A client of an installed oxccl: two ranks add their numbers in host memory. */
#include <nccl.h>
#include <stdio.h>

const char *oxcclGetVersion(void);

int main(void) {
  ncclComm_t comms[2];
  int values[2] = {40, 2}, failed = ncclCommInitAll(comms, 2, NULL) || ncclGroupStart();
  for (int rank = 0; rank < 2 && !failed; rank++)
    failed = ncclAllReduce(values + rank, values + rank, 1, ncclInt, ncclSum, comms[rank], NULL);
  if (failed || ncclGroupEnd() || ncclCommDestroy(comms[0]) || ncclCommDestroy(comms[1])) return 1;
  printf("oxccl %s: %d %d\n", oxcclGetVersion(), values[0], values[1]);
  return 0;
}
