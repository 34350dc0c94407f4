package fleet

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/hotseat/hotseat/internal/nvidia"
	"github.com/hotseat/hotseat/internal/options"
	"github.com/hotseat/hotseat/internal/plan"
	"github.com/hotseat/hotseat/internal/pool"
	"github.com/hotseat/hotseat/internal/progress"
)

// What the work of a warmingPool takes, beside the fake pool's.
const (
	assignTime = 400 * time.Millisecond
	vacateTime = 10 * time.Millisecond
)

// warmingPool is a fakePool that has spares, and whose replicas vacate. Each replica loads one kernel, which has its app's name.
type warmingPool struct {
	*fakePool
	kernels []nvidia.KernelName // Those of the latest spare.
}

func (p *warmingPool) Start(ctx context.Context, spec pool.Spec, report progress.Func) (pool.Replica, error) {
	r, err := p.fakePool.Start(ctx, spec, report)
	if err != nil {
		return nil, err
	}
	return warmReplica{r.(*fakeReplica)}, nil
}

func (p *warmingPool) Warm(_ context.Context, spec pool.Spec, kernels []nvidia.KernelName) (pool.Spare, error) {
	r := &fakeReplica{pool: p.fakePool, done: make(chan struct{})}
	r.life, r.kill = context.WithCancelCause(context.Background())
	p.mu.Lock()
	p.running, p.kernels = append(p.running, r), kernels
	p.mu.Unlock()
	s := warmReplica{r}
	s.book(spec)
	return s, nil
}

type warmReplica struct{ *fakeReplica }

func (r warmReplica) book(spec pool.Spec) {
	r.pool.mu.Lock()
	defer r.pool.mu.Unlock()
	r.spec, r.booked = spec, plan.Plan{}
	for _, d := range r.pool.list() {
		if spec.Plan.Booked(d.Name) > d.Free() {
			r.pool.t.Errorf("%s overbooks %s", spec.ID, d.Name)
		}
	}
	r.booked = spec.Plan
}

func (r warmReplica) PID() int { return 41 }

func (r warmReplica) Assign(_ context.Context, spec pool.Spec, _ progress.Func) (pool.Replica, error) {
	r.book(spec)
	time.Sleep(assignTime)
	return r, nil
}

func (r warmReplica) Vacate(context.Context) error {
	time.Sleep(vacateTime)
	spec := r.spec
	spec.Plan = spec.Plan.Bare()
	r.book(spec)
	return nil
}

func (r warmReplica) Info() pool.Info {
	info := r.fakeReplica.Info()
	info.Kernels = []nvidia.KernelName{{Name: r.spec.App}}
	return info
}

const llama8B = `{"architectures": ["LlamaForCausalLM"], "model_type": "llama", "torch_dtype": "bfloat16", "hidden_size": 4096, "intermediate_size": 14336,
"num_hidden_layers": 32, "num_attention_heads": 32, "num_key_value_heads": 8, "vocab_size": 128256, "max_position_embeddings": 8192}`

// On an 80 GB card, a load waits for no process to start, no survey and no exit.
func TestASwapWithASpareWaitsOnlyForWeights(t *testing.T) {
	model := t.TempDir()
	must(t, os.WriteFile(filepath.Join(model, "config.json"), []byte(llama8B), 0o600))
	for apps, share := range map[int]float64{2: 0.9, 5: 0} {
		t.Run(fmt.Sprint(apps), func(t *testing.T) {
			bubble(t, func(t *testing.T, _ string) {
				p := &warmingPool{fakePool: &fakePool{t: t, devices: 1, gpus: true, gpuBytes: 81_000 << 20, refuse: func(pool.Spec) error { return nil }}}
				f := New(Config{Pool: func(options.Options) pool.Pool { return p }})
				defer f.Close()
				var config []App
				for i := range apps {
					config = append(config, App{Name: fmt.Sprint(i), Model: model, Options: options.Options{LoadFormat: "dummy", SkipTokenizerInit: true, GPUMemoryUtilization: share}})
				}
				must(t, f.Apply(t.Context(), config))
				for turn := range 3 * apps {
					time.Sleep(3 * time.Second)
					began := time.Now()
					_, err := ask(t.Context(), f, fmt.Sprint(turn%apps), 1)
					must(t, err)
					if took, most := time.Since(began), vacateTime+resizeTime+assignTime+tokenTime; turn >= apps && took > most {
						t.Errorf("turn %d took %v, want at most %v", turn, took, most)
					}
				}
				time.Sleep(time.Second)
				p.mu.Lock()
				kernels := p.kernels
				p.mu.Unlock()
				for _, app := range config {
					if !slices.Contains(kernels, nvidia.KernelName{Name: app.Name}) {
						t.Errorf("the spare lacks the kernel of %s: %v", app.Name, kernels)
					}
					must(t, f.Remove(t.Context(), app.Name))
				}
				if left := p.replicas(); len(left) > 0 {
					t.Errorf("%s outlives the last model", left[0].spec.ID)
				}
			})
		})
	}
}
