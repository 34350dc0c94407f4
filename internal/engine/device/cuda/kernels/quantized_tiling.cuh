// A quantized linear layer for many rows of x. This is the part that doesn't depend on how a card multiplies.
//
// Eight warps multiply, as two teams of four. A team takes PANELS panels, a strip of each to a warp, and both
// take the same TOKENS rows of x. The host defines those, and STAGES, and FP8_INPUTS if x is FP8 and not narrow.

constexpr int MULTIPLIERS = 8;
constexpr int BLOCK_PANELS = 2 * PANELS;
[[maybe_unused]] constexpr int BAND = 2048 / TOKENS; // Runs of tokens that stay in L2 while the weights stream past.

// In shared memory, x is boxes of TOKENS lines of 128 bytes, whose units are exchanged by XOR with line % 8.
constexpr int BOXES = FP8_INPUTS ? 1 : 2, BOX_BYTES = TOKENS * 128;

// Hopper also multiplies by a 16-bit matrix that isn't a stack, which stays in rows for cuBLAS. The copy engine makes
// its tiles: two boxes like x's. A box has 64 neighbouring rows, or 32 of a gate and then their partners.
constexpr bool IN_ROWS = VALUES == PLAIN && !EXPERTS;

// Hopper's tensor cores read FP8 tiles in place, which must then be aligned as x is.
constexpr int TILE_PITCH = FP8_INPUTS ? (TILE_BYTES + 1023) / 1024 * 1024 : TILE_BYTES;

// With FP8 inputs the weights aren't decoded, so each tile's sums are scaled before they join the rest.
constexpr bool SCALE_SUMS = FP8_INPUTS && GROUP;
static_assert(!FP8_INPUTS || VALUES == FP8 && GROUPS <= 1, "FP8 tensor cores take whole tiles of FP8");

// Everything that a block needs for 128 columns.
struct alignas(1024) Stage {
  unsigned char x[BOXES][BOX_BYTES];
  unsigned char tiles[BLOCK_PANELS][TILE_PITCH];
};

// A lane's sums: for each panel and each eight tokens, laid out as multiplyAdd's are.
typedef float Sums[TOKENS / 8][4];

// One block's work at a time: some panels, TOKENS rows of x from token on but none from end on, and tiles [from, to).
struct Item {
  int number, panel, token, end, from, to;

  // Gives the address of a tile of one of the block's panels. Those past the last repeat it, and aren't stored.
  INLINE const unsigned char *tile(const Product &p, int mine, int index) const {
    return p.tile(min(panel + mine, p.panels - 1), index);
  }
};

// Blocks stay for the whole product, and take its items in turn. visit gets each, with the product that it is part of.
template <class Visit> INLINE void eachItem(const Product &p, int rows, Visit visit) {
  int across = (p.panels + BLOCK_PANELS - 1) / BLOCK_PANELS;
#if EXPERTS
  // The runs are older than the kernel ahead, so they may be read early. An expert's are neighbours, and share its
  // weights in L2.
  for (int number = blockIdx.x, items = p.runs->size() * across; number < items; number += gridDim.x) {
    Run run = p.runs->at(number / across);
    visit(p.ofExpert(run.expert), Item{number, number % across * BLOCK_PANELS, run.first, run.end, 0, p.tiles});
  }
#else
  int down = (rows + TOKENS - 1) / TOKENS;
  for (int number = blockIdx.x; number < down * across * p.splits; number += gridDim.x) {
    int split = number % p.splits, i = number / p.splits;
    int top = i / (BAND * across) * BAND, height = min(BAND, down - top), j = i - top * across;
    visit(p, Item{number, j / height * BLOCK_PANELS, (top + j % height) * TOKENS, rows, split * p.tiles / p.splits,
                  (split + 1) * p.tiles / p.splits});
  }
#endif
}

// A warp's strip of a tile in shared memory.
struct Strip {
  uint4 words[UNITS / 2]; // Of two units each: the lane's first row and its second, and then both again.
  Factors factors[GROUP ? GROUPS : 1];

  INLINE void loadFactors(const unsigned char *tile) {
#pragma unroll
    for (int i = 0; i < GROUPS; i++)
      factors[i] = Factors::load<TILE_ROWS>(tile + SCALES_AT, i, threadIdx.x % (4 * WARP) / 4 * 2);
  }

