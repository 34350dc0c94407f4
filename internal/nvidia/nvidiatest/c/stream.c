// The driver's streams, events and graphs. Work runs as soon as nothing holds it up, on whichever thread is calling.

#include "standin.h"
#include <sys/mman.h>

enum { CAPTURE_UNSUPPORTED = 900 };

typedef struct Event {
  int card;
  long marked, reached; // How many times it has been recorded, and how many of those its stream has come to.
  long launched;        // The stream's count of NCCL launches at the latest mark.
} Event;

static Stream *streams;

static Op *append(Ops *ops, Op op) {
  Op *added = malloc(sizeof op);
  *added = op;
  added->next = NULL;
  *(ops->first ? &ops->last->next : &ops->first) = added;
  return ops->last = added;
}

// fill gives back the whole pages that it zeroes, so that clearing a large region costs no memory.
static void fill(char *at, int value, size_t bytes) {
  size_t page = getpagesize(), head = -(uintptr_t)at % page;
  if (value == 0 && bytes >= head + page) {
    size_t whole = (bytes - head) / page * page;
    memset(at, 0, head);
    madvise(at + head, whole, MADV_DONTNEED);
    at += head + whole, bytes -= head + whole;
  }
  memset(at, value, bytes);
}

// run reports whether the op at the head of a stream is done.
static bool run(Stream *stream, Op *op) {
  switch (op->kind) {
  case COPY:
    for (size_t row = 0; row < op->rows; row++)
      memmove(op->to + row * op->to_pitch, op->from + row * op->from_pitch, op->width);
    return true;
  case FILL: return fill(op->to, op->value, op->width), true;
  case RECORD:
    if (op->ends_step && inject_fault(stream->card)) return false;
    return op->event->reached = op->mark, true;
  case WAIT: return op->event->reached >= op->mark;
  case NCCL: return run_transfers(stream, op);
  }
  abort();
}

// advance runs all the work that can run. A pass that finishes no op may still complete a message, so it takes two
// such passes to be sure.
void advance(void) {
  for (int quiet = 0; quiet < 2; quiet++)
    for (Stream *s = streams; s; s = s->next)
      for (Op *op; (op = s->queued.first) && !cards[s->card].stuck && run(s, op); quiet = -1) {
        s->queued.first = op->next;
        if (op->kind == RECORD || !op->next) pthread_cond_broadcast(&changed);
        free(op);
      }
}

int submit(Stream *stream, Op op) {
  if (stream->card != current) report("violation card %d's stream is used in card %d's context", stream->card, current);
  if (cards[stream->card].error) return cards[stream->card].error;
  if (stream->recording) {
    if (op.kind == NCCL && !stream->capture) stream->capture = ++cards[stream->card].captures;
    for (int i = 0; i < op.transfer_count; i++) op.transfers[i].capture = stream->capture;
    append(stream->recording, op);
    return 0;
  }
  Op *queued = append(&stream->queued, op);
  if (op.kind == NCCL) queue_transfers(stream, queued);
  advance();
  return 0;
}

int cuStreamCreate(Stream **stream, unsigned flags) {
  LOCKED;
  *stream = malloc(sizeof(Stream));
  **stream = (Stream){.card = current, .next = streams};
  streams = *stream;
  return 0;
}

int cuStreamDestroy_v2(Stream *stream) { return 0; }

// seen notes that the program knows a card's NCCL launches up to this one to have finished.
static int seen(Card *card, long launched) {
  if (card->awaited < launched) card->awaited = launched;
  return card->error;
}

static int drain(Stream *stream) {
  if (stream->recording) return CAPTURE_UNSUPPORTED;
  while (stream->queued.first && !cards[stream->card].error) pthread_cond_wait(&changed, &lock);
  return seen(&cards[stream->card], stream->launched);
}

int cuStreamSynchronize(Stream *stream) {
  LOCKED;
  return drain(stream);
}

int cuEventCreate(Event **event, unsigned flags) { return *event = calloc(1, sizeof(Event)), 0; }
int cuEventDestroy_v2(Event *event) { return 0; }

// An event that follows NCCL's work is taken to end a step.
int cuEventRecord(Event *event, Stream *stream) {
  LOCKED;
  Traffic t = stream->traffic;
  bool ends_step = serving() && t.summed + t.sent > 0;
  if (ends_step) report("step %d %zu %zu %zu %d", stream->card, t.input, t.summed, t.sent, t.replayed);
  stream->traffic = (Traffic){0};
  event->card = stream->card, event->launched = stream->launched;
  return submit(stream, (Op){RECORD, .event = event, .mark = ++event->marked, .ends_step = ends_step});
}

