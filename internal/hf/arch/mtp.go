package arch

import (
	"encoding/json"
	"slices"
	"strings"
)

// MTP is a head for multi-token prediction. From the model's normalized output h at one position and
// the token t at the next, it guesses the token after t. It shares the model's embedding and its output head:
//
//	h' = Norm(layer(In([Norm(embedding of t), Norm(h)])))
//
// The output head makes logits of h', and h' stands for h in the guess after that. Each norm has weights of its own.
// The layer is the last of Config.Layers, so it is bound, divided and cached as the others are.
type MTP struct {
	Norm Norm
	In   Linear
}

// Depth is how many of the Layers are the model's own. If it has an MTP head, that is the index of the head's.
func (c *Config) Depth() int {
	if c.MTP != nil {
		return len(c.Layers) - 1
	}
	return len(c.Layers)
}

// InMTP reports whether a tensor belongs to the MTP head.
func (c *Config) InMTP(p Param) bool { return c.MTP != nil && p.InLayer() && p.Layer == c.Depth() }

// MTPAxis is the axis of the inputs of MTP.In: the embedding's columns, and then the hidden state's.
func (c *Config) MTPAxis() Axis { return columnsAxis(2*c.Hidden, c.MTP.In.Format) }

// AddMTP adds the head that Parse leaves out, if the model's family has one and its config describes that. values is as for Parse.
func (c *Config) AddMTP(values map[string]json.RawMessage) {
	k, attending := newKeys(values).text(), slices.IndexFunc(c.Layers, func(l Layer) bool { return l.Mixer.Attention != nil })
	usual := get(k, "mtp_num_hidden_layers", 1) == 1 && get(k, "num_nextn_predict_layers", 1) == 1 && !get(k, "mtp_use_dedicated_embeddings", false)
	if usual && *k.err == nil && attending >= 0 && !c.Headless && find(c.Name).modules[MTPIn] != "" {
		c.Layers = append(slices.Clip(c.Layers), Layer{Mixer: c.Layers[attending].Mixer, FFN: c.Layers[0].FFN}.clone())
		c.MTP = &MTP{Norm: c.FinalNorm}
	}
}

// RemoveMTP undoes AddMTP.
func (c *Config) RemoveMTP() { c.Layers, c.MTP = c.Layers[:c.Depth()], nil }

// listMTP adds the tensors that surround the head's layer. They count as part of it.
func (c *Config) listMTP(t *table) {
	t.norm(MTPEmbeddingNorm, t.hidden, c.MTP.Norm)
	t.norm(MTPHiddenNorm, t.hidden, c.MTP.Norm)
	t.linear(MTPIn, t.hidden, c.MTPAxis(), &c.MTP.In)
	t.norm(MTPNorm, t.hidden, c.MTP.Norm)
}

// mtpName gives the head's name for one of a storage's modules. The head is beside the model, and numbers its own layers.
func mtpName(module string) string { return "mtp." + strings.Replace(module, "#", "0", 1) }