  // Gives words[i] of a tile.
  static INLINE uint4 loadWord(const unsigned char *tile, bool gated, int i) {
    unsigned line = threadIdx.x / WARP % 4 * STRIP + threadIdx.x % STRIP, unit = 2 * i + threadIdx.x % WARP / STRIP;
    unsigned pair = line / STRIP * 8 + line % 8, half = line / 8 % 2;
    unsigned row = gated ? half * TILE_ROWS / 2 + pair : 2 * pair + half;
    unsigned inBoxes = (unit / 8 * TILE_ROWS + row) * 128 + (unit % 8 ^ row % 8) * 16;
    return loadMatrices(tile + (IN_ROWS ? inBoxes : unitAt(line, unit)));
  }

  INLINE void load(const unsigned char *tile) {
#pragma unroll
    for (int i = 0; i < UNITS / 2; i++) words[i] = loadWord(tile, false, i);
    loadFactors(tile);
  }

  // Gives columns [col, col + 16) as the left side of a product.
  INLINE uint4 decode(int col) const {
    if (VALUES == PLAIN) return words[col / UNIT_COLS / 2];
    Decoder<true> upper(factors[groupOf(col)], 0), lower(factors[groupOf(col)], 1);
    int unit = col / UNIT_COLS, i = col % UNIT_COLS / 8;
    unsigned a = unit % 2 ? words[unit / 2].z : words[unit / 2].x, b = unit % 2 ? words[unit / 2].w : words[unit / 2].y;
    return make_uint4(upper(a, i), lower(b, i), upper(a, i + 1), lower(b, i + 1));
  }

  INLINE void addScaled(Sums &c, const Sums &sums) const {
#pragma unroll
    for (int i = 0; i < TOKENS / 2; i++) c[i / 4][i % 4] += sums[i / 4][i % 4] * factors[0].scale(i % 4 / 2);
  }
};

// Where blocks share out a panel's tiles, each warp leaves its sums in memory. The last
// to arrive adds them up, always in the same order, and only it gets true.
INLINE bool joinSplits(const Product &p, const Item &item, Sums (&c)[PANELS]) {
  constexpr int THREADS = MULTIPLIERS * WARP, QUADS = PANELS * TOKENS / 8;
  int first = item.number - item.number % p.splits;
  auto partial = [&](int number, int i) { return p.partials + (number * QUADS + i) * THREADS + threadIdx.x; };
  auto quad = [&](int i) -> float(&)[4] { return c[i / (TOKENS / 8)][i % (TOKENS / 8)]; };
#pragma unroll
  for (int i = 0; i < QUADS; i++) {
    __stcg(partial(item.number, i), make_float4(quad(i)[0], quad(i)[1], quad(i)[2], quad(i)[3]));
    quad(i)[0] = quad(i)[1] = quad(i)[2] = quad(i)[3] = 0;
  }
  __syncwarp();
  unsigned earlier = 0;
  if (threadIdx.x % WARP == 0) // The last arrival takes the count back to zero.
    asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;"
                 : "=r"(earlier)
                 : "l"(p.arrivals + first / p.splits * MULTIPLIERS + threadIdx.x / WARP), "r"(p.splits - 1)
                 : "memory");
  __syncwarp();
  if (__shfl_sync(ALL_LANES, earlier, 0) != p.splits - 1) return false;
  constexpr int AT_ONCE = QUADS < 8 ? 8 / QUADS : 1; // Splits whose loads are in flight together.
  for (int split = 0; split < p.splits; split += AT_ONCE) {
#pragma unroll
    for (int i = 0; i < AT_ONCE * QUADS; i++) {
      int number = first + split + i / QUADS;
      float4 part = number < first + p.splits ? __ldcg(partial(number, i % QUADS)) : float4{};
      float(&sum)[4] = quad(i % QUADS);
      sum[0] += part.x, sum[1] += part.y, sum[2] += part.z, sum[3] += part.w;
    }
  }
  return true;
}

