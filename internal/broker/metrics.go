package broker

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	dto "github.com/prometheus/client_model/go"

	"github.com/hotseat/hotseat/internal/stall"
)

// scrapeTimeout is how long a model's replicas have to give their metrics. Only a frozen one takes that long.
const scrapeTimeout = 30 * time.Second

// series is one metric with one set of labels, for python/hotseat/_metrics.py.
type series struct {
	Name   string            `json:"name"`
	Type   string            `json:"type"` // COUNTER, GAUGE or HISTOGRAM.
	Labels map[string]string `json:"labels"`
	Value  float64           `json:"value"` // A histogram's is its sum.

	Count   uint64   `json:"count"`
	Buckets []bucket `json:"buckets"` // Only the finite ones, since JSON has no infinity.
}

type bucket struct {
	Bound float64 `json:"bound"`
	Count uint64  `json:"count"`
}

// metrics gives a model's series since it was opened. It loads no replica.
func (b *broker) metrics(ctx context.Context, m *model, c *activeCall) error {
	ctx, cancel := stall.WithTimeout(ctx, scrapeTimeout)
	defer cancel()
	families, err := b.ledger.Gather(ctx, func(app string) bool { return app == m.App })
	if err != nil {
		return fmt.Errorf("reading the metrics of %s: %w", m.App, err)
	}
	all := []series{}
	for _, family := range families {
		for _, metric := range family.Metric {
			all = append(all, newSeries(family, metric))
		}
	}
	slices.SortStableFunc(all, func(a, b series) int { return cmp.Compare(a.Name, b.Name) })
	c.emit(map[string][]series{"series": all}, 0)
	return nil
}

// forgetClosed drops the counts of the models that are closed. One of them may have had the name of the one that is opening.
func (b *broker) forgetClosed(opening *model) {
	b.ledger.Keep(func(app string) bool {
		for _, m := range b.models.Range {
			if m.(*model).App == app {
				return app != opening.App
			}
		}
		return false
	})
}

func newSeries(family *dto.MetricFamily, metric *dto.Metric) series {
	histogram := metric.GetHistogram()
	s := series{
		Name: family.GetName(), Type: family.GetType().String(), Labels: map[string]string{},
		Value: cmp.Or(metric.GetCounter().GetValue(), metric.GetGauge().GetValue(), histogram.GetSampleSum()),
		Count: histogram.GetSampleCount(),
	}
	for _, label := range metric.Label {
		s.Labels[label.GetName()] = label.GetValue()
	}
	delete(s.Labels, "app")
	for _, b := range histogram.GetBucket() {
		if !math.IsInf(b.GetUpperBound(), 0) {
			s.Buckets = append(s.Buckets, bucket{b.GetUpperBound(), b.GetCumulativeCount()})
		}
	}
	return s
}
