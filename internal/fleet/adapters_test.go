package fleet

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/hotseat/hotseat/internal/hf/hftest"
	"github.com/hotseat/hotseat/internal/options"
	"github.com/hotseat/hotseat/internal/pool"
)

// adapted gives a pinned app with so many ranks, by which the fake replicas' replies tell its versions apart. Each path is an adapter named sql.
func adapted(model string, ranks int, paths ...string) []App {
	app := App{Name: "a", Model: model, MinReplicas: 1, Options: options.Options{NumGPUs: float64(ranks)}}
	for _, path := range paths {
		app.Options.LoRAModules = append(app.Options.LoRAModules, options.LoRAModule{Name: "sql", Path: path})
	}
	return []App{app}
}

func withAdapter(t *testing.T, f *Fleet, name string) context.Context {
	t.Helper()
	ctx, err := f.WithAdapter(t.Context(), "a", name)
	must(t, err)
	return ctx
}

func TestAnAdapterWaitsForAReplicaThatCanRunIt(t *testing.T) {
	model, other := hftest.Write(t, hftest.Model{}), hftest.Write(t, hftest.Model{Seed: 1})
	narrow, wide := hftest.WriteAdapter(t, model, hftest.LoRA{}), hftest.WriteAdapter(t, model, hftest.LoRA{Rank: 32})
	for name, c := range map[string]struct {
		before, after []App
		want          string
	}{
		"LoRA is turned on": {adapted(model, 1), adapted(model, 2, narrow), "a/2\n"},
		"the rank rises":    {adapted(model, 1, narrow), adapted(model, 2, wide), "a/2\n"},
		"the base changes":  {adapted(model, 1, narrow), adapted(other, 2, narrow), "a/2\n"},
		"it need not wait":  {adapted(model, 1, wide), adapted(model, 2, narrow), "a/1\n"},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(t *testing.T, _ string) {
				f, _ := newFleet(t, Config{}, 3)
				must(t, f.Apply(t.Context(), c.before))
				answers(t, f, "a", "a/1")
				must(t, f.Apply(t.Context(), c.after))
				answers(t, f, "a", "a/1")
				if reply, err := ask(withAdapter(t, f, "sql"), f, "a", 1); err != nil || reply != c.want {
					t.Errorf("the adapter's reply is %q, %v; want %q", reply, err, c.want)
				}
			})
		})
	}
}

func TestAnAdapterNeverRunsOnAnotherBase(t *testing.T) {
	other := hftest.Write(t, hftest.Model{Seed: 1})
	bubble(t, func(t *testing.T, model string) {
		f, _ := newFleet(t, Config{}, 3)
		path := hftest.WriteAdapter(t, model, hftest.LoRA{})
		must(t, f.Apply(t.Context(), adapted(model, 1, path)))
		accepted := withAdapter(t, f, "sql")
		must(t, f.Apply(t.Context(), adapted(other, 2, path)))
		if reply, err := ask(accepted, f, "a", 1); err == nil || !strings.Contains(err.Error(), "now runs "+other) {
			t.Errorf("a request from before the change gives %q, %v", reply, err)
		}
	})
}

func TestLoadedAdaptersOutlastAChangeThatIsRolledBack(t *testing.T) {
	other := hftest.Write(t, hftest.Model{Seed: 1})
	bubble(t, func(t *testing.T, model string) {
		f, p := newFleet(t, Config{}, 3)
		p.refuse = func(spec pool.Spec) error {
			if spec.Model == other {
				return errors.New("its weights are broken")
			}
			return nil
		}
		path := hftest.WriteAdapter(t, model, hftest.LoRA{})
		must(t, f.Apply(t.Context(), adapted(model, 1, path)))
		must(t, f.LoadAdapter(t.Context(), "a", options.LoRAModule{Name: "loaded", Path: path}, false))
		answers(t, f, "a", "a/1")

		must(t, f.Apply(t.Context(), adapted(other, 2)))
		if listed := f.Adapters("a"); len(listed) > 0 {
			t.Errorf("the new model has the adapters %v", listed)
		}
		time.Sleep(2 * startTime)
		if reply, err := ask(withAdapter(t, f, "loaded"), f, "a", 1); err != nil || reply != "a/1\n" {
			t.Errorf("the adapter's reply is %q, %v", reply, err)
		}
	})
}
