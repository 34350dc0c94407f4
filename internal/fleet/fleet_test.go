package fleet

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hotseat/hotseat/internal/fault"
	"github.com/hotseat/hotseat/internal/hf/hftest"
	"github.com/hotseat/hotseat/internal/options"
	"github.com/hotseat/hotseat/internal/plan"
	"github.com/hotseat/hotseat/internal/pool"
	"github.com/hotseat/hotseat/internal/progress"
)

// bubble runs a test on a fake clock, with the folder of a small model.
func bubble(t *testing.T, test func(t *testing.T, model string)) {
	model := hftest.Write(t, hftest.Model{})
	synctest.Test(t, func(t *testing.T) {
		t.Cleanup(func() { time.Sleep(time.Second) }) // For the fake replicas' last tokens.
		test(t, model)
	})
}

// whole gives apps that load on demand, and that each book a whole device.
func whole(model string, names ...string) (apps []App) {
	for _, name := range names {
		apps = append(apps, App{Name: name, Model: model, Options: options.Options{NumGPUs: 1}})
	}
	return apps
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func answers(t *testing.T, f *Fleet, app, want string) {
	t.Helper()
	if reply, err := ask(t.Context(), f, app, 1); err != nil || reply != want+"\n" {
		t.Errorf("%s answers %q, %v; want %s", app, reply, err, want)
	}
}

func TestOneStartTakesOneSurvey(t *testing.T) {
	bubble(t, func(t *testing.T, model string) {
		f, p := newFleet(t, Config{}, 1)
		began := time.Now()
		must(t, f.Put(t.Context(), App{Name: "a", Model: model}))
		must(t, f.Load(t.Context(), "a"))
		if took := time.Since(began); took != surveyTime+startTime || p.surveys != 1 {
			t.Errorf("took %v and %d surveys; want %v and 1", took, p.surveys, surveyTime+startTime)
		}
	})
}

func TestASwapAddsNoDelay(t *testing.T) {
	bubble(t, func(t *testing.T, model string) {
		f, _ := newFleet(t, Config{MinStay: DefaultMinStay, MaxWait: DefaultMaxWait}, 1)
		must(t, f.Apply(t.Context(), whole(model, "a", "b")))
		answers(t, f, "a", "a/1")
		for i, pause := range []time.Duration{100 * time.Millisecond, time.Hour} {
			time.Sleep(pause)
			app, began := []string{"b", "a"}[i], time.Now()
			answers(t, f, app, app+"/1")
			if took, want := time.Since(began), stopTime+startTime+tokenTime; took != want {
				t.Errorf("after a pause of %v, the first token took %v; want %v", pause, took, want)
			}
		}
	})
}

func TestPinnedAppsThatStateNoShareStartWithEqualParts(t *testing.T) {
	bubble(t, func(t *testing.T, model string) {
		f, p := newFleet(t, Config{}, 1)
		var apps []App
		for _, name := range []string{"a", "b", "c"} {
			apps = append(apps, App{Name: name, Model: model, MinReplicas: 1})
		}
		must(t, f.Apply(t.Context(), apps))
		for _, app := range apps {
			must(t, f.Load(t.Context(), app.Name))
		}
		running := p.replicas()
		for _, r := range running {
			if booked := r.spec.Plan.Booked("cpu:0"); len(running) != 3 || booked < 19<<20 {
				t.Errorf("%s has %d bytes among %d replicas; want a third of 64 MiB, less a step of its cache", r.spec.App, booked, len(running))
			}
		}
	})
}

func TestARefusedConfigChangesNothing(t *testing.T) {
	bubble(t, func(t *testing.T, model string) {
		f, p := newFleet(t, Config{}, 8)
		pinned := func(name string, ranks int) App {
			return App{Name: name, Model: model, MinReplicas: 1, Options: options.Options{NumGPUs: float64(ranks)}}
		}
		a, b := pinned("a", 4), pinned("b", 4)
		must(t, f.Apply(t.Context(), []App{a, b}))
		must(t, errors.Join(f.Load(t.Context(), "a"), f.Load(t.Context(), "b")))

		for want, apps := range map[string][]App{
			"app c: it doesn't fit beside the pinned": {a, b, pinned("c", 4)},
			"app d: it doesn't fit beside the pinned": {a, b, whole(model, "d")[0]},
			"app b: tensor_parallel_size is 9":        {a, pinned("b", 9)},
			"app a: invalid app: two apps":            {a, a},
			"app m: invalid app: min_replicas is 3":   {a, {Name: "m", Model: model, MinReplicas: 3, MaxReplicas: 2}},
			"nowhere":                                 {a, {Name: "n", Model: filepath.Join(model, "nowhere")}},
		} {
			if err := f.Apply(t.Context(), apps); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v; want %q", err, want)
			}
		}
		if _, busy := errors.AsType[*plan.BusyError](f.Put(t.Context(), pinned("c", 1))); !busy {
			t.Error("a pinned app can be put where there is no room")
		}
		must(t, f.Apply(t.Context(), []App{a, b}))
		time.Sleep(time.Minute)
		if len(p.launched) != 2 || len(p.replicas()) != 2 {
			t.Errorf("%d replicas were started and %d run; want the first 2", len(p.launched), len(p.replicas()))
		}
	})
}

