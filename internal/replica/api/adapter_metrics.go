package api

import (
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/hotseat/hotseat/internal/hf"
)

// adapterUse counts each adapter's sequences, for the metric by which routers find a replica that has the adapter.
type adapterUse struct {
	mu               sync.Mutex
	waiting, running map[string]int // By name. A sequence waits until its first token.
}

// move takes a sequence out of one count and puts it in another. Either may be nil.
func (u *adapterUse) move(adapter *hf.Adapter, from, to map[string]int) {
	if adapter == nil {
		return
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	if to != nil {
		to[adapter.Name]++
	}
	if from[adapter.Name] > 1 {
		from[adapter.Name]--
	} else {
		delete(from, adapter.Name)
	}
}

// collector gives vLLM's metric. Its facts are its labels, and its value is the time, so that the newest series wins.
func (u *adapterUse) collector(slots int) prometheus.CollectorFunc {
	names := func(counts map[string]int) string { return strings.Join(slices.Sorted(maps.Keys(counts)), ",") }
	return func(out chan<- prometheus.Metric) {
		u.mu.Lock()
		running, waiting := names(u.running), names(u.waiting)
		u.mu.Unlock()
		desc := prometheus.NewDesc("lora_requests_info", "The adapters of the requests that run, and of those that wait.", nil, prometheus.Labels{
			"max_lora":              strconv.Itoa(slots),
			"running_lora_adapters": strings.ToValidUTF8(running, "\ufffd"),
			"waiting_lora_adapters": strings.ToValidUTF8(waiting, "\ufffd"),
		})
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(time.Now().UnixMilli())/1e3)
	}
}
