// What the stand-ins for the driver, NVML, cuBLAS and NCCL share. They are one library under four names.
// One lock guards all of their state. Each entry point takes it, and the functions declared here expect it.

#include "report.h"
#include <pthread.h>

#pragma GCC visibility push(hidden)

enum { MAX_CARDS = 8 };
enum { INVALID_VALUE = 1, OUT_OF_MEMORY = 2 }; // Errors of the driver.

extern pthread_mutex_t lock;
extern pthread_cond_t changed;

static inline void unlock(int *unused) { pthread_mutex_unlock(&lock); }

// LOCKED holds the lock until the end of the block.
#define LOCKED __attribute__((cleanup(unlock))) int locked = pthread_mutex_lock(&lock)

typedef struct {
  bool stuck;      // Its streams make no progress.
  int error;       // What the driver's calls return once it has died.
  int async_error; // What ncclCommGetAsyncError gives.
  bool aborted;    // Its communicator is gone.
  long launched;   // How many NCCL launches it has queued.
  long awaited;    // How many of those the program has seen finish.
  int captures;    // How many graphs with NCCL's work it has recorded.
} Card;

extern Card cards[MAX_CARDS];
extern __thread int current; // The card of this thread's context.

// Transfer is one card's part in an all-reduce or a message.
typedef struct {
  enum { ALL_REDUCE, SEND, RECEIVE } kind;
  char *from, *to;
  size_t count;
  int type, peer;
  int capture;             // Which of the card's captures recorded it, from 1, or 0 if it is launched directly.
  struct Meeting *meeting; // Set once it is queued.
} Transfer;

// Op is a piece of work on a stream or in a graph. Kernels compute nothing, so they need none.
typedef struct Op {
  enum { COPY, FILL, RECORD, WAIT, NCCL } kind;
  char *to, *from;
  size_t width, rows, to_pitch, from_pitch;
  int value;
  struct Event *event;
  long mark;
  bool ends_step;
  int transfer_count;
  Transfer transfers[2 * MAX_CARDS];
  struct Op *next;
} Op;

typedef struct {
  Op *first, *last;
} Ops;

// Traffic is what a card has moved in the current step. nvidiatest.Step explains it.
typedef struct {
  size_t input, summed, sent;
  bool replayed;
} Traffic;

typedef struct Stream {
  int card;
  Ops queued;
  Ops *recording; // Set during a capture.
  int capture;    // The number of that capture, once it has NCCL's work.
  long launched;  // The card's count at the stream's latest NCCL launch.
  Traffic traffic;
  struct Stream *next;
} Stream;

// driver.c
void check_range(const char *call, const char *at, size_t bytes);

// stream.c
int submit(Stream *stream, Op op);
void advance(void);

// nccl.c
extern int members; // The size of the communicator, or 0 before NCCL has begun.
void queue_transfers(Stream *stream, Op *op);
bool run_transfers(Stream *stream, Op *op);
int card_ahead(void);

// rules.c
void may_block(const char *call);
void frees(const char *call);
void loads_code(const char *call);
void launches_kernel(void);
bool serving(void);
bool inject_fault(int card);

#pragma GCC visibility pop
