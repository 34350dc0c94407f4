//go:build linux

package scenarios

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"path/filepath"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hotseat/hotseat/internal/hf/hftest"
)

// adaptedApps take adapters. Each has two, and room for one at a time.
var adaptedApps = []string{"scaled", "wide", "parks"}

// drillAdapters is one app's adapters. Its "fixed" one always has the first files, and its "moving" one either.
type drillAdapters struct {
	app    string
	dirs   [2]string
	voices [2][2]checkpoint // By the files, and then by the base's checkpoint.

	current  atomic.Int32 // The files that the moving one was last given.
	changing spell        // Its other files may still answer, or none.
}

// newDrillAdapters learns the adapters' replies from servers that have nothing else to do, and then names them on the drill's.
func (d *drill) newDrillAdapters(app string) *drillAdapters {
	a, m := &drillAdapters{app: app}, d.models[app]
	for i := range a.dirs {
		a.dirs[i] = hftest.WriteAdapter(d.t, m.dir, hftest.LoRA{Seed: int64(i), Rank: 4 << i})
	}
	for c, base := range m.checkpoints {
		for _, ranks := range []string{"1", "2"} {
			s := newSandbox(d.t)
			alone := s.serve(filepath.Dir(base.path), "--devices", sliced(2), "-tp", ranks, "--max-model-len", "1024", "--lora-modules", "0="+a.dirs[0], "1="+a.dirs[1])
			for i := range a.dirs {
				a.voices[i][c].voices = append(a.voices[i][c].voices, alone.answer(fmt.Sprint(i), voiceLength))
			}
			alone.signal(syscall.SIGTERM)
			alone.wait().succeeded()
		}
	}
	d.expect("POST /v1/load_lora_adapter", a.loading("fixed", 0), 200)
	d.expect("POST /v1/load_lora_adapter", a.loading("moving", 0), 200)
	return a
}

func (a *drillAdapters) loading(name string, files int32) string {
	return fmt.Sprintf(`{"model": %q, "lora_name": "%[1]s:%s", "lora_path": %q, "load_inplace": true}`, a.app, name, a.dirs[files])
}

// prepareAdapters gives the function that starts the adapters' clients, and the fault that changes them.
func (d *drill) prepareAdapters() (start func()) {
	var all []*drillAdapters
	for _, app := range adaptedApps {
		all = append(all, d.newDrillAdapters(app))
	}
	return func() {
		for _, a := range all {
			for _, name := range []string{"fixed", "moving"} {
				d.repeat("", time.Second, func(r *rand.Rand) error { return d.askAdapter(r, a, name) })
			}
			d.repeat("an adapter is replaced", 6*time.Second, func(r *rand.Rand) error { return d.replaceAdapter(r, a) })
		}
	}
}

// askAdapter is ask for one of an app's adapters.
func (d *drill) askAdapter(r *rand.Rand, a *drillAdapters, name string) error {
	ctx, cancel := context.WithTimeout(d.t.Context(), drillDeadline)
	defer cancel()
	tokens, began := 1+r.IntN(voiceLength), time.Now()
	got, err := pick(r, d.complete, d.collect)(ctx, a.app+":"+name, tokens)

	possible := []int32{0}
	if name == "moving" {
		if possible[0] = a.current.Load(); a.changing.outlasted(began) {
			possible = []int32{0, 1}
		}
	}
	m := d.models[a.app]
	said := slices.ContainsFunc(possible, func(files int32) bool {
		now := m.current.Load()
		return a.voices[files][now].said(got) || m.changing.outlasted(began) && a.voices[files][1-now].said(got)
	})
	switch {
	case !said || err == nil && len(got) != tokens:
		return fmt.Errorf("asked for %d tokens, the %s adapter of %s gave %d, or the wrong ones: %v", tokens, name, a.app, len(got), got)
	case len(possible) > 1 && hasStatus(err, http.StatusNotFound):
		d.count("request for an adapter: it was being replaced")
		return nil
	}
	return d.judge("request for an adapter", a.app, began, err)
}

// replaceAdapter gives the moving adapter its other files, in place or after unloading it. Every later request must get their tokens.
func (d *drill) replaceAdapter(r *rand.Rand, a *drillAdapters) error {
	changed := a.changing.begin()
	a.current.Store(1 - a.current.Load())
	if r.IntN(2) == 0 {
		if _, err := d.command("POST /v1/unload_lora_adapter", fmt.Sprintf(`{"lora_name": "%s:moving"}`, a.app)); err != nil {
			return err
		}
	}
	for first := time.Now(); ; time.Sleep(100 * time.Millisecond) {
		began := time.Now()
		_, err := d.command("POST /v1/load_lora_adapter", a.loading("moving", a.current.Load()))
		if err == nil {
			break
		}
		if d.excuse(err, began) == "" || time.Since(first) > drillDeadline {
			return err
		}
		d.count("adapter: loaded again after another fault")
	}
	changed()
	return d.askAdapter(r, a, "moving")
}
