package arch

import (
	"encoding/json"
	"strings"
)

// An architecture's name is its family's, and then an ending that says what follows the layers.
const (
	baseEnding       = "Model" // Nothing does.
	classifierEnding = "ForSequenceClassification"
)

// maxLabels is far above any real classifier's.
const maxLabels = 1 << 16

// stem is the family's name without its ending.
func (f *family) stem() string {
	stem, _, _ := strings.Cut(strings.TrimSuffix(strings.TrimSuffix(f.name, "LMHeadModel"), baseEnding), "For")
	return stem
}

func (f *family) isEncoder() bool { return strings.HasSuffix(f.name, f.stem()+baseEnding) }

// findPooling gives the family and the ending of an architecture that pools, or nil.
// An encoder that was saved with its pretraining heads runs without them.
func findPooling(name string) (*family, string) {
	for _, f := range families {
		switch ending, related := strings.CutPrefix(name, f.stem()); {
		case !related:
		case ending == baseEnding, ending == classifierEnding:
			return f, ending
		case f.isEncoder() && (ending == "ForMaskedLM" || ending == "ForPreTraining"):
			return f, baseEnding
		}
	}
	return nil, ""
}

// UsualPooling is how a model pools if nothing says otherwise: by the token that has seen all the others.
func (c *Config) UsualPooling() *Pooling {
	if c.TwoWay() {
		return &Pooling{Kind: FirstToken}
	}
	return &Pooling{Kind: LastToken}
}

// Classifies reports whether the pooled vector is a classifier's logits.
func (c *Config) Classifies() bool {
	return c.Pooling != nil && len(c.Pooling.Layers) > 0 && c.Pooling.Layers[len(c.Pooling.Layers)-1].Role == Classifier
}

// readEnding replaces the head of a model that doesn't generate.
func readEnding(k *keys, c *Config, ending string) {
	c.Headless, c.Pooling = true, c.UsualPooling()
	if ending != classifierEnding {
		return
	}
	k.absent("classifier_from_token")
	labels := k.sizeUpTo("num_labels", 2, maxLabels)
	if names := get[map[string]json.RawMessage](k, "id2label", nil); !k.has("num_labels") && len(names) > 0 {
		if labels = len(names); labels > maxLabels {
			k.fail("id2label has %d labels: the limit is %d", labels, maxLabels)
		}
	}
	linear := Linear{Bias: c.TwoWay()}
	if c.TwoWay() {
		c.Pooling.Layers = []PooledLayer{{Role: Pooler, Width: c.Hidden, Tanh: true, Linear: linear}}
	}
	c.Pooling.Layers = append(c.Pooling.Layers, PooledLayer{Role: Classifier, Width: labels, Linear: linear})
}
