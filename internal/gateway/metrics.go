package gateway

import (
	"log/slog"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	dto "github.com/prometheus/client_model/go"

	"github.com/hotseat/hotseat/internal/fleet"
	"github.com/hotseat/hotseat/internal/fleet/ledger"
	"github.com/hotseat/hotseat/internal/stall"
)

// scrapeTimeout is how long a replica has to give its figures. A frozen one keeps its last counts.
const scrapeTimeout = 2 * time.Second

// metrics merges the replicas' metrics with the fleet's own. Scraping
// loads nothing, and doesn't count as use of an app.
type metrics struct {
	fleet        *fleet.Fleet
	ledger       *ledger.Ledger
	log          *slog.Logger
	droppedLines func() int64 // May be nil.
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

	replicas := prometheus.GathererFunc(func() ([]*dto.MetricFamily, error) {
		return m.ledger.Gather(ctx, func(string) bool { return true })
	})
	promhttp.HandlerFor(prometheus.Gatherers{own, replicas}, promhttp.HandlerOpts{
		ErrorHandling: promhttp.ContinueOnError,
		ErrorLog:      slog.NewLogLogger(m.log.Handler(), slog.LevelDebug),
	}).ServeHTTP(w, r)
}

// collect gives the fleet's own metrics.
func collect(status fleet.Status, out chan<- prometheus.Metric) {
	emit := func(kind prometheus.ValueType, name, help string, value float64, labels prometheus.Labels) {
		out <- prometheus.MustNewConstMetric(prometheus.NewDesc("hotseat_"+name, help, nil, labels), kind, value)
	}
	const gauge, counter = prometheus.GaugeValue, prometheus.CounterValue
	for _, app := range status.Apps {
		ready, cache := 0, int64(0)
		for _, replica := range app.Replicas {
			if cache += replica.KVCacheBytes; replica.State == fleet.Ready {
				ready++
			}
		}
		of := prometheus.Labels{"app": app.Name}
		emit(gauge, "replicas", "Replicas that take requests.", float64(ready), of)
		emit(gauge, "kv_cache_bytes", "The present size of its replicas' KV caches.", float64(cache), of)
		emit(gauge, "requests_ongoing", "Requests that replicas are answering.", float64(app.Ongoing), of)
		emit(gauge, "requests_queued", "Requests that wait for a replica.", float64(app.Queued), of)
		emit(gauge, "load_seconds", "How long the last load took.", app.LoadSeconds, of)
		emit(gauge, "close_seconds", "How long the last replica took to stop and free its devices.", app.CloseSeconds, of)
		emit(counter, "loads_total", "Replicas that have become ready.", float64(app.Loads), of)
		emit(counter, "evictions_total", "Replicas that have made room for another app.", float64(app.Evictions), of)
		emit(counter, "parkings_total", "Times that a replica has given up its KV cache.", float64(app.Parkings), of)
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
