// Norms of whole rows, and the additions to the residual that come just before them. A block takes a row.
#include "common.cuh"
#include "step.cuh"
#include "e4m3.cuh"

// A norm, or none if it has no weight. norms.go writes this struct and the next two.
struct Norm {
  const Narrow *weight, *bias;
  int centred;
  float epsilon, offset;
};

// A sum over ranks: bias, and count terms that lie stride apart. With replace, it is added to zero and not to x.
struct Sum {
  const Narrow *terms, *bias;
  u64 stride;
  int count, replace;
};

// As device.Addition: x becomes (x + scale * norm(y)) * factor. y is the Sum, plus wideTerm if there is one.
struct Addition {
  Norm norm;
  const float *wideTerm, *factor;
  float scale;
};

constexpr int EIGHTS = 2;        // Of its row, that a thread of addNorm keeps in registers.
constexpr int TERMS_AT_ONCE = 3; // Of a sum, after its first, whose loads are in flight together.

INLINE int columnOf(int eight) { return (eight * blockDim.x + threadIdx.x) * 8; }

// Centres the row that the block holds, if asked, and gives its norm's scale. Columns past cols are zero, and stay so.
INLINE float standardize(Eight (&x)[EIGHTS], int cols, int centred, float epsilon) {
  if (centred) {
    float sum = 0;
#pragma unroll
    for (int i = 0; i < EIGHTS * 8; i++) sum += x[i / 8].at[i % 8];
    float mean = acrossBlock(sum, 0.f, Plus()) / cols;
#pragma unroll
    for (int i = 0; i < EIGHTS * 8; i++)
      if (columnOf(i / 8) + i % 8 < cols) x[i / 8].at[i % 8] -= mean;
  }
  float squares = 0;
#pragma unroll
  for (int i = 0; i < EIGHTS * 8; i++) squares += x[i / 8].at[i % 8] * x[i / 8].at[i % 8];
  return rsqrtf(acrossBlock(squares, 0.f, Plus()) / cols + epsilon);
}

// Chooses the scale of the block's row, which takes its greatest size to FP8's. It gives what to multiply the row by.
INLINE float chooseScale(float greatest, float *scales) {
  float scale = scaleFor(acrossBlock(greatest, 0.f, Greatest()));
  if (threadIdx.x == 0) scales[blockIdx.x] = scale;
  return 1 / scale;
}

// Writes the block's row as a product's input: narrow, or FP8 if there are scales.
INLINE void storeInput(const Eight (&x)[EIGHTS], void *out, float *scales, int stride) {
  float factor = scales ? chooseScale(greatestSize(greatestSize(0, x[0]), x[1]), scales) : 0;
#pragma unroll
  for (int i = 0; i < EIGHTS; i++) {
    u64 at = u64(blockIdx.x) * stride + columnOf(i);
    if (scales) {
      uint2 bytes = toInterleaved(x[i], factor);
      if (columnOf(i) < stride) static_cast<uint2 *>(out)[at / 8] = bytes;
    } else if (columnOf(i) < stride) {
      x[i].store(static_cast<Narrow *>(out) + at);
    }
  }
}

// Finishes a norm of the eight values at a column.
INLINE void weigh(Eight &x, float scale, const Eight &weight, const Norm &norm, int col) {
#pragma unroll
  for (int i = 0; i < 8; i++) x.at[i] *= scale * (weight.at[i] + norm.offset);
  if (norm.bias) x += Eight(norm.bias + col);
}

// The same for the block's whole row, with weights that are yet to be read.
INLINE void applyNorm(Eight (&x)[EIGHTS], const Norm &norm, int cols, int stride) {
  float scale = standardize(x, cols, norm.centred, norm.epsilon);
#pragma unroll
  for (int i = 0; i < EIGHTS; i++)
    if (int col = columnOf(i); col < stride) weigh(x[i], scale, Eight(norm.weight + col), norm, col);
}