func TestPlanGivesWhatApplyDoes(t *testing.T) {
	bubble(t, func(t *testing.T, model string) {
		f, p := newFleet(t, Config{}, 2)
		apps := []App{{Name: "a", Model: model, MinReplicas: 2}, {Name: "b", Model: model}}
		placements, err := f.Plan(t.Context(), apps)
		must(t, err)
		if len(f.Status().Apps) > 0 {
			t.Fatal("Plan added apps")
		}
		must(t, f.Apply(t.Context(), apps))
		must(t, errors.Join(f.Load(t.Context(), "a"), f.Load(t.Context(), "b")))
		planned, started := map[string]int64{}, map[string]int64{}
		for _, placement := range placements {
			for _, p := range placement.Plans {
				planned[placement.Name+p.Ranks[0].Device.Name] += p.Ranks[0].Booked
			}
		}
		for _, spec := range p.launched {
			started[spec.App+spec.Plan.Ranks[0].Device.Name] += spec.Plan.Ranks[0].Booked
		}
		if fmt.Sprint(planned) != fmt.Sprint(started) {
			t.Errorf("planned %v, but started %v", planned, started)
		}
	})
}

func TestAModelThatComesBackIsTheSameModel(t *testing.T) {
	model := hftest.Write(t, hftest.Model{MaxPositions: 1 << 20})
	synctest.Test(t, func(t *testing.T) {
		f, p := newFleet(t, Config{}, 2)
		var notes []string
		app := App{Name: "a", Model: model, Report: func(e progress.Event) {
			if e.Stage == progress.Note {
				notes = append(notes, e.Text)
			}
		}}
		must(t, f.Put(t.Context(), app))
		must(t, f.Load(t.Context(), "a"))
		must(t, f.Resize(t.Context(), "a", 2, 0))
		if before, after := p.launched[0].Plan.MaxModelLen, p.launched[1].Plan.MaxModelLen; before != after || before == 1<<20 {
			t.Errorf("the context was %d, and is %d after a resize", before, after)
		}
		if len(notes) != 1 || !strings.Contains(notes[0], "max_model_len") {
			t.Errorf("the notes are %q; want one, on the context", notes)
		}

		must(t, f.Unload(t.Context(), "a"))
		must(t, os.Chtimes(filepath.Join(model, "model.safetensors"), time.Now(), time.Now()))
		if err := f.Load(t.Context(), "a"); err == nil || !strings.Contains(err.Error(), "model.safetensors has changed") {
			t.Errorf("with changed weights, Load gives %v", err)
		}
		must(t, f.Put(t.Context(), app))
		must(t, f.Load(t.Context(), "a"))
	})
}

func TestResizeUnderLoadLosesNothing(t *testing.T) {
	bubble(t, func(t *testing.T, model string) {
		f, p := newFleet(t, Config{}, 4)
		p.refuse = func(spec pool.Spec) error {
			if len(spec.Plan.Ranks) == 4 {
				return errors.New("rank 3 is broken")
			}
			return nil
		}
		app := App{Name: "a", Model: model, MinReplicas: 1, Options: options.Options{NumGPUs: 1}}
		must(t, f.Apply(t.Context(), []App{app}))
		var clients sync.WaitGroup
		running, stop := context.WithCancel(t.Context())
		defer clients.Wait()
		defer stop()
		for range 8 {
			clients.Go(func() {
				for running.Err() == nil {
					if _, err := ask(t.Context(), f, "a", 20); err != nil {
						t.Error(err)
						return
					}
				}
			})
		}

		for ranks := 1; ranks <= 3; ranks++ {
			must(t, f.Resize(t.Context(), "a", ranks, 0))
			answers(t, f, "a", fmt.Sprint("a/", ranks))
		}
		if err := f.Resize(t.Context(), "a", 4, 0); err == nil || !strings.Contains(err.Error(), "rank 3 is broken") {
			t.Errorf("a size that fails to load gives %v", err)
		}
		if !errors.Is(f.Resize(t.Context(), "a", 5, 0), fault.NeverFits) {
			t.Error("5 ranks on 4 devices aren't refused")
		}
		must(t, f.Apply(t.Context(), []App{app}))
		answers(t, f, "a", "a/3")
		must(t, f.Resize(t.Context(), "a", 2, 2))
		if n := len(f.Peek("a")); n != 2 {
			t.Errorf("%d replicas serve; want 2", n)
		}
	})
}

