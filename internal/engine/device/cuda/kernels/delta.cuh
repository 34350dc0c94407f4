// What the kernels of a Delta layer share: the step's chunks, a head's state, and the convolution.
// device.Ops.Recur gives the arithmetic. The host defines KEY_DIM, VALUE_DIM and TAPS.
//
// Only this layer's kernels touch its states, and a step starts once the one before
// has ended. So a state, like a weight, may be read before awaitInputs.

// One sequence's new tokens. chunking.go writes this struct and the next two.
struct Chunk {
  int row, start, length;                // Its first token's row and position, and how many it has.
  int from, to, snapshot, snapshotAfter; // As in layout.StateUse.
};

// Up to TILE tokens of a chunk.
struct Tile {
  Chunk chunk;
  int first, length;
};

struct Chunking {
  int decodeCount, prefillCount;
  const Chunk *decodes, *prefills; // Those of one token, and the rest. A draft has a decode for each of its lengths.
  const Tile *tiles;               // Of the prefills.
};

// A block that holds a head's matrix has a warp for every 16 of its values.
constexpr int WARPS = VALUE_DIM / 16, THREADS = WARPS * WARP;

// The parts of a row of qkvz that a value head reads.
enum Role { QUERY, KEY, VALUE, GATE };

INLINE constexpr int widthOf(int role) { return role < VALUE ? KEY_DIM : VALUE_DIM; }

// A value head, and the key head that serves it.
struct Head {
  int value, key;
};

// One layer on one rank. recur.go writes the same struct.
struct Delta {
  Narrow *out;
  const Narrow *qkvz;
  const float *rates;
  const Narrow *taps, *norm;
  const float *decayLog, *decayBias;
  char *states; // This layer's part of state 0.
  u64 stateBytes;
  unsigned outStride, stride, ratesStride, keyHeads, valueHeads, group; // A group is the value heads of a key head.
  float epsilon;

  INLINE Head head(unsigned value) const { return {int(value), int(value / group)}; }

  // The column of qkvz where one of a head's inputs starts. By default, it is where all of that role's do.
  INLINE unsigned column(int role, Head head = {}) const {
    if (role < VALUE) return (role * keyHeads + head.key) * KEY_DIM;
    return 2 * keyHeads * KEY_DIM + ((role - VALUE) * valueHeads + head.value) * VALUE_DIM;
  }

  // A layer's state starts with its heads' matrices.
  INLINE float4 *matrix(int state, int head) const {
    return reinterpret_cast<float4 *>(states + state * stateBytes) + head * (KEY_DIM * VALUE_DIM / 4);
  }

  // After them is a ring of the convolution's inputs, with one more row than it needs. So a decoded token
  // writes a row that nobody reads, and the blocks that share a key head needn't wait for each other.
  INLINE Narrow *remembered(int state, int position) const {
    return reinterpret_cast<Narrow *>(matrix(state, valueHeads)) + unsigned(position) % TAPS * column(GATE);
  }

  // The convolution's input at one of a chunk's positions, or at one of the few before it.
  INLINE const Narrow *input(const Chunk &c, int position) const {
    return position < c.start ? remembered(c.from, position) : qkvz + u64(c.row + position - c.start) * stride;
  }
};

// How strongly a token writes to a head's matrix, and how much of the matrix it keeps.
struct Rates {
  float write = 0, decay = 1;
};

INLINE Rates ratesOf(const Delta &d, unsigned row, int head) {
  const float *rates = d.rates + u64(row) * d.ratesStride + head;
  float a = rates[d.valueHeads] + d.decayBias[head], softplus = fmaxf(a, 0) + log1pf(expf(-fabsf(a)));
  return {sigmoid(rates[0]), expf(-expf(d.decayLog[head]) * softplus)};
}

INLINE float silu(float x) { return x * sigmoid(x); }

// A warp's part of a head's matrix, transposed: [16 values, KEY_DIM], as the sums of multiplyAdd. Values don't
// depend on each other, so neither do warps. Memory has the same order, so every access is whole lines.
struct Matrix {
  static constexpr int PIECES = KEY_DIM / 8;
  float at[PIECES][4];

