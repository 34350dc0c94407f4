// NCCL, for one communicator whose members are all in this process.

#include "standin.h"

enum { SYSTEM_ERROR = 2, INVALID_ARGUMENT = 4, INVALID_USAGE = 5 };
enum { FLOAT16 = 6, FLOAT32 = 7, BFLOAT16 = 9 };

static const size_t type_bytes[] = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2}; // By ncclDataType_t.

int members;
static int joined, card_of[MAX_CARDS]; // By rank.
static bool linked[MAX_CARDS][MAX_CARDS];

// Meeting is an all-reduce or a message, from when the first card queues its part until the last has left.
typedef struct Meeting {
  int sender, receiver;              // Cards, or -1 for an all-reduce.
  int first;                         // The card that queued it first.
  int needed, queued, reached, left; // Counts of parts.
  struct {
    Transfer transfer;
    bool queued, reached;
  } parts[MAX_CARDS]; // An all-reduce's by card, or else the send and the receive.
  struct Meeting *next;
} Meeting;

static Meeting *incomplete; // Those that some card has yet to queue, oldest first.

// card_ahead gives a card that has queued something which another hasn't, or -1.
int card_ahead(void) { return incomplete ? incomplete->first : -1; }

static int part_of(const Transfer *t, int card) { return t->kind == ALL_REDUCE ? card : t->kind == RECEIVE; }

// compare checks a card's part against the one that was queued first.
static void compare(const Meeting *m, const Transfer *mine, int card) {
  const Transfer *theirs = &m->parts[mine->kind == ALL_REDUCE ? m->first : mine->kind == SEND].transfer;
  if (mine->count != theirs->count || mine->type != theirs->type)
    report("violation card %d queues %zu values of type %d where card %d queued %zu of type %d", card, mine->count,
           mine->type, m->first, theirs->count, theirs->type);
  if (!mine->capture != !theirs->capture)
    report("violation card %d replays a graph where card %d launches directly", mine->capture ? card : m->first,
           mine->capture ? m->first : card);
  else if (mine->capture != theirs->capture)
    report("violation card %d replays its capture %d where card %d replays its capture %d", card, mine->capture,
           m->first, theirs->capture);
}

// join adds a card's part to the oldest meeting that lacks it, or to a new one.
static void join(Transfer *t, int card) {
  int sender = -1, receiver = -1, part = part_of(t, card);
  if (t->kind == SEND) sender = card, receiver = t->peer;
  if (t->kind == RECEIVE) sender = t->peer, receiver = card;
  Meeting **link = &incomplete, *m;
  while ((m = *link) && (m->sender != sender || m->receiver != receiver || m->parts[part].queued)) link = &m->next;
  if (m) {
    compare(m, t, card);
  } else {
    m = *link = malloc(sizeof *m);
    *m = (Meeting){sender, receiver, .first = card, .needed = sender < 0 ? members : 2};
  }
  t->meeting = m, m->parts[part].transfer = *t, m->parts[part].queued = true;
  if (++m->queued < m->needed) return;
  *link = m->next;
  if (sender < 0 && link != &incomplete)
    report("violation a message from card %d to card %d has only one end queued before the next all-reduce",
           incomplete->sender, incomplete->receiver);
}

void queue_transfers(Stream *stream, Op *op) {
  stream->launched = ++cards[stream->card].launched;
  for (Transfer *t = op->transfers; t < op->transfers + op->transfer_count; t++) {
    join(t, stream->card);
    size_t bytes = t->count * type_bytes[t->type];
    if (t->kind == ALL_REDUCE && (t->type == FLOAT16 || t->type == BFLOAT16))
      stream->traffic.summed += bytes;
    else if (t->kind == ALL_REDUCE)
      stream->traffic.sent += 2 * bytes * (members - 1) / members;
    else if (t->kind == SEND && t->peer != stream->card)
      stream->traffic.sent += bytes;
  }
}

// carry_out moves a meeting's values. Once kernels run, the values mean nothing, so it spares the time.
static void carry_out(Meeting *m) {
  Transfer *first = &m->parts[m->sender < 0 ? m->first : 0].transfer;
  if (serving()) return;
  if (m->sender >= 0) {
    memmove(m->parts[1].transfer.to, first->from, first->count * type_bytes[first->type]);
    return;
  }
  for (size_t i = 0; first->type == FLOAT32 && i < first->count; i++) {
    float sum = 0;
    for (int rank = 0; rank < members; rank++) sum += ((float *)m->parts[card_of[rank]].transfer.from)[i];
    for (int rank = 0; rank < members; rank++) ((float *)m->parts[card_of[rank]].transfer.to)[i] = sum;
  }
}

static bool links_hang(void) {
  return setting_is("STANDIN_LINKS", "hang") ||
         (setting_is("STANDIN_LINKS", "hang-with-peer-access") && !setting_is("NCCL_P2P_DISABLE", "1"));
}

