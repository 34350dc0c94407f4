// cuBLAS, which multiplies nothing. The real one may load a kernel for any shape that it hasn't met.

#include "standin.h"

enum { NOT_INITIALIZED = 1 };

typedef struct {
  int m, n, k, type, out_type;
} Shape;

typedef struct {
  Shape *known;
  int count;
} Handle;

const char *cublasGetStatusString(int status) { return "the library was not initialized"; }
int cublasSetMathMode(Handle *handle, int mode) { return 0; }
int cublasSetStream_v2(Handle *handle, Stream *stream) { return 0; }
int cublasSetWorkspace_v2(Handle *handle, char *at, size_t bytes) { return 0; }

int cublasCreate_v2(Handle **handle) {
  LOCKED;
  may_block("cublasCreate");
  report("readied %d cuBLAS", getpid());
  *handle = calloc(1, sizeof(Handle));
  return setting_is("STANDIN_BROKEN", "cuBLAS") ? NOT_INITIALIZED : 0;
}

int cublasDestroy_v2(Handle *handle) {
  LOCKED;
  frees("cublasDestroy");
  return 0;
}

int cublasGemmEx(Handle *handle, int transpose_a, int transpose_b, int m, int n, int k, float *alpha, char *a,
                 int a_type, int a_stride, char *b, int b_type, int b_stride, float *beta, char *c, int c_type) {
  LOCKED;
  Shape shape = {m, n, k, a_type, c_type};
  for (int i = 0; i < handle->count; i++)
    if (memcmp(&handle->known[i], &shape, sizeof shape) == 0) return 0;
  handle->known = realloc(handle->known, (handle->count + 1) * sizeof shape);
  handle->known[handle->count++] = shape;
  may_block("cublasGemmEx with a new shape");
  return 0;
}
