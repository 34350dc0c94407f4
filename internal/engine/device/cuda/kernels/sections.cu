// Norms of a part of each row. A rank's part may begin at any column, so these read a value at a time.
#include "common.cuh"
#include "step.cuh"

// As device.Section. norms.go writes the same struct.
struct Section {
  const Narrow *weight;
  int start, cols;
  float share, epsilon;
};

// The block's row of squares has a sum for each section. It is this long because sumTerms adds eight values at a time.
constexpr int SQUARES = 8;

INLINE float valueOf(float x) { return x; }
INLINE float valueOf(Narrow x) { return widen(x); }

template <class T> INLINE float sumOfSquares(const T *x, int cols) {
  float sum = 0;
#pragma unroll 4
  for (int col = threadIdx.x; col < cols; col += blockDim.x) sum += valueOf(x[col]) * valueOf(x[col]);
  return acrossBlock(sum, 0.f, Plus());
}

// Writes this rank's term of the mean square of section blockIdx.y.
KERNEL void measureSections(const Step *step, int extent, const Narrow *x, int stride, Section first, Section second,
                            float *squares) {
  releaseNext();
  awaitInputs();
  if (blockIdx.x >= step->rows[extent]) return;
  Section section = blockIdx.y ? second : first;
  float sum = sumOfSquares(x + u64(blockIdx.x) * stride + section.start, section.cols);
  if (threadIdx.x == 0) squares[blockIdx.x * SQUARES + blockIdx.y] = section.share * sum;
}

// Normalizes that section, given the ranks' terms, which lie termStride apart.
KERNEL void normalizeSections(const Step *step, int extent, Narrow *x, int stride, Section first, Section second,
                              const float *squares, int termCount, int termStride) {
  releaseNext();
  awaitInputs();
  if (blockIdx.x >= step->rows[extent]) return;
  Section section = blockIdx.y ? second : first;
  float mean = 0;
  for (int term = 0; term < termCount; term++) mean += squares[term * termStride + blockIdx.x * SQUARES + blockIdx.y];
  float scale = rsqrtf(mean + section.epsilon);
  x += u64(blockIdx.x) * stride + section.start;
#pragma unroll 4
  for (int col = threadIdx.x; col < section.cols; col += blockDim.x)
    x[col] = narrow(widen(x[col]) * scale * widen(section.weight[col]));
}

// Multiplies x by a device.LayerInput. The inputs begin at the layer's columns, and the section is the rank's among
// those.
KERNEL void modulate(const Step *step, int extent, Narrow *x, int stride, const float *projected, const float *embedded,
                     int inputStride, int width, Section section) {
  releaseNext();
  awaitInputs();
  int row = blockIdx.x;
  if (row >= step->rows[extent]) return;
  u64 input = u64(extent == PER_OUTPUT ? step->outputs[row].row : row) * inputStride;
  float scale = rsqrtf(sumOfSquares(projected + input, width) * section.share + section.epsilon);
  x += u64(row) * stride;
  for (int i = threadIdx.x; i < section.cols; i += blockDim.x) {
    int col = section.start + i;
    float sum = projected[input + col] * scale * widen(section.weight[col]) + embedded[input + col];
    x[i] = narrow(widen(x[i]) * sum * 0.7071067811865476f);
  }
}
