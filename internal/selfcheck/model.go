package selfcheck

import (
	"encoding/json"
	"os"
	"path/filepath"

	"github.com/hotseat/hotseat/internal/layout"
	"github.com/hotseat/hotseat/internal/options"
	"github.com/hotseat/hotseat/internal/plan"
)

const (
	layers = 8
	vocab  = 2000
	// valueBytes is the size of a bfloat16, which the weights, the KV cache and a GPU's sums are made of.
	valueBytes = 2
)

// shape is a random model that is as wide as a real one, so that its sums are as large,
// but thin inside, so that they take much of a step.
type shape struct {
	hidden, headDim int
	// kvHeads sets the model's inner width. With each come two query heads and 64 FFN columns.
	kvHeads int
	// prefillRows is the tokens in a full step, as the planner would choose for the device.
	prefillRows int
}

// shapeFor gives a model with a KV head more than there are ranks, so that their shards are always uneven.
func shapeFor(kind plan.Kind, ranks int) shape {
	if kind == plan.CPU {
		return shape{hidden: 512, headDim: 16, kvHeads: ranks + 1, prefillRows: 512}
	}
	return shape{hidden: 4096, headDim: 64, kvHeads: ranks + 1, prefillRows: 2048}
}

func (s shape) context() int { return s.prefillRows + layout.BlockSize }

// write puts the model's config and tokenizer in a folder. Its weights are made up as they load.
func (s shape) write(dir string) error {
	type object = map[string]any
	byteLevel := object{"type": "ByteLevel"}
	for name, content := range map[string]object{
		"config.json": {
			"model_type": "llama", "torch_dtype": "bfloat16", "vocab_size": vocab, "max_position_embeddings": s.context(),
			"num_hidden_layers": layers, "hidden_size": s.hidden, "intermediate_size": layout.Align * s.kvHeads,
			"num_attention_heads": 2 * s.kvHeads, "num_key_value_heads": s.kvHeads, "head_dim": s.headDim,
		},
		// Prompts and answers are token ids, so the tokenizer only has to load.
		"tokenizer.json": {
			"pre_tokenizer": byteLevel, "decoder": byteLevel,
			"model": object{"type": "BPE", "vocab": object{"a": 0}, "merges": []string{}},
		},
	} {
		data, err := json.Marshal(content)
		if err == nil {
			err = os.WriteFile(filepath.Join(dir, name), data, 0o600)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// options runs the model on that many ranks, and books little more than it needs.
func (s shape) options(ranks int) options.Options {
	mostHeads := (s.kvHeads + ranks - 1) / ranks
	contextBytes := s.context() * layers * 2 * mostHeads * s.headDim * valueBytes
	return options.Options{
		LoadFormat: "dummy", TensorParallelSize: ranks, DisablePrefixCaching: true,
		MaxModelLen: s.context(), MaxNumBatchedTokens: s.prefillRows, KVCacheMemoryBytes: 2 * int64(contextBytes),
		MaxNumSeqs: 512, // A step scores at most this many prompt tokens.
	}
}
