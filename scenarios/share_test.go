//go:build linux

package scenarios

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hotseat/hotseat/internal/fleet"
	"github.com/hotseat/hotseat/internal/hf/hftest"
)

// rayConfig is a ray_vllm_inference user's file, with an app of 4 GPUs at /a, /b and so on for each name.
func rayConfig(model, replicas string, names ...string) string {
	text := "host: 127.0.0.1\nport: 8000\napplications:\n"
	for i, name := range names {
		text += fmt.Sprintf(`  - name: %s
    route_prefix: /%c
    import_path: ray_vllm_inference.vllm_serve:deployment
    runtime_env: {env_vars: {HUGGING_FACE_HUB_TOKEN: secret-%[1]s}, pip: [some-package]}
    args: {model: %[3]q, tensor_parallel_size: 4}
    deployments:
      - {name: VLLMInference, %s, max_concurrent_queries: 10, ray_actor_options: {num_gpus: 4}}
`, name, 'a'+i, model, replicas)
	}
	return text
}

const generate = `{"prompt": "Hello", "max_tokens": 4, "temperature": 0, "ignore_eos": true}`

// eightDevices gives a sandbox with that many, a small OPT, and a path for a config.
func eightDevices(t *testing.T) (s *sandbox, model, path string) {
	s = newSandbox(t)
	s.env = append(s.env, "HOTSEAT_DEVICES="+sliced(8))
	return s, hftest.Write(t, hftest.Model{Arch: "opt"}), filepath.Join(t.TempDir(), "apps.yaml")
}

// The Share promise: two apps of 4 devices each on 8, each on just those that it was given.
func TestShare(t *testing.T) {
	t.Parallel()
	s, model, path := eightDevices(t)
	writeFile(t, path, rayConfig(model, "num_replicas: 1", "first", "second"))
	planned := s.run("plan", path).succeeded("first (replica 1 of 1)", "second (replica 1 of 1)").stdout
	v := s.serve(path).ready()

	v.expect("GET /a/health", "", 200)
	first := v.expect("POST /a/generate", generate, 200, `"output_tokens":4`)
	v.expect("POST /b/generate", generate, 200, first)
	v.expect("POST /b/generate", strings.Replace(generate, "{", `{"stream": true, `, 1), 200, `"finish_reason":"length"}`+"\n")
	v.answer("second", 2)
	v.answer(model, 2)

	// The status gives each replica's own account. The leases are the kernel's.
	holder := map[string]string{}
	for _, lease := range s.ps() {
		replica := v.app(lease.App).Replicas[0]
		var leased []string
		for _, d := range lease.Devices {
			leased, holder[d.Name] = append(leased, d.Name), lease.App
		}
		if len(leased) != 4 || !slices.Equal(leased, replica.Devices) || lease.PID != replica.PID {
			t.Errorf("the lease is %+v, but the status has %+v", lease, replica)
		}
		if env, _ := os.ReadFile(fmt.Sprintf("/proc/%d/environ", replica.PID)); !strings.Contains(string(env), "TOKEN=secret-"+lease.App) {
			t.Errorf("%s's env_vars didn't reach its replica", lease.App)
		}
	}
	if len(holder) != 8 {
		t.Errorf("the apps are on %v, want 8 different devices", holder)
	}
	secondAt := strings.Index(planned, "second (")
	for _, d := range v.status().Devices {
		ours := slices.DeleteFunc(d.Holders, func(h fleet.HolderStatus) bool { return h.Foreign })
		if len(ours) != 1 || ours[0].App != holder[d.Name] {
			t.Errorf("%s is leased to %s, but the status has %+v", d.Name, holder[d.Name], ours)
		}
		if (strings.Index(planned, d.Name) > secondAt) != (holder[d.Name] == "second") {
			t.Errorf("%s went to %s, but the plan was:\n%s", d.Name, holder[d.Name], planned)
		}
	}

	said := v.expect("GET /admin/status", "", 200) + v.expect("GET /metrics", "", 200) + v.stderr.String()
	if strings.Contains(said, "secret") || !strings.Contains(said, "pip has no effect") {
		t.Errorf("want the note on pip and no token in:\n%s", said)
	}
}