// x * sigmoid(x). Beside the rounding of FP8 inputs, a rougher one that takes half the special instructions loses
// nothing.
INLINE float silu(float x) {
  if (!FP8_INPUTS) return x * sigmoid(x);
  float half = x / 2, tanh;
  asm("tanh.approx.f32 %0, %1;" : "=f"(tanh) : "f"(half));
  return fmaf(half, tanh, half);
}

// Writes the outputs of a warp's strips. Made before the products, it has its scales and biases by the time that they
// end.
struct Epilogue {
  int firstPanel, firstToken;
  int tokens; // How many rows x has from firstToken on.
  Outputs outputs[PANELS];
  float inputScales[FP8_INPUTS ? TOKENS / 4 : 1];

  static INLINE int offsetOf(int i) { return i / 2 * 8 + i % 2; } // Of the lane's token i.

  INLINE Epilogue(const Product &p, const Item &item)
      : firstPanel(item.panel + threadIdx.x / (4 * WARP) * PANELS), firstToken(item.token + threadIdx.x % 4 * 2),
        tokens(item.end - firstToken) {
#pragma unroll
    for (int i = 0; i < PANELS; i++)
      outputs[i] = Outputs(p, min(firstPanel + i, p.panels - 1) * TILE_ROWS + threadIdx.x % (4 * WARP) / 4 * 2);
#pragma unroll
    for (int i = 0; i < TOKENS / 4 && FP8_INPUTS; i++)
      inputScales[i] = offsetOf(i) < tokens ? p.inputScales[firstToken + offsetOf(i)] : 0;
  }

  INLINE void finish(const Product &p, const Item &item, Sums (&c)[PANELS]) const {
    if (!EXPERTS && p.splits > 1 && !p.partRows && !joinSplits(p, item, c)) return;
    int firstRow = firstToken + (EXPERTS ? 0 : item.number % p.splits * p.partRows);
#pragma unroll
    for (int i = 0; i < PANELS; i++)
      if (firstPanel + i < p.panels) store(p, firstRow, outputs[i], c[i]);
  }

  INLINE void store(const Product &p, int firstRow, const Outputs &o, const Sums &c) const {
    auto sumsOf = [&](int i) {
      float scale = FP8_INPUTS ? inputScales[i] : 1;
      return make_float2(c[i / 2][i % 2] * scale, c[i / 2][2 + i % 2] * scale);
    };
    auto eachToken = [&](auto *out, auto write) {
      out += u64(firstRow) * p.stride + o.col;
#pragma unroll
      for (int i = 0; i < TOKENS / 4; i++)
        if (offsetOf(i) < tokens) write(out + offsetOf(i) * p.stride, o.finish(sumsOf(i).x, sumsOf(i).y));
    };
    // Only the common cases are worth their own code. The rest loop over a copy, in local memory.
    auto eachGate = [&](auto join) {
      eachToken(static_cast<Narrow *>(p.out), [&](Narrow *to, float2 y) { *to = narrow(join(y.x, y.y)); });
    };
    if (p.clamps()) {
      eachGate([&](float gate, float up) { return clampedSwiGLU(gate, up, p.limit, p.alpha); });
    } else if (p.up && p.activation == SILU) {
      eachGate([](float gate, float up) { return silu(gate) * up; });
    } else if (EXPERTS && p.up && p.activation == GELU_TANH) {
      eachGate([](float gate, float up) { return activate(gate, GELU_TANH) * up; });
    } else if (!p.up && p.writing == NARROW && p.activation == IDENTITY) {
      eachToken(static_cast<Narrow *>(p.out),
                [](Narrow *to, float2 y) { *reinterpret_cast<unsigned *>(to) = narrowPair(y.x, y.y); });
    } else if (!EXPERTS && TOKENS > 64 && p.writing == ADD_TO_WIDE) {
      eachToken(static_cast<float *>(p.out), addTo);
    } else {
      float2 copy[TOKENS / 4];
#pragma unroll
      for (int i = 0; i < TOKENS / 4; i++) copy[i] = sumsOf(i);
#pragma unroll 1
      for (int i = 0; i < TOKENS / 4 && offsetOf(i) < tokens; i++)
        o.store(p, firstRow + offsetOf(i), copy[i].x, copy[i].y);
    }
  }
};
