/* Prints which library answers: the one that it is linked to, or the one that its argument names. */
#include <dlfcn.h>
#include <stdio.h>

const char *ncclGetLastError(void);

int main(int count, char **words) {
#ifdef LINKED
  return puts(ncclGetLastError()) < 0;
#else
  void *library = count == 2 ? dlopen(words[1], RTLD_NOW) : NULL;
  const char *(*who)(void) = library ? dlsym(library, "ncclGetLastError") : NULL;
  return !who || puts(who()) < 0;
#endif
}
