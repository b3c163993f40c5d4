/* A macro is only checked where it is used. This follows whichever headers are under test. */
#ifdef NCCL_H_
ncclConfig_t nccl_config = NCCL_CONFIG_INITIALIZER;
ncclCollConfig_t nccl_call_config = NCCL_COLLCONFIG_INITIALIZER;
ncclSimInfo_t nccl_simulation = NCCL_SIM_INFO_INITIALIZER;
ncclEncryptionConfig_t nccl_encryption = NCCL_ENCRYPTION_CONFIG_INITIALIZER;
#if NCCL_VERSION(NCCL_MAJOR, NCCL_MINOR, NCCL_PATCH) != NCCL_VERSION_CODE || NCCL_VERSION(2, 8, 4) != 2804
#error NCCL_VERSION is wrong
#endif
#endif

#ifdef MCCL_H_
mcclConfig_t mccl_config = MCCL_CONFIG_INITIALIZER;
#if MCCL_VERSION(MCCL_MAJOR, MCCL_MINOR, MCCL_PATCH) != MCCL_VERSION_CODE || MCCL_VERSION(2, 8, 4) != 2804
#error MCCL_VERSION is wrong
#endif
#endif
