// The driver's cards, contexts, memory and modules, and NVML's view of the cards.

#include "standin.h"
#include <sys/mman.h>

pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
Card cards[MAX_CARDS];
__thread int current;

enum { NO_BINARY = 209, UNSUPPORTED_PTX = 222, LAUNCH_FAILED = 719 };

int cuGetErrorString(int error, const char **words) {
  switch (error) {
  case OUT_OF_MEMORY: *words = "out of memory"; break;
  case NO_BINARY: *words = "no kernel image is available for execution on the device"; break;
  case UNSUPPORTED_PTX: *words = "the provided PTX was compiled with an unsupported toolchain"; break;
  case LAUNCH_FAILED: *words = "unspecified launch failure"; break;
  default: *words = "invalid argument";
  }
  return 0;
}

int cuInit(unsigned flags) { return 0; }
int cuDriverGetVersion(int *version) { return *version = number("STANDIN_CUDA"), 0; }
int cuDeviceGetCount(int *count) { return *count = number("STANDIN_CARDS"), 0; }
int cuDeviceGet(int *card, int index) { return *card = index, 0; }
int cuDeviceGetName(char *name, int room, int card) { return snprintf(name, room, "Stand-in"), 0; }
int cuDeviceTotalMem_v2(size_t *bytes, int card) { return *bytes = number("STANDIN_BYTES"), 0; }

int cuDeviceGetUuid_v2(char *uuid, int card) {
  memset(uuid, 0, 16);
  uuid[15] = card;
  return 0;
}

// shared_bytes is a multiprocessor's shared memory, as the CUDA programming guide lists it.
static int shared_bytes(int arch) {
  return (arch == 80 || arch == 87 ? 164 : arch >= 90 && arch < 120 ? 228 : 100) << 10;
}

int cuDeviceGetAttribute(int *value, int attribute, int card) {
  enum {
    MULTIPROCESSORS = 16,
    INTEGRATED = 18,
    MAJOR = 75,
    MINOR = 76,
    SHARED_PER_MULTIPROCESSOR = 81,
    VIRTUAL_MEMORY = 102
  };
  int arch = number("STANDIN_ARCH");
  switch (attribute) {
  case MULTIPROCESSORS: return *value = 108, 0;
  case INTEGRATED: return *value = setting_is("STANDIN_UNIFIED", "true"), 0;
  case MAJOR: return *value = arch / 10, 0;
  case MINOR: return *value = arch % 10, 0;
  case SHARED_PER_MULTIPROCESSOR: return *value = shared_bytes(arch), 0;
  case VIRTUAL_MEMORY: return *value = !setting_is("STANDIN_VIRTUAL_GPU", "true"), 0;
  }
  return INVALID_VALUE;
}

// A context's handle, like NVML's for a device, is the address of its Card.
int cuDevicePrimaryCtxRetain(Card **context, int card) { return *context = &cards[card], 0; }
int cuCtxCreate_v2(Card **context, unsigned flags, int card) { return *context = &cards[current = card], 0; }
int cuCtxSetCurrent(Card *context) { return current = context - cards, 0; }
int cuDevicePrimaryCtxRelease_v2(int card) { return 0; }
int cuCtxDestroy_v2(Card *context) { return 0; }

// All memory is the host's, and costs nothing until it is written.
typedef struct Allocation {
  char *at;
  size_t bytes;
  struct Allocation *next;
} Allocation;

static Allocation *allocations;

static int allocate(const char *call, char **at, size_t bytes) {
  LOCKED;
  may_block(call);
  if (bytes == 0) return INVALID_VALUE;
  *at = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (*at == MAP_FAILED) return OUT_OF_MEMORY;
  Allocation *made = malloc(sizeof *made);
  *made = (Allocation){*at, bytes, allocations};
  allocations = made;
  return cards[current].error;
}

// release leaves the memory mapped, since queued work may still use it.
static int release(const char *call, char *at) {
  LOCKED;
  frees(call);
  for (Allocation *a = allocations; a; a = a->next)
    if (a->at == at && a->bytes > 0) {
      report("freed %d %zu", getpid(), a->bytes);
      return a->bytes = 0, cards[current].error;
    }
  return INVALID_VALUE;
}

int cuMemAlloc_v2(char **at, size_t bytes) { return allocate("cuMemAlloc", at, bytes); }
int cuMemHostAlloc(char **at, size_t bytes, unsigned flags) {
  enum { UPLOADER_BYTES = 4 << 20 };
  if (bytes == UPLOADER_BYTES) report("readied %d stages", getpid());
  return allocate("cuMemHostAlloc", at, bytes);
}
int cuMemFree_v2(char *at) { return release("cuMemFree", at); }
int cuMemFreeHost(char *at) { return release("cuMemFreeHost", at); }