func TestShareRefusesAThirdApp(t *testing.T) {
	t.Parallel()
	s, model, path := eightDevices(t)
	writeFile(t, path, rayConfig(model, "num_replicas: 1", "first", "second", "third"))
	began := time.Now()
	refusal := s.run("serve", path, "--port", "0").failed("third", "first", "second", "4")
	t.Logf("refused in %v:\n%s", time.Since(began).Round(time.Millisecond), refusal.stderr)
	if strings.Contains(refusal.stderr, "--wait") {
		t.Error("the refusal advises waiting, which would never help")
	}
	s.run("plan", path).failed("third", "first", "second", "4")
	s.awaitEmpty()
}

func TestShareTakesTurns(t *testing.T) {
	t.Parallel()
	s, _, path := eightDevices(t)
	model := hftest.Write(t, hftest.RecurrentMixture())
	v := s.serve(writeFile(t, path, rayConfig(model, "autoscaling_config: {min_replicas: 0}", "a", "b", "c")), "--min-stay", "0").ready()
	v.expect("GET /health", "", 200)
	for _, turn := range []struct{ ask, loaded string }{{"a", "a"}, {"b", "ab"}, {"c", "bc"}, {"b", "bc"}, {"a", "ab"}} {
		v.expect("POST /"+turn.ask+"/generate", generate, 200)
		var loaded []string
		for _, lease := range s.ps() {
			loaded = append(loaded, lease.App)
		}
		if slices.Sort(loaded); strings.Join(loaded, "") != turn.loaded {
			t.Errorf("after a request for %s, %v are loaded; want %s", turn.ask, loaded, turn.loaded)
		}
	}
	v.admin("load", "c").succeeded("c: ready on ")
	v.admin("unload", "c").succeeded("c: unloaded")
	v.admin("unload", "d").failed(`no app named "d"`, "a, b, c")
}

func TestSIGHUPTouchesOnlyWhatChanged(t *testing.T) {
	t.Parallel()
	s, model, path := eightDevices(t)
	write := func(apps ...string) {
		writeFile(t, path, strings.ReplaceAll("applications:\n- "+strings.Join(apps, "\n- "), "MODEL", model))
	}
	const kept = "{name: kept, args: {model: MODEL}}"
	write(kept, "{name: changed, args: {model: MODEL}}", "{name: dropped, route_prefix: /dropped, args: {model: MODEL}}")
	v := s.serve(path).ready()
	pids := func() (all []int) {
		for _, app := range v.status().Apps {
			for _, replica := range app.Replicas {
				all = append(all, replica.PID)
			}
		}
		return all
	}
	before := pids()

	for refusal, bad := range map[string]string{
		"apps.yaml:3: unknown key": "{name: changed, args: {model: MODEL, max_modl_len: 64}}",
		"greedy":                   "{name: greedy, args: {model: MODEL, num_gpus: 8}}",
	} {
		write(kept, bad)
		v.signal(syscall.SIGHUP)
		v.await(refusal)
		if after := pids(); !slices.Equal(after, before) {
			t.Errorf("a bad file changed the replicas from %v to %v", before, after)
		}
	}

	write(kept, "{name: changed, args: {model: MODEL, max_model_len: 64}}", "{name: added, route_prefix: /added, args: {model: MODEL}}")
	v.signal(syscall.SIGHUP)
	v.await("config applied")
	v.expect("POST /added/generate", generate, 200)
	v.expect("POST /dropped/generate", generate, 404)
	s.eventually("the old replicas to go", func() bool {
		running := s.processes()
		return !slices.Contains(running, before[1]) && !slices.Contains(running, before[2])
	})
	v.expect("POST /v1/completions", `{"model": "changed", "prompt": "a", "max_tokens": 100}`, 400, "64")
	if after := pids(); after[0] != before[0] {
		t.Errorf("the unchanged app went from pid %d to %d", before[0], after[0])
	}
}
