package engine

import (
	"flag"
	"fmt"
	"os"
	"runtime/debug"
	"strings"
	"testing"

	"github.com/hotseat/hotseat/internal/hf"
	"github.com/hotseat/hotseat/internal/hf/hftest"
	"github.com/hotseat/hotseat/internal/options"
)

var loadLayers = flag.Int("load-layers", 1, "the layers, of 103 MB each, in the checkpoint whose loading is measured")

// counter reads a number from one of the kernel's files on this process.
func counter(t *testing.T, file, name string) (n int64) {
	t.Helper()
	data, err := os.ReadFile("/proc/self/" + file)
	_, rest, found := strings.Cut(string(data), name+":")
	if !found {
		t.Skipf("this kernel doesn't give %s: %v", name, err)
	}
	_, err = fmt.Sscan(rest, &n)
	must(t, err)
	return n
}

func TestLoadingReadsOnceInLittleMemory(t *testing.T) {
	plain := hftest.Model{Layers: *loadLayers, Hidden: 2048, Heads: 16, FFN: 5632}
	bin, awq := plain, plain
	bin.Bin = true
	awq.Config, awq.Edit = map[string]any{"quantization_config": map[string]any{"quant_method": "awq"}}, zerosInAWQ
	mixture := hftest.RecurrentMixture()
	mixture.Hidden, mixture.Heads, mixture.Config["linear_num_value_heads"], mixture.Config["num_experts"] = 1024, 8, 8, 32
	safetensors := hftest.Write(t, plain)
	for name, source := range map[string]hf.Source{
		"safetensors": {Model: safetensors}, "bin": {Model: hftest.Write(t, bin)},
		"awq": {Model: hftest.Write(t, awq)}, "fp8 on load": {Model: safetensors, Quantization: "fp8"},
		"recurrent mixture": {Model: hftest.Write(t, mixture)},
	} {
		manifest := open(t, source)
		for _, ranks := range []int{1, 8} {
			t.Run(fmt.Sprintf("%s/%d", name, ranks), func(t *testing.T) { measureLoad(t, manifest, ranks) })
		}
	}
}

// zerosInAWQ replaces each linear layer's weight with AWQ's tensors, in groups of 128.
func zerosInAWQ(plain []hftest.Tensor) (tensors []hftest.Tensor) {
	for _, t := range plain {
		module, linear := strings.CutSuffix(t.Name, "_proj.weight")
		if !linear {
			tensors = append(tensors, t)
			continue
		}
		n, k := t.Shape[0], t.Shape[1]
		tensors = append(tensors,
			hftest.Tensor{Name: module + "_proj.qweight", Type: "I32", Shape: []int64{k, n / 8}, Data: make([]byte, k*n/2)},
			hftest.Tensor{Name: module + "_proj.qzeros", Type: "I32", Shape: []int64{k / 128, n / 8}, Data: make([]byte, k/128*n/2)},
			hftest.Tensor{Name: module + "_proj.scales", Type: "F16", Shape: []int64{k / 128, n}, Data: make([]byte, k/128*n*2)})
	}
	return tensors
}

func measureLoad(t *testing.T, manifest *hf.Manifest, ranks int) {
	var stored, weights int64
	for _, w := range manifest.Weights {
		if w.Packed() {
			stored += w.Packing.Bytes(w.Packing.Lines)
		} else {
			stored += int64(max(len(w.Offsets), 1) * w.Rows * w.Cols * w.DType.Size())
		}
	}
	config := configure(t, manifest, host, options.Options{TensorParallelSize: ranks, DType: "bfloat16"})
	for _, rank := range config.Plan.Ranks {
		weights += rank.Weights
	}

	debug.FreeOSMemory()
	const resetPeak = "5"
	if err := os.WriteFile("/proc/self/clear_refs", []byte(resetPeak), 0); err != nil {
		t.Skipf("this kernel can't reset the peak of memory use: %v", err)
	}
	resident, read := counter(t, "status", "VmRSS")<<10, counter(t, "io", "rchar")
	e := startEngine(t, config)
	read = counter(t, "io", "rchar") - read
	generate(t, e, Request{Prompt: prompt(2), MaxTokens: 1})
	peak := counter(t, "status", "VmHWM") << 10

	t.Logf("%d bytes of weights, stored in %d; read %d; peak memory %d, from %d", weights, stored, read, peak, resident)
	const ownReads = 64 << 10 // The counters themselves, and the runtime's.
	if read < stored || read > stored+ownReads {
		t.Error("each byte should be read once")
	}
	if limit := weights + weights/10 + 256<<20; peak-resident > limit {
		t.Errorf("memory should grow by at most %d", limit)
	}
}