// The first replica has taken most of the only device, and must be replaced by a smaller one.
func TestMoreReplicasDivideADevice(t *testing.T) {
	bubble(t, func(t *testing.T, model string) {
		app := App{Name: "a", Model: model, MinReplicas: 1}
		for way, grow := range map[string]func(*Fleet) error{
			"resize": func(f *Fleet) error { return f.Resize(t.Context(), "a", 0, 2) },
			"config": func(f *Fleet) error { return f.Apply(t.Context(), []App{{Name: "a", Model: model, MinReplicas: 2}}) },
		} {
			f, _ := newFleet(t, Config{}, 1)
			must(t, f.Apply(t.Context(), []App{app}))
			must(t, f.Load(t.Context(), "a"))
			must(t, grow(f))
			must(t, f.Load(t.Context(), "a"))
			if n := len(f.Peek("a")); n != 2 {
				t.Errorf("after a %s, %d replicas serve; want 2", way, n)
			}
		}
	})
}

func TestWaitOutlastsAPinnedModel(t *testing.T) {
	bubble(t, func(t *testing.T, model string) {
		f, _ := newFleet(t, Config{}, 1)
		must(t, f.Put(t.Context(), App{Name: "a", Model: model, Options: options.Options{NumGPUs: 1, Pinned: true}}))
		must(t, f.Put(t.Context(), App{Name: "b", Model: model, Options: options.Options{Wait: time.Minute}}))
		go func() {
			time.Sleep(10 * time.Second)
			if b := f.Status().Apps[1]; b.State != Waiting || !strings.Contains(b.Reason, "by a") {
				t.Errorf("b is %s: %s", b.State, b.Reason)
			}
			_ = f.Remove(t.Context(), "a")
		}()
		answers(t, f, "b", "b/1")
	})
}

func TestStatus(t *testing.T) {
	bubble(t, func(t *testing.T, model string) {
		f, p := newFleet(t, Config{}, 1)
		expect := func(want string) {
			t.Helper()
			var got []string
			for _, a := range f.Status().Apps {
				got = append(got, fmt.Sprintf("%s %d+%d", a.State, a.Ongoing, a.Queued))
			}
			if strings.Join(got, ", ") != want {
				t.Errorf("the apps are %q; want %s", got, want)
			}
		}
		if empty, _ := json.Marshal(f.Status()); string(empty) != `{"devices":[],"apps":[]}` {
			t.Errorf("an empty fleet's status is %s", empty)
		}
		must(t, f.Apply(t.Context(), whole(model, "a", "b")))
		expect("unloaded 0+0, unloaded 0+0")
		go ask(t.Context(), f, "a", 200) //nolint:errcheck // The status tells.
		time.Sleep(startTime / 2)
		expect("loading 0+1, unloaded 0+0")
		if e := f.Status().Apps[0].Progress; e == nil || e.Total != 2 {
			t.Errorf("the progress of a load is %v", e)
		}
		time.Sleep(startTime)
		expect("ready 1+0, unloaded 0+0")
		if holders := f.Status().Devices[0].Holders; fmt.Sprint(holders) != "[{a 42 67108864 false}]" {
			t.Errorf("the holders are %v", holders)
		}
		p.refuse = func(pool.Spec) error { return errors.New("broken") }
		go ask(t.Context(), f, "b", 1) //nolint:errcheck // The status tells.
		synctest.Wait()
		expect("draining 1+0, waiting 0+1")
		time.Sleep(time.Minute)
		expect("unloaded 0+0, failed 0+0")
		if a := f.Status().Apps[0]; a.LoadSeconds != startTime.Seconds() || a.CloseSeconds != stopTime.Seconds() || a.Evictions != 1 {
			t.Errorf("a's history is %+v", a)
		}
	})
}
