package fleet

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/hotseat/hotseat/internal/fault"
	"github.com/hotseat/hotseat/internal/hf/hftest"
	"github.com/hotseat/hotseat/internal/options"
	"github.com/hotseat/hotseat/internal/pool"
)

// overwrite puts another model in a folder, as a trainer does when it saves.
func overwrite(t *testing.T, folder string, m hftest.Model) {
	t.Helper()
	must(t, os.RemoveAll(folder))
	must(t, os.Rename(hftest.Write(t, m), folder))
}

// touch gives a file a modification time that it has never had.
func touch(t *testing.T, path string) {
	t.Helper()
	time.Sleep(time.Second)
	must(t, os.Chtimes(path, time.Now(), time.Now()))
}

// breakages are ways to damage a model's folder, by the file that the error must name.
var breakages = map[string]func(path string) error{
	"config.json":       func(path string) error { return os.WriteFile(path, []byte("{"), 0o600) },
	"model.safetensors": func(path string) error { return os.Truncate(path, 5000) },
	"tokenizer.json":    func(path string) error { return os.WriteFile(path, []byte(`{"model": `), 0o600) },
}

// keepBusy has clients ask an app without a pause until the test ends, and fails the test if any request fails.
func keepBusy(t *testing.T, f *Fleet, app string) {
	var clients sync.WaitGroup
	running, stop := context.WithCancel(context.Background())
	t.Cleanup(func() {
		stop()
		clients.Wait()
	})
	for range 8 {
		clients.Go(func() {
			for running.Err() == nil {
				if _, err := ask(context.Background(), f, app, 20); err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
}

// layers gives the number of layers in the model of each running replica.
func (p *fakePool) layers() (layers []int) {
	for _, r := range p.replicas() {
		layers = append(layers, (len(r.spec.Manifest.Weights)-3)/9) // A Llama has 9 weights in a layer, and 3 outside them.
	}
	return layers
}

func TestReloadUnderLoadLosesNothing(t *testing.T) {
	for _, test := range []struct{ devices, replicas int }{{1, 0}, {1, 1}, {2, 1}, {3, 3}} {
		bubble(t, func(t *testing.T, model string) {
			f, p := newFleet(t, Config{MinStay: DefaultMinStay, MaxWait: DefaultMaxWait}, test.devices)
			must(t, f.Apply(t.Context(), []App{{Name: "a", Model: model, MinReplicas: test.replicas, Options: options.Options{NumGPUs: 1}}}))
			must(t, f.Load(t.Context(), "a"))
			keepBusy(t, f, "a")
			for _, layers := range []int{2, 3, 1} {
				overwrite(t, model, hftest.Model{Layers: layers, MaxPositions: 100 * layers})
				must(t, f.Reload(t.Context(), "a"))
				running := p.layers()
				if context := f.Status().Apps[0].MaxModelLen; len(running) != max(1, test.replicas) || context != 100*layers {
					t.Fatalf("%+v: %d replicas run, with a context of %d", test, len(running), context)
				}
				for _, got := range running {
					if got != layers {
						t.Errorf("%+v: a replica has %d layers, want %d", test, got, layers)
					}
				}
			}
		})
	}
}

func TestABrokenReloadLeavesTheOnlyReplicaServing(t *testing.T) {
	damage := map[string]func(string) error{
		"chat_template.jinja": func(path string) error { return os.WriteFile(path, []byte("{% if"), 0o600) },
	}
	for file, breakage := range breakages {
		damage[file] = breakage
	}
	for file, breakage := range damage {
		bubble(t, func(t *testing.T, model string) {
			f, p := newFleet(t, Config{}, 1)
			must(t, f.Apply(t.Context(), whole(model, "a")))
			answers(t, f, "a", "a/1")
			must(t, breakage(filepath.Join(model, file)))
			hftest.Refused(t, f.Reload(t.Context(), "a"), file)
			hftest.Refused(t, f.ReloadIfChanged(t.Context(), "a", true), file)
			answers(t, f, "a", "a/1")
			if len(p.launched) != 1 {
				t.Errorf("with a broken %s, %d replicas were started", file, len(p.launched))
			}
		})
	}
}

func TestAReloadThatFailsToLoadLeavesTheOldReplicaServing(t *testing.T) {
	bubble(t, func(t *testing.T, model string) {
		f, p := newFleet(t, Config{}, 2)
		must(t, f.Apply(t.Context(), whole(model, "a")))
		answers(t, f, "a", "a/1")
		keepBusy(t, f, "a")
		overwrite(t, model, hftest.Model{Layers: 3})
		p.refuse = func(pool.Spec) error { return errors.New("out of memory") }
		hftest.Refused(t, f.Reload(t.Context(), "a"), "out of memory")
		if running := p.layers(); len(running) != 1 || running[0] != 2 {
			t.Errorf("the running replicas have %v layers, want the old one's 2", running)
		}
	})
}

// The old replica has stopped and its files are gone, so going back to them would leave the app failing for ever.
func TestAReloadWithNothingToGoBackToKeepsTheNewFiles(t *testing.T) {
	bubble(t, func(t *testing.T, model string) {
		f, p := newFleet(t, Config{}, 1)
		must(t, f.Apply(t.Context(), whole(model, "a")))
		answers(t, f, "a", "a/1")
		overwrite(t, model, hftest.Model{Layers: 3})
		p.refuse = func(pool.Spec) error { return errors.New("it was killed") }
		hftest.Refused(t, f.Reload(t.Context(), "a"), "it was killed")
		p.refuse = func(pool.Spec) error { return nil }
		answers(t, f, "a", "a/1")
		if layers := p.layers()[0]; layers != 3 {
			t.Errorf("the replica has %d layers, want the new model's 3", layers)
		}
	})
}

func TestReloadKeepsAResizeAndAnUnload(t *testing.T) {
	bubble(t, func(t *testing.T, model string) {
		f, p := newFleet(t, Config{}, 2)
		must(t, f.Apply(t.Context(), []App{{Name: "a", Model: model, MinReplicas: 1}}))
		must(t, f.Resize(t.Context(), "a", 2, 0))
		must(t, f.Unload(t.Context(), "a"))
		overwrite(t, model, hftest.Model{Layers: 3})
		must(t, f.Reload(t.Context(), "a"))
		if time.Sleep(time.Minute); len(p.replicas()) > 0 {
			t.Error("a reload has loaded an unloaded app")
		}
		answers(t, f, "a", "a/2")
		if layers := p.layers()[0]; layers != 3 {
			t.Errorf("the replica has %d layers, want the new model's 3", layers)
		}
	})
}

// Apply reads its apps before it takes the lock, and what it read must not replace a change that came in between.
func TestApplyingTheSameAppsUndoesNoOtherChange(t *testing.T) {
	for _, change := range []struct {
		name          string
		make          func(context.Context, *Fleet) error
		layers, ranks int
	}{
		{"a reload", func(ctx context.Context, f *Fleet) error { return f.Reload(ctx, "a") }, 3, 1},
		{"a resize", func(ctx context.Context, f *Fleet) error { return f.Resize(ctx, "a", 2, 0) }, 2, 2},
	} {
		for delay := surveyTime / 4; delay < 2*surveyTime; delay += surveyTime / 2 {
			bubble(t, func(t *testing.T, model string) {
				f, p := newFleet(t, Config{}, 3)
				must(t, f.Apply(t.Context(), whole(model, "a")))
				answers(t, f, "a", "a/1")
				if change.layers != 2 {
					overwrite(t, model, hftest.Model{Layers: change.layers})
				}
				changed := make(chan error)
				go func() { changed <- change.make(t.Context(), f) }()
				time.Sleep(delay)
				must(t, f.Apply(t.Context(), whole(model, "a")))
				must(t, <-changed)
				if layers, ranks := p.layers(), len(p.replicas()[0].spec.Plan.Ranks); len(layers) != 1 || layers[0] != change.layers || ranks != change.ranks {
					t.Errorf("with Apply %v into %s, the replicas have %v layers and %d ranks", delay, change.name, layers, ranks)
				}
			})
		}
	}
}

func TestReloadsTakeTurnsAndEndWithTheirApp(t *testing.T) {
	bubble(t, func(t *testing.T, model string) {
		f, p := newFleet(t, Config{}, 1)
		must(t, f.Apply(t.Context(), whole(model, "a")))
		answers(t, f, "a", "a/1")
		var reloads sync.WaitGroup
		for range 3 {
			reloads.Go(func() {
				if err := f.Reload(t.Context(), "a"); err != nil {
					t.Error(err)
				}
			})
		}
		if reloads.Wait(); len(p.launched) != 4 {
			t.Errorf("a load and three reloads started %d replicas", len(p.launched))
		}

		for _, after := range []time.Duration{surveyTime / 2, surveyTime + startTime/2} {
			must(t, f.Apply(t.Context(), whole(model, "a")))
			answers(t, f, "a", "a/1")
			reloads.Go(func() {
				if err := f.Reload(t.Context(), "a"); !errors.Is(err, ErrNoApp) && !errors.Is(err, ErrConflict) {
					t.Errorf("the reload of an app that is removed after %v gives %v", after, err)
				}
			})
			time.Sleep(after)
			must(t, f.Remove(t.Context(), "a"))
			reloads.Wait()
		}
	})
}

func TestReloadIfChangedLeavesUnchangedFilesAlone(t *testing.T) {
	bubble(t, func(t *testing.T, model string) {
		template := filepath.Join(t.TempDir(), "template.jinja")
		must(t, os.WriteFile(template, []byte("{{ messages }}"), 0o600))
		f, p := newFleet(t, Config{}, 1)
		must(t, f.Put(t.Context(), App{Name: "a", Model: model, Options: options.Options{ChatTemplate: template}}))
		must(t, f.Load(t.Context(), "a"))
		for i, path := range []string{filepath.Join(model, "model.safetensors"), template} {
			touch(t, path)
			must(t, errors.Join(f.ReloadIfChanged(t.Context(), "a", true), f.ReloadIfChanged(t.Context(), "a", true)))
			if len(p.launched) != 2+i {
				t.Errorf("after %s has changed, %d replicas have started; want %d", path, len(p.launched), 2+i)
			}
		}
	})
}

func TestNothingIsEvictedForBrokenFiles(t *testing.T) {
	for file, breakage := range breakages {
		for _, loadedBefore := range []bool{false, true} {
			bubble(t, func(t *testing.T, model string) {
				f, p := newFleet(t, Config{}, 1)
				must(t, f.Apply(t.Context(), append(whole(model, "broken"), whole(hftest.Write(t, hftest.Model{}), "healthy")...)))
				if loadedBefore {
					answers(t, f, "broken", "broken/1")
				}
				answers(t, f, "healthy", "healthy/1")
				started := len(p.launched)

				must(t, breakage(filepath.Join(model, file)))
				_, err := ask(t.Context(), f, "broken", 1)
				hftest.Refused(t, err, file)
				hftest.Refused(t, f.LoadLatest(t.Context(), "broken"), file)
				if healthy := f.Status().Apps[1]; healthy.State != Ready || healthy.Evictions > 0 || len(p.launched) > started {
					t.Errorf("after loads with a broken %s, the healthy app is %+v", file, healthy)
				}
			})
		}
	}
}

func TestOnlyAnExplicitLoadTakesChangedFiles(t *testing.T) {
	bubble(t, func(t *testing.T, model string) {
		f, p := newFleet(t, Config{}, 1)
		must(t, f.Apply(t.Context(), whole(model, "a")))
		answers(t, f, "a", "a/1")
		overwrite(t, model, hftest.Model{Layers: 3})
		if must(t, f.LoadLatest(t.Context(), "a")); len(p.launched) != 1 {
			t.Error("a load has replaced a replica that was ready")
		}

		must(t, f.Unload(t.Context(), "a"))
		_, err := ask(t.Context(), f, "a", 1)
		hftest.Refused(t, err, "config.json has changed", "use hotseat reload a to")
		spelled := fault.Of(err).Spell(func(m fault.Mention) string { return m.Key + "()" })
		hftest.Refused(t, errors.New(spelled), "use reload() to")

		must(t, f.LoadLatest(t.Context(), "a"))
		if layers := p.layers()[0]; layers != 3 {
			t.Errorf("the replica has %d layers, want the new model's 3", layers)
		}
	})
}

func TestFilesThatChangeDuringALoadAreNotServed(t *testing.T) {
	bubble(t, func(t *testing.T, model string) {
		f, p := newFleet(t, Config{}, 1)
		must(t, f.Apply(t.Context(), whole(model, "a")))
		p.refuse = func(pool.Spec) error {
			return os.Chtimes(filepath.Join(model, "model.safetensors"), time.Now(), time.Now())
		}
		hftest.Refused(t, f.Load(t.Context(), "a"), "model.safetensors has changed")
	})
}

func TestStatusSaysWhoTookAnAppsDevices(t *testing.T) {
	bubble(t, func(t *testing.T, model string) {
		f, _ := newFleet(t, Config{}, 1)
		must(t, f.Apply(t.Context(), whole(model, "a", "b", "never")))
		answers(t, f, "a", "a/1")
		answers(t, f, "b", "b/1")
		apps := f.Status().Apps
		if a := apps[0]; a.State != Unloaded || a.EvictedBy != "b" || a.Reason != "evicted: b took its devices" || apps[2].Reason != "" {
			t.Errorf("the apps are %+v", apps)
		}
		answers(t, f, "a", "a/1")
		must(t, f.Unload(t.Context(), "a"))
		if a := f.Status().Apps[0]; a.EvictedBy != "" || a.Reason != "" {
			t.Errorf("after a load and an unload, a is %+v", a)
		}
	})
}
