package seating

import (
	"errors"
	"maps"
	"slices"
	"time"
)

// randomEvent is one random thing that a client, an operator or the machine does.
func (w *world) randomEvent() {
	app := appNames[w.IntN(len(appNames))]
	if len(w.config) > 0 && w.IntN(20) > 0 {
		app = w.config[w.IntN(len(w.config))].Name
	}
	switch n := w.IntN(100); {
	case n < 5:
		w.tickets[w.state.EnqueueCacheless(app, false)] = ticket{kind: "request", app: app, at: w.now, then: func() {}, cacheless: true}
	case n < 50:
		for range 1 + w.IntN(2)*w.IntN(6) {
			w.request(app, func() {})
		}
	case n < 54:
		if _, ok := w.state.Spec(app); ok && !w.state.RollingOut(app) {
			w.tickets[reload(w.state, app, w.IntN(2) == 0)] = ticket{kind: "reloaded"}
		}
	case n < 58:
		w.impatientRequest(app)
	case n < 62:
		w.tickets[w.state.Load(app)] = ticket{kind: "loaded"}
	case n < 66:
		w.tickets[w.state.Unload(app)] = ticket{kind: "unloaded"}
	case n < 74:
		if id, err := resize(w.state, app, w.IntN(4), w.IntN(4)); err == nil {
			w.tickets[id] = ticket{kind: "resized"}
		}
	case n < 84:
		w.reconfigure()
	case n < 92:
		if workers := slices.Sorted(maps.Keys(w.replicas)); len(workers) > 0 {
			w.totals["crashes"]++
			w.end(workers[w.IntN(len(workers))], errors.New("it crashed"))
		}
	case n < 98:
		w.visit()
	default:
		w.loseDevice()
	}
}

func (w *world) impatientRequest(app string) {
	id := w.request(app, func() {})
	w.after(w.upTo(time.Second), func() {
		if _, waiting := w.tickets[id]; waiting {
			delete(w.tickets, id)
			w.state.Cancel(id)
		}
	})
}

// reconfigure applies a config in which each app may be kept, dropped, rescaled or made anew.
func (w *world) reconfigure() {
	var specs []AppSpec
	for _, name := range appNames {
		i := slices.IndexFunc(w.config, func(p AppSpec) bool { return p.Name == name })
		switch n := w.IntN(10); {
		case n < 2 || i < 0 && n < 5:
		case i >= 0 && n < 8:
			spec, _ := w.state.Spec(name)
			specs = append(specs, AppSpec{name, spec})
		case i >= 0 && n < 9:
			spec, _ := w.state.Spec(name)
			specs = append(specs, AppSpec{name, w.randomSpec(spec.Model)})
		default:
			least := 10 + w.Int64N(60)
			model := &toy{ranks: 1 + w.IntN(2)*w.IntN(max(1, w.machine.devices)), least: least, most: least + w.Int64N(2)*w.Int64N(90-least)}
			if w.IntN(2) < w.sharing {
				model.weights = 1 + w.Int64N(least-1)
			}
			specs = append(specs, AppSpec{name, w.randomSpec(model)})
		}
	}
	if w.apply(specs); len(w.config) == 0 && w.faulty {
		w.after(10*time.Millisecond, w.reconfigure)
	}
}

func (w *world) randomSpec(model Model) Spec {
	spec := Spec{
		Model: model, Min: w.IntN(4) / 3 * (1 + w.IntN(4)/3),
		MaxOngoing: w.IntN(2) * w.IntN(5), MaxQueued: w.IntN(2) * w.IntN(8), TargetOngoing: 2,
		LookBack: w.maybe(10 * time.Second), UpscaleDelay: w.maybe(2 * time.Second), DownscaleDelay: w.maybe(10 * time.Second),
		IdleDelay: w.maybe(10 * time.Second), Wait: w.maybe(5 * time.Second), TakesSpare: w.IntN(8) > 0,
	}
	spec.Initial = max(1, spec.Min)
	spec.Max = spec.Initial + w.IntN(2)*w.IntN(3)
	return spec
}

// visit has another program book some of a device for a while, if it can.
func (w *world) visit() {
	b := foreignBooking(w.IntN(4), 10+w.Int64N(90))
	if _, there := w.machine.leases[b.id]; !there && w.machine.take(b) == nil {
		w.after(w.upTo(20*time.Second), func() { delete(w.machine.leases, b.id) })
	}
}

// loseDevice takes the last device away for a while, with the replicas on it.
func (w *world) loseDevice() {
	if w.machine.devices == 0 {
		return
	}
	w.machine.devices--
	for _, worker := range slices.Sorted(maps.Keys(w.replicas)) {
		if bytesOn(w.replicas[worker].plan, device(w.machine.devices)) > 0 {
			w.end(worker, errors.New("its node died"))
		}
	}
	w.after(w.upTo(20*time.Second), func() { w.machine.devices++ })
}

func (w *world) heal() { w.faulty = false }