void check_range(const char *call, const char *at, size_t bytes) {
  for (Allocation *a = allocations; a; a = a->next)
    if (at >= a->at && at + bytes <= a->at + a->bytes) return;
  if (bytes > 0) report("violation card %d gives %s %zu bytes that lie in no one allocation", current, call, bytes);
}

// The handle of a module, and of each of its kernels, is the architecture that it was compiled for.
int cuModuleLoadData(intptr_t *module, const char *image) {
  LOCKED;
  loads_code("cuModuleLoadData");
  char kind[16];
  int target, version, arch = number("STANDIN_ARCH");
  if (sscanf(image, "NVRTC %d %15[a-z]_%d", &version, kind, &target) != 3) return INVALID_VALUE;
  bool ptx = strcmp(kind, "compute") == 0;
  if (target > arch || (!ptx && target / 10 != arch / 10)) return NO_BINARY;
  if (ptx && version > number("STANDIN_CUDA")) return UNSUPPORTED_PTX;
  report("loaded %s", image);
  report("readied %d module", getpid());
  return *module = target, cards[current].error;
}

// The driver loads each kernel only when it is asked for.
int cuModuleGetFunction(intptr_t *kernel, intptr_t module, const char *name) {
  LOCKED;
  loads_code("cuModuleGetFunction");
  return *kernel = module, 0;
}

int cuModuleUnload(intptr_t module) {
  LOCKED;
  frees("cuModuleUnload");
  return 0;
}

int cuFuncSetAttribute(intptr_t kernel, int attribute, int value) {
  enum { MAX_DYNAMIC_SHARED = 8, RESERVED_BYTES = 1 << 10 };
  bool too_much = attribute == MAX_DYNAMIC_SHARED && value > shared_bytes(number("STANDIN_ARCH")) - RESERVED_BYTES;
  return too_much ? INVALID_VALUE : 0;
}

int cuTensorMapEncodeTiled(void) { return 0; }

enum { NVML_NOT_SUPPORTED = 3, NVML_NOT_FOUND = 6 };

#define UUID "GPU-00000000-0000-0000-0000-0000000000%02x"

const char *nvmlErrorString(int error) { return error == NVML_NOT_SUPPORTED ? "Not Supported" : "Not Found"; }
int nvmlInit_v2(void) { return 0; }
int nvmlSystemGetDriverVersion(char *version, unsigned room) { return snprintf(version, room, "stand-in"), 0; }
int nvmlDeviceGetCount_v2(int *count) { return cuDeviceGetCount(count); }
int nvmlDeviceGetHandleByIndex_v2(int index, Card **card) { return *card = &cards[index], 0; }
int nvmlDeviceGetName(Card *card, char *name, unsigned room) { return cuDeviceGetName(name, room, card - cards); }
int nvmlDeviceGetUUID(Card *card, char *uuid, unsigned room) {
  return snprintf(uuid, room, UUID, (int)(card - cards)), 0;
}
int nvmlDeviceGetMigMode(Card *card, unsigned *mode, unsigned *pending) { return NVML_NOT_SUPPORTED; }

int nvmlDeviceGetVirtualizationMode(Card *card, unsigned *mode) {
  enum { NONE = 0, VIRTUAL_GPU = 2 };
  return *mode = setting_is("STANDIN_VIRTUAL_GPU", "true") ? VIRTUAL_GPU : NONE, 0;
}

int nvmlDeviceGetHandleByUUID(const char *uuid, Card **card) {
  unsigned index;
  return sscanf(uuid, UUID, &index) == 1 ? nvmlDeviceGetHandleByIndex_v2(index, card) : NVML_NOT_FOUND;
}

int nvmlDeviceGetCudaComputeCapability(Card *card, int *major, int *minor) {
  *major = number("STANDIN_ARCH") / 10, *minor = number("STANDIN_ARCH") % 10;
  return 0;
}

typedef struct {
  unsigned version;
  size_t total, reserved, free, used;
} Memory;

int nvmlDeviceGetMemoryInfo_v2(Card *card, Memory *memory) {
  if (setting_is("STANDIN_UNIFIED", "true")) return NVML_NOT_SUPPORTED;
  *memory = (Memory){memory->version, .total = number("STANDIN_BYTES"), .free = number("STANDIN_BYTES")};
  return 0;
}
