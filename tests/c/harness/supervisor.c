/* Starts one case's ranks, and ends them all when one fails or the deadline passes. */
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "board.h"

enum { MEMORY_BYTES = 32 << 20 };

static const Case *current;

static void *run_rank(void *number) {
  this_rank = (int)(intptr_t)number;
  reach(AT("setting up"));
  Rank me = {.rank = this_rank, .ranks = current->ranks, .stream = new_stream()};
  me.free_memory = allocate(MEMORY_BYTES);
  me.end_of_memory = me.free_memory + MEMORY_BYTES;
  meet(&me);
  current->body(&me);
  reach("its end");
  return NULL;
}

/* A process with the ranks from `first` up to `end`. */
static pid_t start(int first, int end) {
  const pid_t process = fork();
  if (process < 0) perror("fork"), exit(1);
  if (process) return process;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, NULL);
  pthread_t threads[MAX_RANKS];
  for (intptr_t rank = first + 1; rank < end; rank++)
    if (pthread_create(&threads[rank], NULL, run_rank, (void *)rank)) give_up();
  run_rank((void *)(intptr_t)first);
  for (int rank = first + 1; rank < end; rank++) pthread_join(threads[rank], NULL);
  /* Not _exit: a library that crashes or hangs while its process ends should fail the case. */
  exit(0);
}

/* Reaps the processes that have ended, and zeroes their IDs. False if one of them ended badly. */
static bool reap(pid_t *processes, int count, int *left) {
  for (int index = 0, status; index < count; index++) {
    if (!processes[index] || waitpid(processes[index], &status, WNOHANG) <= 0) continue;
    processes[index] = 0;
    --*left;
    if (status == 0 || board->dies[index]) continue;
    if (WIFSIGNALED(status)) dprintf(STDOUT_FILENO, "process %d died of signal %d\n", index, WTERMSIG(status));
    return false;
  }
  return true;
}

bool supervise(const Case *running, bool as_threads, int deadline_seconds) {
  current = running;
  sigset_t news;
  sigemptyset(&news);
  sigaddset(&news, SIGCHLD);
  sigaddset(&news, SIGALRM);
  sigprocmask(SIG_BLOCK, &news, NULL);
  alarm(deadline_seconds);

  const int count = as_threads ? 1 : running->ranks;
  pid_t processes[MAX_RANKS];
  for (int index = 0; index < count; index++) processes[index] = start(index, as_threads ? running->ranks : index + 1);

  bool well = true;
  for (int left = count; well && left;) {
    if (sigwaitinfo(&news, NULL) == SIGALRM) {
      dprintf(STDOUT_FILENO, "the deadline of %d s has passed\n", deadline_seconds);
      well = false;
    } else {
      well = reap(processes, count, &left);
    }
  }
  for (int rank = 0; !well && rank < running->ranks; rank++)
    dprintf(STDOUT_FILENO, "rank %d had reached %s\n", rank, board->place[rank] ? board->place[rank] : "nothing");
  for (int index = 0; index < count; index++)
    if (processes[index]) kill(processes[index], SIGKILL);
  while (wait(NULL) > 0) continue;
  return well && !board->failed;
}
