package broker

import (
	"cmp"
	"context"
	"math"
	"slices"
	"strconv"

	dto "github.com/prometheus/client_model/go"

	"github.com/hotseat/hotseat/internal/client"
)

// series is one metric of one replica, for python/hotseat/_metrics.py.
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

// metrics gives the series of every replica that is running. It loads none.
func (m *model) metrics(ctx context.Context, c *activeCall) error {
	all := []series{}
	for engine, replica := range m.Fleet.Peek(m.App) {
		families, err := client.New(replica).Metrics(ctx)
		if err != nil && slices.Contains(m.Fleet.Peek(m.App), replica) { // One that has left meanwhile is no fault.
			return err
		}
		for _, family := range families {
			for _, metric := range family.Metric {
				all = append(all, newSeries(family, metric, engine))
			}
		}
	}
	slices.SortStableFunc(all, func(a, b series) int { return cmp.Compare(a.Name, b.Name) })
	c.emit(map[string][]series{"series": all}, 0)
	return nil
}

func newSeries(family *dto.MetricFamily, metric *dto.Metric, engine int) series {
	histogram := metric.GetHistogram()
	s := series{
		Name: family.GetName(), Type: family.GetType().String(), Labels: map[string]string{},
		Value: cmp.Or(metric.GetCounter().GetValue(), metric.GetGauge().GetValue(), histogram.GetSampleSum()),
		Count: histogram.GetSampleCount(),
	}
	for _, label := range metric.Label {
		s.Labels[label.GetName()] = label.GetValue()
	}
	s.Labels["engine"] = strconv.Itoa(engine)
	for _, b := range histogram.GetBucket() {
		if !math.IsInf(b.GetUpperBound(), 0) {
			s.Buckets = append(s.Buckets, bucket{b.GetUpperBound(), b.GetCumulativeCount()})
		}
	}
	return s
}
