/* The memory that a case's ranks share with each other and with their supervisor. */
#ifndef BOARD_H
#define BOARD_H

#include <stdatomic.h>

#include "harness.h"

typedef struct {
  atomic_uint arrivals, events;
  atomic_bool failed, dies[MAX_RANKS];
  /* These point to literals, which forking leaves at the same address. */
  const char *_Atomic place[MAX_RANKS], *_Atomic skipped;
  char message[512];
} Board;

extern Board *board;
/* -1 in a thread that a case has started for itself. */
extern _Thread_local int this_rank;

/* Runs a case with its output on stdout and stderr, and tells whether it passed (supervisor.c). */
bool supervise(const Case *running, bool as_threads, int deadline_seconds);

#endif