int cuStreamWaitEvent(Stream *stream, Event *event, unsigned flags) {
  LOCKED;
  return submit(stream, (Op){WAIT, .event = event, .mark = event->marked});
}

int cuEventSynchronize(Event *event) {
  LOCKED;
  Event then = *event;
  while (event->reached < then.marked && !cards[then.card].error) pthread_cond_wait(&changed, &lock);
  return seen(&cards[then.card], then.launched);
}

int cuMemsetD8Async(char *at, unsigned char value, size_t bytes, Stream *stream) {
  LOCKED;
  check_range("cuMemsetD8Async", at, bytes);
  return submit(stream, (Op){FILL, .to = at, .width = bytes, .value = value});
}

int cuMemcpyAsync(char *to, char *from, size_t bytes, Stream *stream) {
  LOCKED;
  check_range("cuMemcpyAsync", to, bytes);
  check_range("cuMemcpyAsync", from, bytes);
  if (!stream->recording && stream->traffic.input < bytes) stream->traffic.input = bytes;
  return submit(stream, (Op){COPY, to, from, bytes, .rows = 1});
}

// Side is half of CUDA_MEMCPY2D.
typedef struct {
  size_t x, y;
  int kind;
  char *host, *at, *array;
  size_t pitch;
} Side;

typedef struct {
  Side from, to;
  size_t width, rows;
} Copy2D;

int cuMemcpy2DAsync_v2(const Copy2D *c, Stream *stream) {
  LOCKED;
  check_range("cuMemcpy2DAsync", c->to.at, (c->rows - 1) * c->to.pitch + c->width);
  check_range("cuMemcpy2DAsync", c->from.at, (c->rows - 1) * c->from.pitch + c->width);
  return submit(stream, (Op){COPY, c->to.at, c->from.at, c->width, c->rows, c->to.pitch, c->from.pitch});
}

// A copy to or from memory that isn't pinned waits for the stream, as the driver's may.
static int copy_now(char *to, const char *from, const char *on_card, size_t bytes, Stream *stream) {
  LOCKED;
  check_range("a copy", on_card, bytes);
  int error = drain(stream);
  if (!error) memcpy(to, from, bytes);
  stream->traffic = (Traffic){0}; // No step does this, so what came before was a self-test.
  return error;
}

int cuMemcpyHtoDAsync_v2(char *to, char *from, size_t bytes, Stream *s) { return copy_now(to, from, to, bytes, s); }
int cuMemcpyDtoHAsync_v2(char *to, char *from, size_t bytes, Stream *s) { return copy_now(to, from, from, bytes, s); }

// Launch is CUlaunchConfig.
typedef struct {
  unsigned grid[3], block[3], shared_bytes;
  Stream *stream;
  void *attributes;
  unsigned attribute_count;
} Launch;

// A kernel's handle is its architecture. The only attribute that hotseat gives is the one that starts a kernel early.
int cuLaunchKernelEx(const Launch *launch, intptr_t kernel, void **args, void **extra) {
  LOCKED;
  if (launch->attribute_count > 0 && kernel < 90)
    report("violation a kernel for architecture %d starts early, but can't wait for its inputs", (int)kernel);
  launches_kernel();
  return cards[launch->stream->card].error;
}

int cuStreamBeginCapture_v2(Stream *stream, int mode) {
  LOCKED;
  stream->recording = calloc(1, sizeof(Ops)), stream->capture = 0;
  return 0;
}

int cuStreamEndCapture(Stream *stream, Ops **graph) {
  LOCKED;
  *graph = stream->recording, stream->recording = NULL;
  return 0;
}

static int blocking(const char *call) {
  LOCKED;
  may_block(call);
  return cards[current].error;
}

// Graph is a graph that can be launched.
typedef struct {
  Ops *ops;
  bool uploaded;
} Graph;

int cuGraphInstantiateWithFlags(Graph **graph, Ops *ops, uint64_t flags) {
  *graph = malloc(sizeof(Graph));
  **graph = (Graph){ops};
  return blocking("cuGraphInstantiate");
}

int cuGraphUpload(Graph *graph, Stream *stream) { return graph->uploaded = true, blocking("cuGraphUpload"); }
int cuGraphDestroy(Ops *ops) { return blocking("cuGraphDestroy"); }
int cuGraphExecDestroy(Graph *graph) { return blocking("cuGraphExecDestroy"); }

int cuGraphLaunch(Graph *graph, Stream *stream) {
  LOCKED;
  if (!graph->uploaded) may_block("cuGraphLaunch on a graph that isn't uploaded");
  graph->uploaded = stream->traffic.replayed = true;
  for (Op *op = graph->ops->first; op; op = op->next) submit(stream, *op);
  return cards[stream->card].error;
}
