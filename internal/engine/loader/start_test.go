package loader

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/hotseat/hotseat/internal/dtype"
	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/engine/model"
	"github.com/hotseat/hotseat/internal/hf"
	"github.com/hotseat/hotseat/internal/hf/hftest"
	"github.com/hotseat/hotseat/internal/layout"
)

// manyTensors has the shapes of Qwen3.5-35B-A3B-FP8.
const manyTensors = `{"architectures": ["Qwen3_5MoeForConditionalGeneration"], "text_config": {
	"dtype": "bfloat16", "num_hidden_layers": 40, "hidden_size": 2048, "num_attention_heads": 16, "vocab_size": 248320,
	"num_experts": 256, "moe_intermediate_size": 512, "shared_expert_intermediate_size": 512},
	"quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128], "modules_to_not_convert": ["in_proj_a", "in_proj_b"]}}`

// writeHeaders writes a block FP8 checkpoint in shards that have only their headers, and holes for the rest.
func writeHeaders(b *testing.B, config string, shards int) (dir string) {
	dir = hftest.Write(b, hftest.Model{Layers: 1, Heads: 1})
	hftest.WriteJSON(b, filepath.Join(dir, "config.json"), json.RawMessage(config))
	must(b, os.Remove(filepath.Join(dir, "model.safetensors")))
	type entry struct {
		name    string
		DType   string   `json:"dtype"`
		Shape   []int64  `json:"shape"`
		Offsets [2]int64 `json:"data_offsets"`
	}
	var entries []entry
	for _, place := range open(b, hf.Source{Model: dir, LoadFormat: "dummy"}).Config.Places() {
		for expert := range place.Copies() {
			switch name, shape := strings.Replace(place.NameOf(expert), "model.", "model.language_model.", 1), place.Shape; {
			case place.Part > 0:
			case place.Format.Quantized():
				entries = append(entries, entry{name: name, DType: "F8_E4M3", Shape: shape},
					entry{name: name + "_scale_inv", DType: "BF16", Shape: []int64{shape[0] / 128, shape[1] / 128}})
			default:
				entries = append(entries, entry{name: name, DType: "BF16", Shape: shape})
			}
		}
	}
	owners, shard := map[string]string{}, 0
	for entries := range slices.Chunk(entries, len(entries)/shards+1) {
		shard++
		name, header, end := fmt.Sprintf("model-%05d-of-%05d.safetensors", shard, shards), map[string]entry{}, int64(0)
		slices.SortFunc(entries, func(x, y entry) int { return strings.Compare(x.DType+x.name, y.DType+y.name) }) // As safetensors does.
		for _, e := range entries {
			size := map[string]int64{"F8_E4M3": 1, "BF16": 2}[e.DType]
			for _, n := range e.Shape {
				size *= n
			}
			e.Offsets, end = [2]int64{end, end + size}, end+size
			header[e.name], owners[e.name] = e, name
		}
		data, err := json.Marshal(header)
		must(b, err)
		must(b, os.WriteFile(filepath.Join(dir, name), append(binary.LittleEndian.AppendUint64(nil, uint64(len(data))), data...), 0o644))
		must(b, os.Truncate(filepath.Join(dir, name), 8+int64(len(data))+end))
	}
	hftest.WriteJSON(b, filepath.Join(dir, "model.safetensors.index.json"), map[string]any{"weight_map": owners})
	b.Logf("%d tensors", len(owners))
	return dir
}

// BenchmarkManyTensors gives the processor time of each step of a start whose cost grows with the number of tensors.
func BenchmarkManyTensors(b *testing.B) {
	source := hf.Source{Model: writeHeaders(b, manyTensors, 14)}
	m := open(b, source)
	step := func(name string, run func(b *testing.B)) {
		b.Run(name, func(b *testing.B) {
			began := processorTime()
			for b.Loop() {
				run(b)
			}
			b.ReportMetric(float64(processorTime()-began)/float64(b.N)/1e6, "cpu-ms")
		})
	}
	step("describe", func(b *testing.B) {
		_, err := hf.Describe(b.Context(), source, nil)
		must(b, err)
	})
	step("open", func(b *testing.B) { open(b, source) })
	step("send", func(b *testing.B) {
		data, err := json.Marshal(m)
		must(b, err)
		must(b, json.Unmarshal(data, new(hf.Manifest)))
		b.ReportMetric(float64(len(data))/1e6, "MB")
	})
	var pieces []piece
	divide := func(b *testing.B) {
		var parts []model.Part
		for _, matrix := range layout.New(&m.Config).Matrices {
			_, cuts := matrix.Cut(layout.Shard{Ranks: 1})
			for _, part := range cuts {
				parts = append(parts, model.Part{Part: part})
			}
		}
		views, err := locate(parts, m.Weights, device.StageBytes)
		must(b, err)
		pieces = merge(cut(views, device.StageBytes), device.StageBytes, dtype.BFloat16)
		b.ReportMetric(float64(len(pieces)), "reads")
	}
	step("cut", divide)
	divide(b)
	zeros := make([]byte, device.StageBytes)
	step("scatter", func(b *testing.B) {
		w := &worker{uploader: make(discard, device.StageBytes), dtype: dtype.BFloat16}
		for _, p := range pieces {
			must(b, w.scatter(p, zeros))
		}
	})
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
