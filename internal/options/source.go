package options

import (
	"github.com/hotseat/hotseat/internal/environ"
	"github.com/hotseat/hotseat/internal/hf"
)

// Source says where the options find a model, which is a folder or a Hub id.
func (o Options) Source(model string, env environ.Env) hf.Source {
	return hf.Source{
		Model:               model,
		Revision:            o.Revision,
		Tokenizer:           o.Tokenizer,
		TokenizerRevision:   o.TokenizerRevision,
		DownloadDir:         o.DownloadDir,
		Token:               o.HFToken,
		LoadFormat:          o.LoadFormat,
		Quantization:        o.Quantization,
		HFOverrides:         o.HFOverrides,
		GenerationConfig:    o.GenerationConfig,
		GenerationOverrides: o.OverrideGenerationConfig,
		SkipTokenizer:       o.SkipTokenizerInit,
		MTP:                 o.Speculation.Method == MTP,
		Runner:              o.Runner,
		Convert:             o.Convert,
		PoolerConfig:        o.PoolerConfig,
		StallTimeout:        o.LoadStallTimeout,
		Env:                 env,
	}
}