// The all-reduce among the slices of a card, the residual addition and the next norm, in one pass over a row.
//
// First x gains the sum, as it is if there is no addition. Then its norm, or a plain copy,
// goes to out as storeInput writes it, or without one to x itself.
INLINE void addThenNormalize(const Step *step, int extent, float *x, int cols, int stride, const Sum &sum,
                             const Addition *addition, const Norm &norm, void *out, float *outScales) {
  releaseNext();
  bool idle = blockIdx.x >= step->rows[extent];
  u64 row = u64(blockIdx.x) * stride;
  Eight values[EIGHTS];
  uint4 weight[EIGHTS];
#pragma unroll
  for (int i = 0; i < EIGHTS; i++) {
    int col = columnOf(i);
    if (norm.weight && col < stride) weight[i] = *reinterpret_cast<const uint4 *>(norm.weight + col);
  }
  float factor = addition && addition->factor ? *addition->factor : 1;
  awaitInputs();
  if (idle) return;

  // Load everything before the first store, which the compiler must assume to alias.
  Eight y[EIGHTS];
#pragma unroll
  for (int i = 0; i < EIGHTS; i++) {
    int col = columnOf(i);
    if (col < stride && !sum.replace) values[i] = Eight(x + row + col);
    if (col < stride && sum.count > 0) y[i] = Eight(sum.terms + row + col);
  }
#pragma unroll
  for (int i = 0; i < EIGHTS; i++) {
    int col = columnOf(i);
    if (col >= stride) continue;
    const uint4 *term = reinterpret_cast<const uint4 *>(sum.terms + row + col);
#pragma unroll 1
    for (int left = sum.count - 1; left > 0; left -= TERMS_AT_ONCE) {
      uint4 terms[TERMS_AT_ONCE] = {};
#pragma unroll
      for (int j = 0; j < TERMS_AT_ONCE; j++)
        if (term += sum.stride / 8; j < left) terms[j] = *term;
#pragma unroll
      for (int j = 0; j < TERMS_AT_ONCE; j++) y[i] += Eight(terms[j]);
    }
    if (sum.bias) y[i] += Eight(sum.bias + col);
    if (addition && addition->wideTerm) y[i] += Eight(addition->wideTerm + row + col);
  }
  if (addition && addition->norm.weight) applyNorm(y, addition->norm, cols, stride);
#pragma unroll
  for (int i = 0; i < EIGHTS; i++) {
    values[i].addScaled(addition ? addition->scale : 1, y[i]);
#pragma unroll
    for (int j = 0; j < 8; j++) values[i].at[j] *= factor;
    bool changed = addition || sum.count > 0 || sum.bias;
    if (changed && out && columnOf(i) < stride) values[i].store(x + row + columnOf(i));
  }

  float scale = norm.weight ? standardize(values, cols, norm.centred, norm.epsilon) : 1;
#pragma unroll
  for (int i = 0; i < EIGHTS; i++) {
    int col = columnOf(i);
    if (col >= stride) continue;
    if (norm.weight) weigh(values[i], scale, Eight(weight[i]), norm, col);
    if (!out) values[i].store(x + row + col);
  }
  if (out) storeInput(values, out, outScales, stride);
}

KERNEL __launch_bounds__(1024) void addNorm(const Step *step, int extent, float *x, int cols, int stride, Sum sum,
                                            Norm norm, void *out, float *outScales) {
  addThenNormalize(step, extent, x, cols, stride, sum, nullptr, norm, out, outScales);
}

KERNEL __launch_bounds__(1024) void addScaledNorm(const Step *step, int extent, float *x, int cols, int stride, Sum sum,
                                                  Addition addition, Norm norm, void *out, float *outScales) {
  addThenNormalize(step, extent, x, cols, stride, sum, &addition, norm, out, outScales);
}

// What is left of addNorm when x has nothing to gain. It needs few registers, so more rows are in flight.
KERNEL __launch_bounds__(1024) void normalize(const Step *step, int extent, const float *x, int cols, int stride,
                                              Norm norm, void *out, float *outScales) {
  releaseNext();
  awaitInputs();
  if (blockIdx.x >= step->rows[extent]) return;
  u64 row = u64(blockIdx.x) * stride;
  Eight values[EIGHTS];
#pragma unroll
  for (int i = 0; i < EIGHTS; i++)
    if (columnOf(i) < stride) values[i] = Eight(x + row + columnOf(i));
  applyNorm(values, norm, cols, stride);
  storeInput(values, out, outScales, stride);
}

// Rounds an input that no norm has made to FP8. What doesn't fit the registers is read twice.
KERNEL __launch_bounds__(1024) void roundToFP8(const Step *step, int extent, const Narrow *x, int stride, uint2 *out,
                                               float *outScales) {
  releaseNext();
  awaitInputs();
  if (blockIdx.x >= step->rows[extent]) return;
  x += u64(blockIdx.x) * stride, out += u64(blockIdx.x) * stride / 8;
  constexpr int AT_ONCE = 4;
  uint4 loaded[AT_ONCE];
  auto load = [&](int first) {
#pragma unroll
    for (int i = 0; i < AT_ONCE; i++)
      loaded[i] = columnOf(first + i) < stride ? *reinterpret_cast<const uint4 *>(x + columnOf(first + i)) : uint4{};
  };
  int last = (stride - 1) / (AT_ONCE * 8 * blockDim.x) * AT_ONCE;
  float greatest = 0;
  for (int first = 0; first <= last; first += AT_ONCE) {
    load(first);
#pragma unroll
    for (int i = 0; i < AT_ONCE; i++) greatest = greatestSize(greatest, Eight(loaded[i]));
  }
  float factor = chooseScale(greatest, outScales);
  for (int first = last; first >= 0; first -= AT_ONCE) {
    if (first < last) load(first);
#pragma unroll
    for (int i = 0; i < AT_ONCE; i++) {
      uint2 bytes = toInterleaved(Eight(loaded[i]), factor);
      if (columnOf(first + i) < stride) out[columnOf(first + i) / 8] = bytes;
    }
  }
}
