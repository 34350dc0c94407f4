package ledger

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"

	dto "github.com/prometheus/client_model/go"
)

// maxSeries bounds what is kept for one slot of an app, since a guest may make up labels without end. vLLM has about 100.
const maxSeries = 10_000

// loadGauges say how busy a replica is, and how to join two of them. All are 0 once it has stopped.
// Any other gauge is the newest replica's, and ends with it.
var loadGauges = map[string]func(a, b float64) float64{
	"vllm:num_requests_running": func(a, b float64) float64 { return a + b },
	"vllm:num_requests_waiting": func(a, b float64) float64 { return a + b },
	"vllm:kv_cache_usage_perc":  math.Max,
}

// sample is the value of one series. It never changes, so samples may share its slice and its map.
type sample struct {
	name, help string
	kind       dto.MetricType
	labels     []*dto.LabelPair // Sorted, and without those that the ledger sets.

	value     float64            // For a histogram or a summary, the sum.
	count     uint64             // Of a histogram or a summary.
	buckets   map[float64]uint64 // From each upper bound to its cumulative count.
	quantiles []*dto.Quantile
}

func newSample(family *dto.MetricFamily, m *dto.Metric) sample {
	s := sample{name: family.GetName(), help: family.GetHelp(), kind: family.GetType()}
	s.labels = slices.DeleteFunc(m.Label, func(l *dto.LabelPair) bool { return l.GetName() == "app" || l.GetName() == "engine" })
	slices.SortFunc(s.labels, func(a, b *dto.LabelPair) int { return cmp.Compare(a.GetName(), b.GetName()) })
	switch s.kind {
	case dto.MetricType_COUNTER:
		s.value = m.GetCounter().GetValue()
	case dto.MetricType_HISTOGRAM:
		s.value, s.count, s.buckets = m.GetHistogram().GetSampleSum(), m.GetHistogram().GetSampleCount(), map[float64]uint64{}
		for _, b := range m.GetHistogram().GetBucket() {
			s.buckets[b.GetUpperBound()] = b.GetCumulativeCount()
		}
	case dto.MetricType_SUMMARY:
		s.value, s.count, s.quantiles = m.GetSummary().GetSampleSum(), m.GetSummary().GetSampleCount(), m.GetSummary().GetQuantile()
	case dto.MetricType_GAUGE:
		s.value = m.GetGauge().GetValue()
	default:
		s.kind, s.value = dto.MetricType_UNTYPED, m.GetUntyped().GetValue()
	}
	return s
}

func (s sample) isCount() bool {
	return s.kind != dto.MetricType_GAUGE && s.kind != dto.MetricType_UNTYPED
}

// key is the same for two samples of one series.
func (s sample) key() string {
	key := fmt.Appendf(nil, "%d %q", s.kind, s.name)
	for _, l := range s.labels {
		key = fmt.Appendf(key, "%q%q", l.GetName(), l.GetValue())
	}
	return string(key)
}

// after joins s to an earlier replica's sample of the same series.
func (s sample) after(earlier sample) sample {
	if join := loadGauges[s.name]; join != nil {
		s.value = join(earlier.value, s.value)
	} else if s.isCount() {
		s.value, s.count, s.buckets = earlier.value+s.value, earlier.count+s.count, addBuckets(earlier.buckets, s.buckets)
	}
	return s
}

// addBuckets adds two histograms. A guest's bounds may change with its settings, so the sum has those
// of both, and each histogram counts an observation under the first of its own bounds that holds it.
func addBuckets(a, b map[float64]uint64) map[float64]uint64 {
	sum := map[float64]uint64{}
	maps.Copy(sum, a)
	maps.Copy(sum, b)
	var inA, inB uint64
	for _, bound := range slices.Sorted(maps.Keys(sum)) {
		inA, inB = max(inA, a[bound]), max(inB, b[bound])
		sum[bound] = inA + inB
	}
	return sum
}

func (s sample) metric() *dto.Metric {
	m := &dto.Metric{Label: slices.Clone(s.labels)}
	switch s.kind {
	case dto.MetricType_COUNTER:
		m.Counter = &dto.Counter{Value: &s.value}
	case dto.MetricType_HISTOGRAM:
		m.Histogram = &dto.Histogram{SampleSum: &s.value, SampleCount: &s.count}
		for _, bound := range slices.Sorted(maps.Keys(s.buckets)) {
			m.Histogram.Bucket = append(m.Histogram.Bucket, &dto.Bucket{UpperBound: &bound, CumulativeCount: new(s.buckets[bound])})
		}
	case dto.MetricType_SUMMARY:
		m.Summary = &dto.Summary{SampleSum: &s.value, SampleCount: &s.count, Quantile: s.quantiles}
	case dto.MetricType_GAUGE:
		m.Gauge = &dto.Gauge{Value: &s.value}
	default:
		m.Untyped = &dto.Untyped{Value: &s.value}
	}
	return m
}

// samples is a set of series, by key.
type samples map[string]sample

func (all samples) put(s sample) { all.join(s.key(), s) }

// add joins the series of a later replica to these.
func (all samples) add(later samples) {
	for key, s := range later {
		all.join(key, s)
	}
}

func (all samples) join(key string, s sample) {
	if earlier, ok := all[key]; ok {
		all[key] = s.after(earlier)
	} else if len(all) < maxSeries {
		all[key] = s
	}
}

// counts gives the counters, histograms and summaries, which stay true however old they are.
func (all samples) counts() samples {
	counts := samples{}
	for key, s := range all {
		if s.quantiles = nil; s.isCount() {
			counts[key] = s
		}
	}
	return counts
}

// lasting gives what is true of a replica that has stopped: its counts, and that it has no load.
func (all samples) lasting() samples {
	lasting := all.counts()
	for key, s := range all {
		if s.value = 0; loadGauges[s.name] != nil {
			lasting[key] = s
		}
	}
	return lasting
}

// page sorts series into families. A guest may describe a metric in other words than
// the built-in engine does, and a family has only one description, so the first is kept.
type page map[familyKey]*dto.MetricFamily

type familyKey struct {
	name string
	kind dto.MetricType
}

func (p page) add(all samples, app, engine string) {
	for _, s := range all {
		key := familyKey{s.name, s.kind}
		if p[key] == nil {
			p[key] = &dto.MetricFamily{Name: &s.name, Help: &s.help, Type: &s.kind}
		}
		m := s.metric()
		m.Label = append(m.Label, &dto.LabelPair{Name: new("app"), Value: &app}, &dto.LabelPair{Name: new("engine"), Value: &engine})
		p[key].Metric = append(p[key].Metric, m)
	}
}