// run_transfers reports whether a launch at the head of its stream is done, which needs its peers' to be at theirs.
bool run_transfers(Stream *stream, Op *op) {
  if (cards[stream->card].aborted) return true;
  bool done = true;
  for (Transfer *t = op->transfers; t < op->transfers + op->transfer_count; t++) {
    Meeting *m = t->meeting;
    bool *reached = &m->parts[part_of(t, stream->card)].reached;
    if (!*reached && !links_hang()) {
      *reached = true;
      if (++m->reached == m->needed) carry_out(m);
    }
    done = done && m->reached == m->needed;
  }
  for (Transfer *t = op->transfers; done && t < op->transfers + op->transfer_count; t++)
    if (++t->meeting->left == t->meeting->needed) free(t->meeting);
  return done;
}

const char *ncclGetErrorString(int error) {
  return error == SYSTEM_ERROR ? "unhandled system error" : error ? "invalid usage" : "no error";
}

const char *ncclGetLastError(Card *comm) { return ""; }
int ncclGetVersion(int *version) { return *version = 22703, 0; }

typedef struct {
  char bytes[128];
} UniqueId;

static const UniqueId invitation = {"an invitation", .bytes[127] = 1};

int ncclGetUniqueId(UniqueId *id) { return *id = invitation, 0; }

// A communicator's handle is the address of its Card.
int ncclCommInitRank(Card **comm, int size, UniqueId id, int rank) {
  LOCKED;
  if (memcmp(&id, &invitation, sizeof id) != 0 || rank >= size) return INVALID_ARGUMENT;
  if (getenv("NCCL_DEBUG")) { // NCCL writes to standard output, unless it is given a file.
    FILE *out = getenv("NCCL_DEBUG_FILE") ? fopen(getenv("NCCL_DEBUG_FILE"), "ae") : stdout;
    if (out) fprintf(out, "NCCL INFO rank %d of %d joins\n", rank, size), fflush(out);
  }
  members = size, card_of[rank] = current, *comm = &cards[current];
  if (++joined == size) report("connected %d cards", size);
  pthread_cond_broadcast(&changed);
  while (joined < size) pthread_cond_wait(&changed, &lock);
  return 0;
}

int ncclCommGetAsyncError(Card *comm, int *error) {
  LOCKED;
  if (comm->aborted) report("violation card %d's communicator is polled after it was freed", (int)(comm - cards));
  return *error = comm->async_error, 0;
}

int ncclCommAbort(Card *comm) {
  LOCKED;
  comm->aborted = true;
  advance();
  return 0;
}

// The group that this thread is gathering, which becomes one launch.
static __thread struct {
  int depth;
  Stream *stream;
  Op op;
} group;

int ncclGroupStart(void) { return group.depth++, 0; }

int ncclGroupEnd(void) {
  LOCKED;
  if (group.depth == 0) return INVALID_USAGE;
  if (--group.depth > 0 || group.op.transfer_count == 0) return 0;
  group.op.kind = NCCL;
  int error = submit(group.stream, group.op);
  group.op.transfer_count = 0;
  return error ? SYSTEM_ERROR : 0;
}

static int add_to_group(const char *call, Transfer t, Stream *stream) {
  LOCKED;
  if (group.op.transfer_count == 2 * MAX_CARDS || t.peer < 0 || t.peer >= members) return INVALID_ARGUMENT;
  t.peer = card_of[t.peer];
  if (t.from) check_range(call, t.from, t.count * type_bytes[t.type]);
  if (t.to) check_range(call, t.to, t.count * type_bytes[t.type]);
  if (t.kind == SEND && t.peer != current) {
    // NCCL allocates the buffers between two cards at their first message.
    if (!linked[current][t.peer] && serving())
      report("violation card %d first sends to card %d while serving", current, t.peer);
    linked[current][t.peer] = true;
  }
  group.stream = stream, group.op.transfers[group.op.transfer_count++] = t;
  return 0;
}

static int transfer(const char *call, Transfer t, Stream *stream) {
  ncclGroupStart();
  int refused = add_to_group(call, t, stream), failed = ncclGroupEnd();
  return refused ? refused : failed;
}

int ncclAllReduce(char *from, char *to, size_t count, int type, int op, Card *comm, Stream *stream) {
  return transfer("ncclAllReduce", (Transfer){ALL_REDUCE, from, to, count, type}, stream);
}

int ncclSend(char *from, size_t count, int type, int peer, Card *comm, Stream *stream) {
  return transfer("ncclSend", (Transfer){SEND, from, NULL, count, type, peer}, stream);
}

int ncclRecv(char *to, size_t count, int type, int peer, Card *comm, Stream *stream) {
  return transfer("ncclRecv", (Transfer){RECEIVE, NULL, to, count, type, peer}, stream);
}
