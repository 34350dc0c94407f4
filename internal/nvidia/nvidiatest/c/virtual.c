// The driver's virtual memory: reserved addresses, and the allocations that are mapped to them.

#include "standin.h"
#include <sys/mman.h>

enum { GRANULE = 2 << 20, PINNED = 1, ON_DEVICE = 1, READ_WRITE = 3 };

typedef struct {
  int kind, card;
} Location;

typedef struct {
  int kind, handle_kinds;
  Location location;
} Properties;

typedef struct {
  Location location;
  int flags;
} Access;

// A Piece is an allocation. Its memory is freed once it has been both released and unmapped.
typedef struct Piece {
  size_t bytes;
  int card;
  char *at; // Null unless it is mapped.
  bool released;
  struct Piece *next;
} Piece;

static Piece *pieces;
static long held[MAX_CARDS];

static bool is_here(Location location) { return location.kind == ON_DEVICE && location.card == current; }
static bool is_granules(size_t bytes) { return bytes > 0 && bytes % GRANULE == 0; }

static void count(int card, long bytes) { report("holds %d %ld", card, held[card] += bytes); }

// piece_at gives the piece that is mapped from an address, or null.
static Piece *piece_at(char *at) {
  Piece *piece = pieces;
  while (piece && piece->at != at) piece = piece->next;
  return piece;
}

// is_whole_pieces reports whether a range is mapped throughout, and cuts no piece in two.
static bool is_whole_pieces(char *at, size_t bytes) {
  char *end = at + bytes;
  for (Piece *piece; at < end && (piece = piece_at(at));) at += piece->bytes;
  return bytes > 0 && at == end;
}

int cuMemGetAllocationGranularity(size_t *granule, const Properties *properties, int option) {
  return *granule = GRANULE, 0;
}

int cuMemAddressReserve(char **at, size_t bytes, size_t alignment, char *wanted, uint64_t flags) {
  if (!is_granules(bytes) || setting_is("STANDIN_VIRTUAL_GPU", "true")) return INVALID_VALUE;
  *at = mmap(NULL, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return *at == MAP_FAILED ? OUT_OF_MEMORY : 0;
}

int cuMemAddressFree(char *at, size_t bytes) {
  LOCKED;
  frees("cuMemAddressFree");
  return piece_at(at) || munmap(at, bytes) ? INVALID_VALUE : 0;
}

int cuMemCreate(Piece **piece, size_t bytes, const Properties *properties, uint64_t flags) {
  LOCKED;
  may_block("cuMemCreate");
  if (!is_granules(bytes) || properties->kind != PINNED || !is_here(properties->location)) return INVALID_VALUE;
  long most = current == number("STANDIN_CARDS") - 1 ? number("STANDIN_CROWDED") : 0;
  if (most > 0 && held[current] + (long)bytes > most) return OUT_OF_MEMORY;
  *piece = malloc(sizeof **piece);
  **piece = (Piece){bytes, current, .next = pieces};
  pieces = *piece;
  count(current, bytes);
  return cards[current].error;
}

int cuMemRelease(Piece *piece) {
  LOCKED;
  piece->released = true;
  if (!piece->at) count(piece->card, -piece->bytes);
  return 0;
}

int cuMemMap(char *at, size_t bytes, size_t offset, Piece *piece, uint64_t flags) {
  LOCKED;
  if (offset != 0 || bytes != piece->bytes || piece->released || piece_at(at)) return INVALID_VALUE;
  return piece->at = at, 0;
}

int cuMemSetAccess(char *at, size_t bytes, const Access *access, size_t accesses) {
  LOCKED;
  may_block("cuMemSetAccess");
  bool valid = accesses == 1 && is_here(access->location) && access->flags == READ_WRITE && is_whole_pieces(at, bytes);
  return valid ? cards[current].error : INVALID_VALUE;
}

int cuMemUnmap(char *at, size_t bytes) {
  LOCKED;
  may_block("cuMemUnmap");
  if (!is_whole_pieces(at, bytes)) return INVALID_VALUE;
  for (char *end = at + bytes; at < end;) {
    Piece *piece = piece_at(at);
    at += piece->bytes, piece->at = NULL;
    if (piece->released) count(piece->card, -piece->bytes);
  }
  return cards[current].error;
}
