package arch

import (
	"cmp"
	"math"
	"slices"
)

// rope is a rotary embedding on its way from config.json to a Rotary.
type rope struct {
	*keys // Those of rope_parameters, or of the older rope_scaling.
	Rotary
	theta    float64
	share    float64 // As readRotary takes it.
	original int     // The context that the model was trained on before scaling.
}

// readRotary gives the rotation of a head, in a family whose layers share one. share is how much
// of a head turns unless the config says, or 0 if transformers always turns all of it.
func readRotary(k *keys, c *Config, headDim int, share float64) *Rotary {
	r := rope{keys: k.rope(), share: share}
	r.theta = k.object("rope_parameters").positive("rope_theta", k.positive("rope_theta", 10000))
	if r.has(fullAttention) || r.has(slidingAttention) {
		r.refuse("separate settings for each kind of layer aren't supported in this architecture")
	}
	return r.read(k, c, headDim)
}

// rope gives the rotary settings. A config may have both spellings, since people add rope_scaling by hand.
func (k *keys) rope() *keys {
	if older := k.object("rope_scaling"); len(older.values) > 0 {
		return older
	}
	return k.object("rope_parameters")
}

// readLayerRotary gives the rotation of a head in one type of layer, in a family that has settings for each.
func readLayerRotary(k *keys, c *Config, headDim int, layerType string, theta float64) *Rotary {
	all := k.object("rope_parameters")
	if len(all.values) > 0 && !all.has(fullAttention) && !all.has(slidingAttention) {
		k.fail("rope_parameters must have settings for %s and for %s", fullAttention, slidingAttention)
	}
	r := rope{keys: all.object(layerType), theta: theta}
	if older := k.object("rope_scaling"); len(older.values) > 0 && layerType == fullAttention {
		r.keys = older.over(r.keys)
	}
	if !get(r.keys, "truncate", true) {
		r.ignored("truncate is false")
	}
	// These families state their context as it is after scaling, so the config that grows is a copy.
	return r.read(k, new(*c), headDim)
}

// read works out the rotation, and extends c.MaxPositions as vLLM does. k is the whole config.
func (r *rope) read(k *keys, c *Config, headDim int) *Rotary {
	r.Scale, r.theta = 1, r.positive("rope_theta", r.theta)
	r.original = k.size("original_max_position_embeddings", r.size("original_max_position_embeddings", c.MaxPositions))
	k.only("rope_interleaved", false)
	if headDim > maxHeadDim {
		k.fail("the heads are of size %d: the limit is %d", headDim, maxHeadDim)
		return &r.Rotary
	}

	kind := get(r.keys, "rope_type", get(r.keys, "type", "default"))
	share := r.positive("partial_rotary_factor", k.positive("partial_rotary_factor", cmp.Or(r.share, 1)))
	width := int(float64(headDim) * min(share, 1))
	turning := width / 2
	if kind == "proportional" { // The pairs span the whole head, and the slowest stand still.
		width = headDim
	}
	if share > 1 || turning == 0 || width%2 != 0 {
		k.fail("partial_rotary_factor %v of a head of %d must give an even number of its values", share, headDim)
		return &r.Rotary
	}
	if width < headDim && r.share == 0 {
		k.ignored("partial_rotary_factor is below 1")
	}
	r.InvFreq = make([]float32, width/2)
	for i := range turning {
		// Rounded at the same steps as in training: positions multiply any difference.
		r.InvFreq[i] = 1 / float32(math.Pow(r.theta, float64(float32(2*i)/float32(width))))
	}
	r.scale(kind, c)
	if slices.ContainsFunc(slices.Concat(r.InvFreq, r.LongInvFreq, []float32{r.Scale}), notFinite) {
		r.fail("its numbers are out of range")
	}
	return &r.Rotary
}

func (r *rope) scale(kind string, c *Config) {
	stretch := float64(c.MaxPositions) / float64(r.original)
	switch {
	case kind == "default":
	case kind == "mrope": // It gives a token three positions, which differ only within images.
	case kind == "proportional":
		r.interpolate(r.positive("factor", 1), func(int) float64 { return 1 })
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
		r.refuse("the type %q isn't supported: default, linear, dynamic, llama3, yarn, longrope, proportional and mrope are", kind)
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
