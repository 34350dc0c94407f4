// The rules for a process that drives several cards.
//
// An NCCL kernel spins until every card has launched its own. A call that allocates, frees or loads code may wait for
// running kernels while it holds a lock that the other cards need in order to launch. If the two meet, nothing ever
// moves again. See issues 48, 613 and 744 of NVIDIA/nccl.

#include "standin.h"
#include <dirent.h>
#include <sys/syscall.h>

static bool launched_kernel; // Since NCCL began.
static int held[MAX_CARDS];  // How many threads of each card are in hold_back.

// connected reports whether the rules apply, which is from NCCL's start until the program begins to close it.
static bool connected(void) {
  for (int card = 0; card < MAX_CARDS; card++)
    if (cards[card].aborted) return false;
  return members > 1;
}

bool serving(void) { return connected() && launched_kernel; }

void launches_kernel(void) { launched_kernel = members > 0; }

// others_idle reports whether every other thread sleeps. One that is only waiting for a processor doesn't.
static bool others_idle(void) {
  bool idle = true;
  DIR *threads = opendir("/proc/self/task");
  for (struct dirent *entry; idle && (entry = readdir(threads));) {
    int id = atoi(entry->d_name);
    char path[64], state = 'S';
    snprintf(path, sizeof path, "/proc/self/task/%d/stat", id);
    FILE *stat = id == 0 || id == syscall(SYS_gettid) ? NULL : fopen(path, "re");
    if (!stat) continue;
    idle = fscanf(stat, "%*d (%*[^)]) %c", &state) != 1 || state != 'R';
    fclose(stat);
  }
  closedir(threads);
  return idle;
}

static bool later_card_is_held(void) {
  for (int card = current + 1; card < MAX_CARDS; card++)
    if (held[card]) return true;
  return false;
}

// hold_back keeps this card in its call until the others have gone as far as they can, so that a launch which could
// meet the call does. Of several cards in such calls, only the last is held.
static void hold_back(void) {
  enum { IDLE_LOOKS = 2, MOST_LOOKS = 1000, PAUSE_MICROSECONDS = 200 };
  held[current]++;
  for (int looks = 0, idle = 0; idle < IDLE_LOOKS && looks < MOST_LOOKS; looks++) {
    if (card_ahead() >= 0 || later_card_is_held()) break;
    pthread_mutex_unlock(&lock);
    usleep(PAUSE_MICROSECONDS);
    idle = others_idle() ? idle + 1 : 0;
    pthread_mutex_lock(&lock);
  }
  held[current]--;
}

// may_block checks a call that may wait for the cards' kernels.
void may_block(const char *call) {
  if (!connected()) return;
  // Only by waiting for its own NCCL work can a card know that the others have launched theirs.
  if (cards[current].awaited < cards[current].launched) {
    report("violation card %d calls %s before it has seen its own NCCL work finish", current, call);
    return;
  }
  hold_back();
  if (connected() && card_ahead() >= 0)
    report("violation card %d calls %s while card %d has NCCL work pending that not all cards have queued", current,
           call, card_ahead());
}

void frees(const char *call) {
  if (serving()) report("violation card %d calls %s while serving", current, call);
  may_block(call);
}

void loads_code(const char *call) {
  if (connected()) report("violation card %d calls %s after NCCL has begun", current, call);
}

// inject_fault carries out the fault that the test has asked for, if it is this card's, and reports whether it did.
bool inject_fault(int card) {
  enum { LAUNCH_FAILED = 719, NCCL_SYSTEM_ERROR = 2 };
  char fault[16];
  int wanted;
  FILE *file = fopen(getenv("STANDIN_FAULT"), "re");
  if (!file) return false;
  if (fscanf(file, "%15s %d", fault, &wanted) == 2 && wanted == card) {
    unlink(getenv("STANDIN_FAULT"));
    cards[card].stuck = true;
    if (strcmp(fault, "dies") == 0) cards[card].error = LAUNCH_FAILED;
    if (strcmp(fault, "loses-link") == 0) cards[card].async_error = NCCL_SYSTEM_ERROR;
    pthread_cond_broadcast(&changed);
  }
  fclose(file);
  return cards[card].stuck;
}
