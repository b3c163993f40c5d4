/* A library that only says which it is. */
const char *ncclGetLastError(void) { return WHO; }
