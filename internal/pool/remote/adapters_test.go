package remote_test

import (
	"context"
	"slices"
	"strings"
	"testing"

	"github.com/hotseat/hotseat/internal/client"
	"github.com/hotseat/hotseat/internal/fleet"
	"github.com/hotseat/hotseat/internal/hf/hftest"
	"github.com/hotseat/hotseat/internal/options"
	"github.com/hotseat/hotseat/internal/pool"
	"github.com/hotseat/hotseat/internal/pool/local"
	"github.com/hotseat/hotseat/internal/pool/remote"
	"github.com/hotseat/hotseat/internal/progress"
)

// launchPool starts its one replica on a launch.
type launchPool struct {
	pool.Pool
	launch remote.Launch
}

func (p launchPool) Start(ctx context.Context, spec pool.Spec, report progress.Func) (pool.Replica, error) {
	return remote.Start(ctx, spec, p.launch, report)
}

func TestANodeFindsAnAdapterForItself(t *testing.T) {
	onCPU(t)
	base := hftest.Write(t, hftest.Model{Layers: 1})
	adapter := hftest.WriteAdapter(t, base, hftest.LoRA{})
	hub, nodes := hftest.NewHub(t, adapter), launchPool{local.New(), newLaunch(t, 1, 1).Launch}
	apps := fleet.New(fleet.Config{Pool: func(options.Options) pool.Pool { return nodes }})
	defer apps.Close()
	env := hub.Env(t).With("HOTSEAT_RUNTIME_DIR=" + t.TempDir())
	must(0, apps.Put(t.Context(), fleet.App{Name: "app", Model: base, Env: env, Options: options.Options{
		DistributedExecutorBackend: "ray", Devices: "cpu/2", TensorParallelSize: 2, DType: "float32",
		LoRAModules: []options.LoRAModule{{Name: "folder", Path: adapter}, {Name: "hub", Path: hftest.HubModel}},
	}}))(t)
	hub.Push(t, hftest.WriteAdapter(t, base, hftest.LoRA{Seed: 1})) // The node must take the owner's commit.
	hub.Requests()

	tokens := func(ctx context.Context) []int {
		return must(client.New(apps.Transport("app")).Complete(ctx, request(t, `"prompt": "Hi"`)))(t).Choices[0].TokenIDs
	}
	ofFolder, ofHub := tokens(must(apps.WithAdapter(t.Context(), "app", "folder"))(t)), tokens(must(apps.WithAdapter(t.Context(), "app", "hub"))(t))
	if ofBase := tokens(t.Context()); !slices.Equal(ofFolder, ofHub) || slices.Equal(ofFolder, ofBase) {
		t.Errorf("the folder gives %v, its copy on the Hub %v, and the base %v", ofFolder, ofHub, ofBase)
	}
	if asked := strings.Join(hub.Requests(), "\n"); !strings.Contains(asked, "adapter_model.safetensors") {
		t.Errorf("the node used the owner's cache, and asked the Hub only for:\n%s", asked)
	}
}
