package arch

import (
	"encoding/json"
	"math"
	"slices"
)

// rope is a rotary embedding on its way from config.json to a Rotary.
type rope struct {
	*keys // Those of rope_parameters, or of the older rope_scaling.
	Rotary
	theta    float64
	original int // The context that the model was trained on before scaling.
}

// readRotary gives the rotation of a head, and extends c.MaxPositions as vLLM does.
func readRotary(k *keys, c *Config, headDim int) *Rotary {
	key := "rope_scaling"
	if len(get[map[string]json.RawMessage](k, key, nil)) == 0 {
		key = "rope_parameters"
	}
	r := rope{keys: &keys{values: get[map[string]json.RawMessage](k, key, nil)}, Rotary: Rotary{Scale: 1}}
	// A config may have both spellings, since people add rope_scaling by hand.
	current := &keys{values: get[map[string]json.RawMessage](k, "rope_parameters", nil)}
	r.theta = r.positive("rope_theta", current.positive("rope_theta", k.positive("rope_theta", 10000)))
	r.original = k.size("original_max_position_embeddings", r.size("original_max_position_embeddings", c.MaxPositions))
	k.only("rope_interleaved", false)

	share := r.positive("partial_rotary_factor", k.positive("partial_rotary_factor", 1))
	width := int(float64(headDim) * min(share, 1))
	if share > 1 || width == 0 || width%2 != 0 {
		k.fail("partial_rotary_factor %v of a head of %d must give an even number of its values", share, headDim)
		return nil
	}
	r.InvFreq = make([]float32, width/2)
	for i := range r.InvFreq {
		// Rounded at the same steps as in training: positions multiply any difference.
		r.InvFreq[i] = 1 / float32(math.Pow(r.theta, float64(float32(2*i)/float32(width))))
	}
	if r.has("full_attention") || r.has("sliding_attention") {
		r.refuse("separate settings for each kind of layer aren't supported")
	}
	r.scale(c)
	if slices.ContainsFunc(slices.Concat(r.InvFreq, r.LongInvFreq, []float32{r.Scale}), notFinite) {
		r.fail("its numbers are out of range")
	}
	for _, err := range []error{current.err, r.err} {
		if err != nil {
			k.fail("%s: %w", key, err)
		}
	}
	return &r.Rotary
}

func (r *rope) scale(c *Config) {
	stretch := float64(c.MaxPositions) / float64(r.original)
	switch kind := get(r.keys, "rope_type", get(r.keys, "type", "default")); {
	case kind == "default":
	case kind == "dynamic": // It changes nothing up to max_position_embeddings, so the context ends there.
	case kind == "linear":
		factor := r.positive("factor", required)
		r.interpolate(factor, func(int) float64 { return 1 })
		c.MaxPositions = extend(c.MaxPositions, c.MaxPositions, factor)
	case kind == "llama3":
		r.llama3()
	case kind == "longrope", kind == "su", kind == "yarn" && r.has("long_factor"): // Phi-3 has used all three.
		r.longrope(r.positive("factor", stretch))
	case kind == "yarn":
		factor := r.positive("factor", stretch)
		r.yarn(factor)
		c.MaxPositions = extend(c.MaxPositions, r.original, factor)
	default:
		r.refuse("the type %q isn't supported: default, linear, dynamic, llama3, yarn and longrope are", kind)
	}
}

func notFinite(x float32) bool { return math.IsNaN(float64(x)) || math.IsInf(float64(x), 0) }

func extend(stated, trained int, factor float64) int {
	return max(stated, int(min(float64(trained)*factor, maxSize)))
}

// interpolate slows each frequency by factor, to the degree, clamped to
// [0, 1], that the function gives for it.
func (r *rope) interpolate(factor float64, degree func(i int) float64) {
	for i, freq := range r.InvFreq {
		d := min(max(degree(i), 0), 1)
		r.InvFreq[i] = float32(float64(freq) * (1 - d + d/factor))
	}
}

// llama3 slows the pairs that turned few times over the original context.
func (r *rope) llama3() {
	low, high := r.positive("low_freq_factor", required), r.positive("high_freq_factor", required)
	if high <= low {
		r.fail("high_freq_factor, %v, must be above low_freq_factor, %v", high, low)
	}
	r.interpolate(r.positive("factor", required), func(i int) float64 {
		turns := float64(r.original) * float64(r.InvFreq[i]) / (2 * math.Pi)
		return (high - turns) / (high - low)
	})
}

// yarn does as llama3, with a ramp over the pair's index, and sharpens attention.
func (r *rope) yarn(factor float64) {
	pairs := float64(len(r.InvFreq))
	pairTurning := func(turns float64) float64 {
		return pairs * math.Log(float64(r.original)/(turns*2*math.Pi)) / math.Log(r.theta)
	}
	if r.theta <= 1 {
		r.fail("yarn needs a rope_theta above 1, not %v", r.theta)
	}
	low, high := pairTurning(r.positive("beta_fast", 32)), pairTurning(r.positive("beta_slow", 1))
	if get(r.keys, "truncate", true) {
		low, high = math.Floor(low), math.Ceil(high)
	}
	if low, high = max(low, 0), min(high, 2*pairs-1); low == high {
		high += 0.001
	}
	r.interpolate(factor, func(i int) float64 { return (float64(i) - low) / (high - low) })

	gain := func(weight float64) float64 { return 1 + 0.1*weight*math.Log(max(factor, 1)) }
	scale := gain(1)
	if some, all := get(r.keys, "mscale", 0.0), get(r.keys, "mscale_all_dim", 0.0); some > 0 && all > 0 {
		scale = gain(some) / gain(all)
	}
	r.Scale = float32(r.positive("attention_factor", scale))
}

// longrope slows each pair by a factor of its own, from one of two lists.
func (r *rope) longrope(factor float64) {
	divided := func(name string) []float32 {
		freqs := get[[]float32](r.keys, name, nil)
		if len(freqs) != len(r.InvFreq) {
			r.fail("%s has %d values for %d rotary pairs", name, len(freqs), len(r.InvFreq))
			return nil
		}
		for i, divisor := range freqs {
			if divisor <= 0 {
				r.fail("%s has %v: its values must be above 0", name, divisor)
			}
			freqs[i] = r.InvFreq[i] / divisor
		}
		return freqs
	}
	r.InvFreq, r.LongInvFreq, r.LongAfter = divided("short_factor"), divided("long_factor"), r.original
	r.Scale = float32(r.positive("attention_factor", math.Sqrt(1+math.Log(max(factor, 1))/math.Log(float64(max(r.original, 2))))))
}
