//go:build linux

package scenarios

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"testing"

	"github.com/hotseat/hotseat/internal/hf/hftest"
)

// saveOver copies one model's files over another's, in place, as a trainer does.
func saveOver(t *testing.T, folder, from string) {
	t.Helper()
	entries, err := os.ReadDir(from)
	if err != nil {
		t.Fatal(err)
	}
	for _, entry := range entries {
		data, err := os.ReadFile(filepath.Join(from, entry.Name()))
		if err != nil {
			t.Fatal(err)
		}
		writeFile(t, filepath.Join(folder, entry.Name()), string(data))
	}
}

// checkpoints gives the folders of two models, and what each answers on a server of its own.
func checkpoints(s *sandbox) (folders [2]string, answers [2][]int) {
	folders = [2]string{smallModel(s.t, 1), smallModel(s.t, 2)}
	v := s.serve(folders[0], folders[1], "--max-model-len=256").ready()
	answers = [2][]int{v.answer(folders[0], 8), v.answer(folders[1], 8)}
	if slices.Equal(answers[0], answers[1]) {
		s.t.Fatal("the two checkpoints answer alike")
	}
	v.signal(syscall.SIGTERM)
	v.wait()
	return folders, answers
}

func (v *server) wantAnswer(model string, want []int) {
	v.t.Helper()
	if got := v.answer(model, len(want)); !slices.Equal(got, want) {
		v.t.Errorf("%s answers %v, want %v", model, got, want)
	}
}

// askUntil has two clients ask a model without a pause until stop is called, and fails the test if any request fails.
func (v *server) askUntil(model string) (stop func()) {
	var clients sync.WaitGroup
	running, cancel := context.WithCancel(v.t.Context())
	for range 2 {
		clients.Go(func() {
			for running.Err() == nil {
				if _, err := v.complete(v.t.Context(), model, 8); err != nil {
					v.t.Error(err)
					return
				}
			}
		})
	}
	return func() {
		cancel()
		clients.Wait()
	}
}

// checkReloads takes a server of one app, whose model is a folder with the first checkpoint in it, through each way to reload.
func checkReloads(v *server, model string, folders [2]string, answers [2][]int) {
	t, app := v.t, v.status().Apps[0].Name
	defer v.askUntil(app)()

	saveOver(t, model, folders[1])
	v.wantAnswer(app, answers[0])
	v.admin("reload", app).succeeded("ready on")
	v.wantAnswer(app, answers[1])

	pid := v.app(app).Replicas[0].PID
	writeFile(t, filepath.Join(model, "tokenizer.json"), "{")
	v.admin("reload", app).failed("tokenizer.json")
	writeFile(t, filepath.Join(model, "model.safetensors"), "half written")
	v.admin("reload", app).failed("model.safetensors")
	if v.wantAnswer(app, answers[1]); v.app(app).Replicas[0].PID != pid {
		t.Error("a failed reload has replaced the replica")
	}

	saveOver(t, model, folders[0])
	v.signal(syscall.SIGHUP)
	v.sandbox.eventually("the reload", func() bool { return slices.Equal(v.answer(app, 8), answers[0]) })
}

func TestReloadWithRoomForOneReplica(t *testing.T) {
	t.Parallel()
	s, model := newSandbox(t), smallModel(t, 1)
	folders, answers := checkpoints(s)
	checkReloads(s.serve(model, "--devices", sliced(2), "--num-gpus=2", "--max-model-len=256").ready(), model, folders, answers)
}

func TestRayReloadOfChangedFiles(t *testing.T) {
	c, model := newCluster(t), smallModel(t, 1)
	folders, answers := checkpoints(c.sandbox)
	checkReloads(c.serve(model, onRay, "--num-gpus=1", "--max-model-len=256").ready(), model, folders, answers)
}

func TestReloadFollowsAHubBranchAndAnEvictionDoesNot(t *testing.T) {
	t.Parallel()
	s := newSandbox(t)
	folders, answers := checkpoints(s)
	hub := hftest.NewHub(t, folders[0])
	s.env = append(s.env, hub.Env(t).Vars...)
	v := s.serve(hftest.HubModel, "--max-model-len=256").ready()
	app := v.status().Apps[0].Name

	hub.Push(t, folders[1])
	v.admin("unload", app).succeeded()
	v.wantAnswer(app, answers[0])
	v.expect("POST /admin/apps/"+app+"/reload", "", 200, `"state":"ready"`)
	v.wantAnswer(app, answers[1])

	hub.Push(t, folders[0])
	v.signal(syscall.SIGHUP)
	s.eventually("the reload", func() bool { return slices.Equal(v.answer(app, 8), answers[0]) })
}

func TestSIGHUPReloadsAConfigsChangedModelsAndKeepsAResize(t *testing.T) {
	t.Parallel()
	s, changed, broken := newSandbox(t), smallModel(t, 1), smallModel(t, 1)
	folders, answers := checkpoints(s)
	config := fmt.Sprintf("applications: [{name: changed, route_prefix: /a, args: {model: %q}}, {name: broken, route_prefix: /b, args: {model: %q}}]", changed, broken)
	v := s.serve(writeFile(t, filepath.Join(t.TempDir(), "apps.yaml"), config), "--devices", sliced(4), "--max-model-len=256").ready()
	v.admin("resize", "changed", "-tp", "2").succeeded()

	saveOver(t, changed, folders[1])
	writeFile(t, filepath.Join(broken, "config.json"), "{")
	v.signal(syscall.SIGHUP)
	v.await("reload failed")
	v.await("reloaded")
	v.wantAnswer("changed", answers[1])
	v.wantAnswer("broken", answers[0])
	if ranks := v.app("changed").Replicas[0].TensorParallelSize; ranks != 2 {
		t.Errorf("the reloaded app has %d ranks, want the resize's 2", ranks)
	}
}

func TestAnExplicitLoadTakesTheFilesAsTheyAre(t *testing.T) {
	t.Parallel()
	s, model := newSandbox(t), smallModel(t, 1)
	folders, answers := checkpoints(s)
	v := s.serve(model, "--served-model-name=chat", "--max-model-len=256").ready()
	app := v.status().Apps[0].Name
	v.admin("unload", app).succeeded()
	saveOver(t, model, folders[1])
	v.expect("POST /v1/completions", `{"prompt": "Hi"}`, 503, "has changed", "hotseat reload "+app)
	v.admin("load", app).succeeded("ready on")
	v.wantAnswer(app, answers[1])
	v.admin("reload", "nothing").failed("no app named")
}

func TestReloadRestartsAGuest(t *testing.T) {
	t.Parallel()
	v := serveGuest(t, standInArgs(t, "serves"))
	before := v.askStandIn("hello")
	v.admin("reload", "guest").succeeded("ready on")
	if after, n := v.askStandIn("hello"), len(v.sandbox.guestProcesses()); after.PID == before.PID || n != standInProcesses {
		t.Errorf("the guest was process %d and is %d, with %d processes in all", before.PID, after.PID, n)
	}
}
