// Warpgroup products whose columns are TOKENS rows of x.

// The other operands come first, as %0 to %4, so each list of sums only extends the one before.
#define SUMS_16 "%5, %6, %7, %8, %9, %10, %11, %12"
#define SUMS_32 SUMS_16 ", %13, %14, %15, %16, %17, %18, %19, %20"
#define SUMS_64 SUMS_32 ", %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33, %34, %35, %36"
#define SUMS_96 SUMS_64 ", %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49, %50, %51, %52"
#define SUMS_128 SUMS_96 ", %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63, %64, %65, %66, %67, %68"
#define SUMS_256                                                                                                       \
  SUMS_128 ", %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, %80, %81, %82, %83, %84"                          \
           ", %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95, %96, %97, %98, %99, %100"                         \
           ", %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111, %112, %113, %114, %115, %116"          \
           ", %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127, %128, %129, %130, %131, %132"

#define COLUMNS_16(c, n) COLUMNS_8(c, n), COLUMNS_8(c, n + 1)
#define COLUMNS_96(c, n) COLUMNS_64(c, n), COLUMNS_32(c, n + 8)
#define COLUMNS_128(c, n) COLUMNS_64(c, n), COLUMNS_64(c, n + 8)
#define COLUMNS_256(c, n) COLUMNS_128(c, n), COLUMNS_128(c, n + 16)

// The extra level of each macro makes TOKENS a number before it is joined or quoted.
#define JOIN(a, b) a##b
#define SIZED(name, N) JOIN(name, N)
#define QUOTE(N) #N
#define TOKENS_WGMMA(N, rest) "wgmma.mma_async.sync.aligned.m64n" QUOTE(N) rest " {" SIZED(SUMS_, N) "}"

#define NARROW_PRODUCT TOKENS_WGMMA(TOKENS, "k16.f32." NARROW_PTX "." NARROW_PTX)
#define FP8_PRODUCT TOKENS_WGMMA(TOKENS, "k32.f32.e4m3.e4m3")

// c[64, TOKENS] += a[64, 16] * b[TOKENS, 16]^T, with a in registers.
INLINE void multiplyHeld(float (*c)[4], uint4 a, u64 b) {
  asm volatile("{ .reg .pred add; setp.ne.b32 add, 1, 0; " NARROW_PRODUCT ", {%0, %1, %2, %3}, %4, add, 1, 1, 0; }"
               : "+r"(a.x), "+r"(a.y), "+r"(a.z), "+r"(a.w), "+l"(b), SIZED(COLUMNS_, TOKENS)(c, 0));
}

// c[64, TOKENS] = a[64, 32] * b[TOKENS, 32]^T in FP8, plus c if add.
INLINE void multiplyFP8(float (*c)[4], u64 a, u64 b, int add) {
  int unused[2] = {};
  asm volatile("{ .reg .pred add; setp.ne.b32 add, %2, 0; " FP8_PRODUCT ", %0, %1, add, 1, 1; }"
               : "+l"(a), "+l"(b), "+r"(add), "+r"(unused[0]), "+r"(unused[1]), SIZED(COLUMNS_, TOKENS)(c, 0));
}