  // Starts to load the matrix that a chunk begins with.
  INLINE Matrix(const Delta &d, const Chunk &c, int head) : at{} {
    if (c.start == 0) return;
    const float4 *from = d.matrix(c.from, head) + offset();
#pragma unroll
    for (int n = 0; n < PIECES; n++)
      asm volatile("ld.global.cs.v4.f32 {%0, %1, %2, %3}, [%4];"
                   : "=f"(at[n][0]), "=f"(at[n][1]), "=f"(at[n][2]), "=f"(at[n][3])
                   : "l"(from + n * WARP));
  }

  INLINE void store(float4 *to, float factor = 1) const {
#pragma unroll
    for (int n = 0; n < PIECES; n++)
      to[offset() + n * WARP] = make_float4(at[n][0] * factor, at[n][1] * factor, at[n][2] * factor, at[n][3] * factor);
  }

  INLINE void scale(float factor) {
#pragma unroll
    for (int i = 0; i < PIECES * 4; i++) at[i / 4][i % 4] *= factor;
  }

  static INLINE int offset() { return threadIdx.x / WARP * PIECES * WARP + threadIdx.x % WARP; }
};

// A warp's convolution of one head, for up to TOKENS tokens. A lane has four channels, and past the head's end, zeros.
template <int TOKENS> struct Convolution {
  static constexpr int PAST = TAPS - 1;
  int channel;
  bool busy;
  uint2 taps[TAPS], inputs[PAST + TOKENS];

  // Loads the taps, and the inputs before a position.
  INLINE void begin(const Delta &d, const Chunk &c, int position, int role, Head head) {
    int lane = threadIdx.x % WARP;
    channel = d.column(role, head) + lane * 4, busy = role < GATE && lane * 4 < widthOf(role);
#pragma unroll
    for (int i = 0; i < TAPS; i++) taps[i] = load(d.taps + channel * TAPS + i * 4, true);
#pragma unroll
    for (int i = 0; i < PAST; i++)
      inputs[i] = load(d.input(c, position - PAST + i) + channel, position - PAST + i >= 0);
  }

  // Loads the tokens' own inputs.
  INLINE void read(const Delta &d, unsigned row, int tokens) {
#pragma unroll
    for (int i = 0; i < TOKENS; i++) inputs[PAST + i] = load(d.qkvz + u64(row + i) * d.stride + channel, i < tokens);
  }

  // Gives a token's output, which for a query or a key has unit length. Every lane must ask.
  INLINE float4 output(int token, int role) const {
    float x[4] = {}, squares = 0;
#pragma unroll
    for (int i = 0; i < 4; i++) {
#pragma unroll
      for (int tap = 0; tap < TAPS; tap++)
        x[i] += element(taps, i * TAPS + tap) * element(inputs, (token + tap) * 4 + i);
      x[i] = silu(x[i]), squares += x[i] * x[i];
    }
    float factor = role < VALUE ? rsqrtf(acrossLanes(squares, Plus()) + 1e-6f) : 1;
    return make_float4(x[0] * factor, x[1] * factor, x[2] * factor, x[3] * factor);
  }

  INLINE uint2 load(const Narrow *from, bool real) const {
    return busy && real ? *reinterpret_cast<const uint2 *>(from) : uint2{};
  }

  static INLINE float element(const uint2 *fours, int i) {
    return widen(Narrow((i % 4 < 2 ? fours[i / 4].x : fours[i / 4].y) >> i % 2 * 16));
  }
};

// The block saves a head's latest inputs in the states that a chunk writes. A key head's are left to its first
// value head. A channel belongs to one thread, which takes the snapshot before it overwrites what that needs.
INLINE void rememberInputs(const Delta &d, const Chunk &c, Head head) {
  int channels = head.value == head.key * d.group ? VALUE_DIM + 2 * KEY_DIM : VALUE_DIM;
  for (int i = (THREADS - 1 - threadIdx.x) * 8; i < channels; i += THREADS * 8) { // The first warps are busier.
    int shared = i - VALUE_DIM;                                                   // Among the query's and the key's.
    int channel = shared < 0 ? d.column(VALUE, head) + i : d.column(shared / KEY_DIM, head) + shared % KEY_DIM;
    auto save = [&](int state, int end) {
#pragma unroll 1
      for (int position = max(end - (TAPS - 1), state == c.from ? c.start : 0); position < end; position++)
        *reinterpret_cast<uint4 *>(d.remembered(state, position) + channel) =
            *reinterpret_cast<const uint4 *>(d.input(c, position) + channel);
    };
    if (c.snapshotAfter) save(c.snapshot, c.start + c.snapshotAfter);
    save(c.to, c.start + c.length);
  }
}
