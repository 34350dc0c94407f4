// Hopper's warpgroup products. Four warps multiply 64 rows at once, in the
// background, with operands read straight from shared memory. Warp w holds rows
// [16w, 16w + 16) of the result, laid out as multiplyAdd's is.
//
// An operand in shared memory is a panel: rows of 64 values, 1024-aligned, in
// which the 16-byte pieces of row r are exchanged by XOR with r % 8.

constexpr int PANEL = 64;

// Where a piece of a matrix lies, in values, if its panels of that many rows follow one another.
INLINE int swizzled(int rows, unsigned row, unsigned piece) {
  return (piece / 8 * rows + row) * PANEL + (piece % 8 ^ row % 8) * 8;
}

// Describes the operand that begins here. Eight rows are 1024 bytes, in either orientation.
// Only a product that spans several panels needs to know how many rows one has.
INLINE u64 operand(const void *start, int rows = 8) {
  return u64(1) << 62 | u64(1024 >> 4) << 32 | u64(rows * PANEL * 2 >> 4) << 16 | (sharedAddress(start) & 0x3ffff) >> 4;
}

// What to add to an operand to move it on by that many values.
INLINE constexpr u64 shifted(int values) { return values / 8; }

// Lets the tensor cores see what this thread has put in shared memory.
INLINE void showToProducts() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

INLINE void beginProducts() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
INLINE void commitProducts() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// Waits until at most PENDING committed groups are unfinished.
template <int PENDING> INLINE void awaitProducts() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

// Stops the compiler from moving uses of a result across a begin or an await.
template <int N> INLINE void pin(float (&c)[N][4]) {
#pragma unroll
  for (int i = 0; i < N * 4; i++) asm volatile("" : "+f"(c[i / 4][i % 4])::"memory");
}

INLINE void pin(uint4 &a) { asm volatile("" : "+r"(a.x), "+r"(a.y), "+r"(a.z), "+r"(a.w)::"memory"); }

#define WGMMA(N) "wgmma.mma_async.sync.aligned.m64n" #N "k16.f32." NARROW_PTX "." NARROW_PTX " "
#define COLUMNS_8(c, n) "+f"(c[n][0]), "+f"(c[n][1]), "+f"(c[n][2]), "+f"(c[n][3])
#define COLUMNS_32(c, n) COLUMNS_8(c, n), COLUMNS_8(c, n + 1), COLUMNS_8(c, n + 2), COLUMNS_8(c, n + 3)
#define COLUMNS_64(c, n) COLUMNS_32(c, n), COLUMNS_32(c, n + 4)

// c[64, 64] = a[64, 16] * b[64, 16]^T, plus c if add.
INLINE void multiply64(float (*c)[4], u64 a, u64 b, bool add) {
  asm volatile("{ .reg .pred add; setp.ne.b32 add, %34, 0; " WGMMA(
                   64) "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, "
                       "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31}"
                       ", %32, %33, add, 1, 1, 0, 0; }"
               : COLUMNS_64(c, 0)
               : "l"(a), "l"(b), "r"(int(add)));
}

// c[64, 64] += a[64, 16] * b[16, 64], with a in registers.
INLINE void multiply64(float (*c)[4], uint4 a, u64 b) {
  asm volatile("{ .reg .pred add; setp.ne.b32 add, 1, 0; " WGMMA(
                   64) "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, "
                       "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31}"
                       ", {%32, %33, %34, %35}, %36, add, 1, 1, 1; }"
               : COLUMNS_64(c, 0)
               : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(b));
}

// c[64, 128] = a[64, 16] * b[16, 128], plus c if add, with a in registers. If TRANSPOSED, b lies as [128, 16].
template <bool TRANSPOSED> INLINE void multiply128(float (*c)[4], uint4 a, u64 b, bool add) {
  asm volatile("{ .reg .pred add; setp.ne.b32 add, %69, 0; " WGMMA(
                   128) "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, "
                        "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, "
                        "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, "
                        "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63}"
                        ", {%64, %65, %66, %67}, %68, add, 1, 1, %70; }"
               : COLUMNS_64(c, 0), COLUMNS_64(c, 8)
               : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(b), "r"(int(add)), "n"(int(!TRANSPOSED)));
}

// c[64, 256] = a[64, 16] * b[256, 16]^T, plus c if add.
INLINE void multiply256(float (*c)[4], u64 a, u64 b, bool add) {
  asm volatile(
      "{ .reg .pred add; setp.ne.b32 add, %130, 0; " WGMMA(
          256) "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, "
               "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, "
               "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, "
               "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63, "
               "%64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, "
               "%80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95, "
               "%96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111, "
               "%112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127}"
               ", %128, %129, add, 1, 1, 0, 0; }"
      : COLUMNS_64(c, 0), COLUMNS_64(c, 8), COLUMNS_64(c, 16), COLUMNS_64(c, 24)
      : "l"(a), "l"(b), "r"(int(add)));
}
