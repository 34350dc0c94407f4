// NVRTC, as a library of its own, built with its VERSION and the ARCHS that it knows.
// An image is a line of text, such as "NVRTC 12010 sm_86", which the stand-in for the driver reads.

#include "report.h"

enum { INVALID_OPTION = 5, COMPILATION = 6 };

static const int archs[] = {ARCHS};

enum { ARCH_COUNT = sizeof archs / sizeof *archs };

typedef struct {
  char name[64], image[64];
  const char *log;
} Program;

__attribute__((constructor)) static void opened(void) { report("opened NVRTC %d", VERSION); }

const char *nvrtcGetErrorString(int error) {
  return error == INVALID_OPTION ? "NVRTC_ERROR_INVALID_OPTION" : "NVRTC_ERROR_COMPILATION";
}

int nvrtcVersion(int *major, int *minor) { return *major = VERSION / 1000, *minor = VERSION % 1000 / 10, 0; }
int nvrtcGetNumSupportedArchs(int *count) { return *count = ARCH_COUNT, 0; }
int nvrtcGetSupportedArchs(int *out) { return memcpy(out, archs, sizeof archs), 0; }

int nvrtcCreateProgram(Program **program, const char *source, const char *name) {
  *program = calloc(1, sizeof(Program));
  snprintf((*program)->name, sizeof(*program)->name, "%s", name);
  return 0;
}

int nvrtcDestroyProgram(Program **program) { return free(*program), 0; }

int nvrtcCompileProgram(Program *program, int count, const char **options) {
  int arch = 0;
  for (int i = 0; i < count; i++)
    if (sscanf(options[i], "-arch=%*[a-z]_%d", &arch) == 1)
      snprintf(program->image, sizeof program->image, "NVRTC %d %s", VERSION, options[i] + strlen("-arch="));
  if (setting_is("STANDIN_BROKEN", program->name)) return program->log = "error: the test broke this file", COMPILATION;
  for (int i = 0; i < ARCH_COUNT; i++)
    if (archs[i] == arch) return program->log = "", 0;
  return program->log = "nvrtc: error: invalid value for --gpu-architecture (-arch)", INVALID_OPTION;
}

int nvrtcGetProgramLogSize(Program *program, size_t *size) { return *size = strlen(program->log) + 1, 0; }
int nvrtcGetProgramLog(Program *program, char *out) { return strcpy(out, program->log), 0; }
int nvrtcGetCUBINSize(Program *program, size_t *size) { return *size = strlen(program->image) + 1, 0; }
int nvrtcGetCUBIN(Program *program, char *out) { return strcpy(out, program->image), 0; }
int nvrtcGetPTXSize(Program *program, size_t *size) { return nvrtcGetCUBINSize(program, size); }
int nvrtcGetPTX(Program *program, char *out) { return nvrtcGetCUBIN(program, out); }
