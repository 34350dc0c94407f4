// How the stand-ins hear from a test, and answer it. nvidiatest.go is the other end.

#define _GNU_SOURCE
#include <fcntl.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// Settings are read at each call, since hotseat changes NCCL's variables while it runs.
static inline bool setting_is(const char *name, const char *value) {
  const char *actual = getenv(name);
  return actual && strcmp(actual, value) == 0;
}

static inline long number(const char *name) { return getenv(name) ? atol(getenv(name)) : 0; }

// report adds a line to the log that all of a test's processes share. Its first word says what kind it is.
__attribute__((format(printf, 1, 2))) static inline void report(const char *format, ...) {
  char line[512];
  va_list args;
  va_start(args, format);
  vsnprintf(line, sizeof line - 1, format, args);
  va_end(args);
  strcat(line, "\n");
  int log = open(getenv("STANDIN_LOG"), O_WRONLY | O_APPEND | O_CLOEXEC);
  if (write(log, line, strlen(line)) < 0) abort();
  close(log);
}
