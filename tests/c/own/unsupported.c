/* What only NVIDIA's library has must fail, and say so. */
#include <dlfcn.h>
#include <string.h>

#include "harness.h"

static void *find(const char *name) {
  void *function = dlsym(RTLD_DEFAULT, name);
  if (!function) fail("%s is not exported", name), give_up();
  return function;
}

CASE(device_side_and_one_sided_calls_are_not_supported, 1, ANYWHERE) {
  static const char *const NAMES[] = {
      "ncclDevCommCreate", "ncclDevCommDestroy", "ncclGetCftDeviceLeInfo", "ncclGetLsaDevicePointer",
      "ncclGetLsaMultimemDevicePointer", "ncclGetMultimemDeviceLeInfo", "ncclGetMultimemDevicePointer",
      "ncclGetPeerDeviceLeInfo", "ncclGetPeerDevicePointer", "ncclGinBarrierCreateRequirement",
      "ncclGinInboxA2ACreateRequirement", "ncclGinOutboxCreateRequirement", "ncclLLA2ACreateRequirement",
      "ncclLsaBarrierCreateRequirement", "ncclPutSignal", "ncclSignal", "ncclWaitSignal", "ncclParamBind",
      "ncclParamGet", "ncclParamGetAllParameterKeys", "ncclParamGetParameter", "ncclParamGetStr", "ncclParamGetI8",
      "ncclParamGetI16", "ncclParamGetI32", "ncclParamGetI64", "ncclParamGetU8", "ncclParamGetU16", "ncclParamGetU32",
      "ncclParamGetU64"};
  ncclComm_t comm = join(me);
  for (const char *const *name = NAMES; name < NAMES + LENGTH(NAMES); name++) {
    /* This replaces the last error, so that one name cannot pass on another's words. */
    GIVES(ncclInvalidArgument, ncclGetVersion(NULL));
    int (*function)(ncclComm_t, void *, void *, void *, void *, void *) = find(*name);
    expect_result(*name, function(comm, NULL, NULL, NULL, NULL, NULL), ncclInvalidUsage);
    expect_part(*name, ncclGetLastError(NULL), "not supported");
  }
  await_log("not supported");

  CHECK(ncclGroupStart());
  GIVES(ncclInvalidUsage, ncclSignal(0, 0, 0, 0, comm, me->stream));
  GIVES(ncclInvalidUsage, ncclGroupEnd());

  ncclEncryptionConfig_t encryption = NCCL_ENCRYPTION_CONFIG_INITIALIZER;
  GIVES(ncclSuccess, ncclSetEncryption(&encryption));
  encryption.mode = NCCL_ENCRYPTION_MODE_PSK;
  GIVES(ncclInvalidUsage, ncclSetEncryption(&encryption));
  MEMBERS(me, comm, "0");
  leave(me, comm);
}

CASE(the_properties_fill_as_much_as_both_sides_know, 2, ANYWHERE) {
  enum { KNOWN = 152, POISON = 0xaa };
  struct {
    size_t size;
    unsigned magic, version;
    unsigned char before_teams[24];
    int teams;
    unsigned char before_name[12];
    uint64_t name;
    unsigned char rest[KNOWN];
  } properties;
  const unsigned char *bytes = (const unsigned char *)&properties;
  int (*query)(ncclComm_t, void *) = find("ncclCommQueryProperties");

  ncclComm_t comm = join(me);
  /* An older caller's, and a newer one's. */
  const size_t sizes[] = {40, sizeof properties};
  for (int i = 0; i < 2; i++) {
    memset(&properties, POISON, sizeof properties);
    properties.size = sizes[i], properties.magic = NCCL_API_MAGIC, properties.version = NCCL_VERSION_CODE;
    CHECK(query(comm, &properties));
    for (size_t at = sizes[i] < KNOWN ? sizes[i] : KNOWN; at < sizeof properties; at++) EQUAL(bytes[at], POISON);
  }
  for (size_t at = 64; at < KNOWN; at++) EQUAL(bytes[at], 0);
  EQUAL(properties.teams, 2);
  EXPECT(properties.name != 0);
  leave(me, comm);
}

/* Clients ask these two before they use the device-side API. */
CASE(the_properties_and_teams_promise_no_device_side_api, 2, ANYWHERE) {
  typedef struct {
    int ranks, rank, stride;
  } Team;
  struct {
    size_t size;
    unsigned magic, version;
    int rank, ranks, device, nvml_device;
    bool has_device_api, has_multimem;
  } properties = {sizeof properties, NCCL_API_MAGIC, NCCL_VERSION_CODE, 9, 9, 9, 9, true, true};
  int (*query)(ncclComm_t, void *) = find("ncclCommQueryProperties");
  Team (*world)(ncclComm_t) = find("ncclTeamWorld"), (*reachable)(ncclComm_t) = find("ncclTeamLsa");

  ncclComm_t comm = join(me);
  CHECK(query(comm, &properties));
  EXPECT(properties.rank == me->rank && properties.ranks == 2 && properties.device == (on_gpu ? 0 : -1));
  EXPECT(!properties.has_device_api && !properties.has_multimem);
  EXPECT(world(comm).ranks == 2 && world(comm).rank == me->rank && world(comm).stride == 1);
  EQUAL(reachable(comm).ranks, 1);
  leave(me, comm);
}
