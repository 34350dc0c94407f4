package gateway

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"

	"github.com/hotseat/hotseat/internal/fleet"
	"github.com/hotseat/hotseat/internal/pool"
	"github.com/hotseat/hotseat/internal/stall"
)

// scrapeTimeout is how long a replica has to give its figures. A frozen one is left out.
const scrapeTimeout = 2 * time.Second

// metrics merges every running replica's metrics with the fleet's own. Scraping
// loads nothing, and doesn't count as use of an app.
type metrics struct {
	fleet        *fleet.Fleet
	log          *slog.Logger
	droppedLines func() int64 // May be nil.

	mu sync.Mutex
	// slots is each app's replicas by their engine label. A replica keeps its
	// slot and a new one reuses a free slot, so swaps don't multiply the series.
	slots map[string][]pool.Replica
}

func (m *metrics) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := stall.WithTimeout(r.Context(), scrapeTimeout)
	defer cancel()
	status := m.fleet.Status()
	own := prometheus.NewRegistry()
	own.MustRegister(prometheus.CollectorFunc(func(out chan<- prometheus.Metric) { collect(status, out) }))
	if m.droppedLines != nil {
		own.MustRegister(prometheus.NewCounterFunc(
			prometheus.CounterOpts{Name: "hotseat_log_lines_dropped_total", Help: "Lines that the log didn't take in time, or refused."},
			func() float64 { return float64(m.droppedLines()) }))
	}

	sources := prometheus.Gatherers{own}
	for app, slots := range m.assignSlots(status.Apps) {
		for slot, replica := range slots {
			if replica == nil {
				continue
			}
			scraped := sync.OnceValues(func() ([]*dto.MetricFamily, error) {
				return scrape(ctx, replica, map[string]string{"app": app, "engine": strconv.Itoa(slot)})
			})
			go scraped() //nolint:errcheck // This only starts it. The handler below waits for the result.
			sources = append(sources, prometheus.GathererFunc(scraped))
		}
	}
	promhttp.HandlerFor(sources, promhttp.HandlerOpts{
		ErrorHandling: promhttp.ContinueOnError,
		ErrorLog:      slog.NewLogLogger(m.log.Handler(), slog.LevelDebug),
	}).ServeHTTP(w, r)
}

func (m *metrics) assignSlots(apps []fleet.AppStatus) map[string][]pool.Replica {
	m.mu.Lock()
	defer m.mu.Unlock()
	next := map[string][]pool.Replica{}
	for _, app := range apps {
		running, slots := m.fleet.Peek(app.Name), slices.Clone(m.slots[app.Name])
		for i, replica := range slots {
			if !slices.Contains(running, replica) {
				slots[i] = nil
			}
		}
		for _, replica := range running {
			switch free := slices.Index(slots, nil); {
			case slices.Contains(slots, replica):
			case free >= 0:
				slots[free] = replica
			default:
				slots = append(slots, replica)
			}
		}
		next[app.Name] = slots
	}
	m.slots = next
	return next
}

// scrape reads a replica's metrics, and sets labels on each.
func scrape(ctx context.Context, replica pool.Replica, labels map[string]string) ([]*dto.MetricFamily, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://replica/metrics", nil)
	if err != nil {
		return nil, err
	}
	response, err := replica.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("a replica's /metrics answered %s", response.Status)
	}
	var families []*dto.MetricFamily
	for decoder := expfmt.NewDecoder(response.Body, expfmt.ResponseFormat(response.Header)); ; {
		family := &dto.MetricFamily{}
		if err := decoder.Decode(family); errors.Is(err, io.EOF) {
			return families, nil
		} else if err != nil {
			return nil, err
		}
		for _, metric := range family.Metric {
			metric.Label = slices.DeleteFunc(metric.Label, func(l *dto.LabelPair) bool { return labels[l.GetName()] != "" })
			for name, value := range labels {
				metric.Label = append(metric.Label, &dto.LabelPair{Name: &name, Value: &value})
			}
		}
		families = append(families, family)
	}
}

// collect gives the fleet's own metrics.
func collect(status fleet.Status, out chan<- prometheus.Metric) {
	emit := func(kind prometheus.ValueType, name, help string, value float64, labels prometheus.Labels) {
		out <- prometheus.MustNewConstMetric(prometheus.NewDesc("hotseat_"+name, help, nil, labels), kind, value)
	}
	const gauge, counter = prometheus.GaugeValue, prometheus.CounterValue
	for _, app := range status.Apps {
		ready := 0
		for _, replica := range app.Replicas {
			if replica.State == fleet.Ready {
				ready++
			}
		}
		of := prometheus.Labels{"app": app.Name}
		emit(gauge, "replicas", "Replicas that take requests.", float64(ready), of)
		emit(gauge, "requests_ongoing", "Requests that replicas are answering.", float64(app.Ongoing), of)
		emit(gauge, "requests_queued", "Requests that wait for a replica.", float64(app.Queued), of)
		emit(gauge, "load_seconds", "How long the last load took.", app.LoadSeconds, of)
		emit(gauge, "close_seconds", "How long the last replica took to stop and free its devices.", app.CloseSeconds, of)
		emit(counter, "loads_total", "Replicas that have become ready.", float64(app.Loads), of)
		emit(counter, "evictions_total", "Replicas that have made room for another app.", float64(app.Evictions), of)
		emit(counter, "failures_total", "Loads that failed, and replicas that died.", float64(app.Failures), of)
	}
	for _, device := range status.Devices {
		var booked int64
		for _, holder := range device.Holders {
			booked += holder.Bytes
		}
		of := prometheus.Labels{"device": device.Name}
		emit(gauge, "device_usable_bytes", "Bytes that can be booked on an empty device.", float64(device.Usable), of)
		emit(gauge, "device_booked_bytes", "Bytes that are booked, by any program.", float64(booked), of)
	}
}
