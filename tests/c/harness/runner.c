/* The command line: picks cases, runs several at once, and reports. This process never touches CUDA, so it may fork. */
#include <dlfcn.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "board.h"

static const char USAGE[] =
    "usage: %s [OPTION...] oxccl|nvidia [WORD...]\n"
    "Fails unless that library answers. Runs the cases whose names hold one of the words, or else all.\n"
    "  -j N  cases at once (2)\n"
    "  -d S  each case's deadline in seconds (120)\n"
    "  -t    ranks are threads, where a case allows it\n"
    "  -v    show the output of cases that pass\n"
    "  -l    only list the cases\n";

typedef struct {
  Case what;
  Board *board;
  pid_t supervisor;
  int output, log;
  double start;
} Run;

static Run runs[128];
static int run_count, passed, failed, skipped;
static int jobs = 2, deadline = 120;
static bool as_threads, verbose, only_list;

void add_case(Case added) {
  if (run_count == LENGTH(runs) || added.ranks > MAX_RANKS) abort();
  runs[run_count++].what = added;
}

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + time.tv_nsec * 1e-9;
}

/* Both may be loaded, so it is not enough that oxccl's own name resolves: it must lie beside the NCCL names. */
static bool answers(const char *wanted) {
  Dl_info nccl, own;
  void *own_name = dlsym(RTLD_DEFAULT, "oxcclGetVersion");
  if (!dladdr(dlsym(RTLD_DEFAULT, "ncclAllReduce"), &nccl)) return false;
  const char *found = own_name && dladdr(own_name, &own) && own.dli_fbase == nccl.dli_fbase ? "oxccl" : "nvidia";
  printf("library: %s (%s); %s memory; ranks are %s\n", found, nccl.dli_fname, on_gpu ? "GPU" : "host",
         as_threads ? "threads" : "processes");
  return strcmp(found, wanted) == 0;
}

static int new_file(void) {
  const int file = memfd_create("output", MFD_CLOEXEC);
  if (file < 0 || fcntl(file, F_SETFL, O_APPEND) < 0) perror("memfd_create"), exit(1);
  return file;
}

static void start(Run *run) {
  run->board = mmap(NULL, sizeof(Board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  run->output = new_file();
  run->log = new_file();
  run->start = now();
  if (run->board == MAP_FAILED || (run->supervisor = fork()) < 0) perror("starting a case"), exit(1);
  if (run->supervisor) return;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  dup2(run->output, STDOUT_FILENO);
  dup2(run->log, STDERR_FILENO);
  board = run->board;
  _exit(!supervise(&run->what, as_threads && !(run->what.needs & NEEDS_PROCESSES), deadline));
}

static void drain_file(int descriptor, bool show) {
  FILE *file = fdopen(descriptor, "r");
  rewind(file);
  for (char line[4096]; show && fgets(line, sizeof line, file);) printf("    %s", line);
  fclose(file);
}

static void finish_one(void) {
  int status;
  const pid_t ended = wait(&status);
  Run *run = runs;
  while (run->supervisor != ended) run++;
  run->supervisor = 0;
  ++*(status ? &failed : &passed);
  printf("%-7s %s (%.1f s)\n", status ? "FAILED" : "ok", run->what.name, now() - run->start);
  if (run->board->skipped) printf("SKIPPED a part of it: %s\n", run->board->skipped);
  drain_file(run->output, status || verbose);
  drain_file(run->log, status || verbose);
}

static bool is_picked(const Case *candidate, char **words) {
  for (char **word = words; *word; word++)
    if (strstr(candidate->name, *word)) return true;
  return !*words;
}

static bool parse(int count, char **words) {
  for (int option; (option = getopt(count, words, "j:d:tvl")) != -1;) {
    if (option == '?') return false;
    if (option == 'j') jobs = atoi(optarg);
    if (option == 'd') deadline = atoi(optarg);
    as_threads |= option == 't';
    verbose |= option == 'v';
    only_list |= option == 'l';
  }
  return optind < count && jobs > 0 && deadline > 0;
}

int main(int count, char **words) {
  /* Nothing may be left in the buffer when a child inherits it. */
  setvbuf(stdout, NULL, _IOLBF, 0);
  if (!parse(count, words)) return fprintf(stderr, USAGE, words[0]), 2;
  if (!answers(words[optind])) return printf("FAILED: %s was to answer\n", words[optind]), 1;

  int picked = 0, running = 0;
  for (Run *run = runs; run < runs + run_count; run++) {
    if (!is_picked(&run->what, words + optind + 1)) continue;
    picked++;
    if (only_list) {
      puts(run->what.name);
    } else if (run->what.needs & (on_gpu ? NEEDS_NO_GPU : NEEDS_GPU)) {
      printf("SKIPPED %s: it is for %s memory\n", run->what.name, on_gpu ? "host" : "GPU");
      skipped++;
    } else {
      if (running == jobs) finish_one(), running--;
      start(run), running++;
    }
  }
  while (running--) finish_one();
  if (!picked) return fprintf(stderr, "no case has such a name\n"), 2;
  if (!only_list) printf("%d passed, %d failed, %d skipped\n", passed, failed, skipped);
  return failed != 0;
}
