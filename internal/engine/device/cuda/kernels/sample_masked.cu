// The sample kernel for steps with masks. Reading them takes registers that other steps are spared,
// and a file of its own compiles beside sample.cu, which is the slowest.
#include "sample.cuh"

KERNEL __launch_bounds__(THREADS) void sampleMasked(const Step *step, float *logits, int stride, int vocab,
                                                    Seen *histories, const unsigned *masks, int *lastSampled,
                                                    Result *cardResults, int first, int count) {
  answer<true>(step, logits, stride, vocab, histories, masks, lastSampled, cardResults, first, count);
}
