/* Verdicts and events. No wait here has a limit of its own: the supervisor's deadline ends them all. */
#include "board.h"

#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

Board *board;
_Thread_local int this_rank = -1;

void reach(const char *place) {
  if (this_rank >= 0) board->place[this_rank] = place;
}

void fail(const char *format, ...) {
  char text[2048];
  va_list values;
  va_start(values, format);
  vsnprintf(text, sizeof text, format, values);
  va_end(values);
  dprintf(STDOUT_FILENO, "rank %d: %s\n", this_rank, text);
  board->failed = true;
}

void give_up(void) { _exit(1); }

void skip_part(const char *reason) { board->skipped = reason; }

void die(void) {
  board->dies[this_rank] = true;
  raise(SIGKILL);
}

void expect_result(const char *place, int result, int expected) {
  if (result == expected) return;
  fail("%s gave %d, not %d; the last error is \"%s\"", place, result, expected, ncclGetLastError(NULL));
}

void check_result(const char *place, int result) {
  expect_result(place, result, ncclSuccess);
  if (result != ncclSuccess) give_up();
}

void expect_equal(const char *place, long long value, long long expected) {
  if (value != expected) fail("%s is %lld, not %lld", place, value, expected);
}

void expect_part(const char *place, const char *text, const char *part) {
  if (!text || !strstr(text, part)) fail("%s is \"%s\", which lacks \"%s\"", place, text ? text : "(null)", part);
}

void relax(void) { nanosleep(&(struct timespec){.tv_nsec = 200000}, NULL); }

void meet(const Rank *me) {
  const unsigned full = (board->arrivals++ / me->ranks + 1) * me->ranks;
  while (board->arrivals < full) relax();
}

void share(const Rank *me, void *bytes, size_t length) {
  if (me->rank == 0) memcpy(board->message, bytes, length);
  meet(me);
  memcpy(bytes, board->message, length);
  meet(me);
}

void announce(int event) { board->events |= 1u << event; }

void await(int event) {
  while (!(board->events & 1u << event)) relax();
}

void await_log(const char *text) {
  reach(AT("waiting for words on stderr"));
  for (char log[1 << 16];; relax()) {
    /* The runner has made stderr a file. */
    const ssize_t length = pread(STDERR_FILENO, log, sizeof log, 0);
    if (length > 0 && memmem(log, length, text, strlen(text))) return;
  }
}
