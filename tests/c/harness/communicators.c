/* The steps with which most cases begin and end. */
#include <string.h>

#include "harness.h"

ncclUniqueId shared_id(const Rank *me) {
  ncclUniqueId id;
  if (me->rank == 0) CHECK(ncclGetUniqueId(&id));
  share(me, &id, sizeof id);
  return id;
}

ncclComm_t join(const Rank *me) {
  ncclComm_t comm;
  CHECK(ncclCommInitRank(&comm, me->ranks, shared_id(me), me->rank));
  meet(me);
  return comm;
}

void leave(const Rank *me, ncclComm_t comm) {
  drain(me->stream);
  meet(me);
  GIVES(ncclSuccess, ncclCommDestroy(comm));
  meet(me);
}

ncclResult_t settle(ncclComm_t comm, ncclResult_t result) {
  while (result == ncclInProgress) {
    const ncclResult_t asked = ncclCommGetAsyncError(comm, &result);
    if (asked != ncclSuccess) return asked;
    relax();
  }
  return result;
}

void expect_members(const char *place, Rank *me, ncclComm_t comm, const char *digits) {
  const int ranks = (int)strlen(digits);
  int size = -1, rank = -1;
  check_result(place, ncclCommCount(comm, &size));
  check_result(place, ncclCommUserRank(comm, &rank));
  if (size != ranks || rank < 0 || rank >= ranks || digits[rank] != '0' + me->rank)
    fail("%s: this is rank %d of %d, which does not fit \"%s\"", place, rank, size, digits), give_up();

  int32_t *own = new_ramp(me, 1, ramp(me->rank, 0)), *all = new_blank(me, ranks);
  check_result(place, settle(comm, ncclAllGather(own, all, 1, ncclInt32, comm, me->stream)));
  for (int index = 0; index < ranks; index++) expect_ramp(place, me, all + index, 1, ramp(digits[index] - '0', 0));
}
