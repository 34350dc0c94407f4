package api

import (
	"strconv"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/hotseat/hotseat/internal/engine"
)

// reportDrafts gives vLLM's counters of speculative decoding, if the engine speculates.
func reportDrafts(out chan<- prometheus.Metric, s *engine.DraftStats) {
	if s.Longest == 0 {
		return
	}
	report := func(name, help string, value int64, labels prometheus.Labels) {
		desc := prometheus.NewDesc("spec_decode_num_"+name+"_total", help, nil, labels)
		out <- prometheus.MustNewConstMetric(desc, prometheus.CounterValue, float64(value))
	}
	var accepted int64
	for place, count := range s.Accepted[:s.Longest] {
		accepted += count
		report("accepted_tokens_per_pos", "Drafted tokens that were accepted, by their place in the draft.", count, prometheus.Labels{"position": strconv.Itoa(place)})
	}
	report("drafts", "Drafts that steps have checked.", s.Drafts, nil)
	report("draft_tokens", "Tokens in those drafts.", s.Guesses, nil)
	report("accepted_tokens", "Drafted tokens that were accepted.", accepted, nil)
}
