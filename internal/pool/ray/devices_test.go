package ray

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/hotseat/hotseat/internal/environ"
	"github.com/hotseat/hotseat/internal/hf"
	"github.com/hotseat/hotseat/internal/hf/hftest"
	"github.com/hotseat/hotseat/internal/options"
	"github.com/hotseat/hotseat/internal/plan"
	"github.com/hotseat/hotseat/internal/pool"
	"github.com/hotseat/hotseat/internal/progress"
)

const a, b = "10.0.0.2", "10.0.0.10"

// twoWorkers is a cluster of two nodes with two logical GPUs each.
func twoWorkers(t *testing.T) *mock {
	return newMock(t).addNode(b, resources{gpu: 2, cpu: 8}).addNode(a, resources{gpu: 2, cpu: 8})
}

func mentions(t *testing.T, err error, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if err == nil || !strings.Contains(err.Error(), text) {
			t.Errorf("%q is missing from the error: %v", text, err)
		}
	}
}

// listing gives each device's name, kind and MiB, and each holder's share of it.
func (m *mock) listing(p *Pool, opts options.Options) (lines []string) {
	devices, err := p.Devices(m.t.Context(), opts, m.env, func(e progress.Event) { lines = append(lines, e.Text) })
	if err != nil {
		return []string{err.Error()}
	}
	for _, d := range devices {
		line := fmt.Sprint(d.Name, " ", d.Kind, " ", d.Usable>>20)
		for _, h := range d.Holders {
			line += fmt.Sprintf(", %.2g %s", float64(h.Bytes)/float64(d.Usable), h.App)
		}
		lines = append(lines, line)
	}
	return lines
}

func (m *mock) expect(opts options.Options, want ...string) {
	m.t.Helper()
	if got := m.listing(new(Pool), opts); !reflect.DeepEqual(got, want) {
		m.t.Errorf("devices %q:\n%s\nwant:\n%s", opts.Devices, strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

func (m *mock) plan(p *Pool, opts options.Options) (spec pool.Spec, err error) {
	spec = pool.Spec{ID: "me-1", App: "tiny", Model: hftest.Write(m.t, hftest.Model{}), Names: []string{"tiny"}, Options: opts, Env: m.env}
	if spec.Manifest, err = hf.Open(m.t.Context(), opts.Source(spec.Model, m.env), nil); err != nil {
		m.t.Fatal(err)
	}
	devices, err := p.Devices(m.t.Context(), opts, m.env, nil)
	if err == nil {
		spec.Plan, err = plan.Make(&spec.Manifest.Config, opts, devices)
	}
	return spec, err
}

func TestKindsOfDevice(t *testing.T) {
	m := newMock(t).addNode(a, resources{cpu: 8})
	m.expect(options.Options{}, a+"/cpu cpu 16384")
	m.expect(options.Options{Devices: "cpu/2@1GiB"}, a+"/cpu.0 cpu 1024", a+"/cpu.1 cpu 1024")

	m.addNode(b, resources{gpu: 2})
	logical := []string{b + "/gpu:0 cpu 8192", b + "/gpu:1 cpu 8192"}
	m.expect(options.Options{Devices: "cpu"}, logical...)
	m.expect(options.Options{}, "running on the CPU, which is far slower, because Ray reports no NVIDIA card behind the GPUs of "+b, logical[0], logical[1])
	for devices, want := range map[string]string{"cuda": "no NVIDIA card", "cuda:1": "Ray that picks", "cpu/x": "can't read"} {
		_, err := m.plan(new(Pool), options.Options{Devices: devices})
		mentions(t, err, want)
	}

	// Real cards never fall back to the CPU because their report is late.
	m.addNode("10.0.0.11", resources{gpu: 1, acceleratorPrefix + "A40": 1})
	_, err := m.plan(new(Pool), options.Options{})
	mentions(t, err, "some seconds after it joins")
	m.cards["10.0.0.11"] = 46068
	m.expect(options.Options{}, "10.0.0.11/gpu:0 cuda 45044")
}

func TestHolders(t *testing.T) {
	m := twoWorkers(t)
	m.addGroup("training", a, resources{gpu: 0.6}, resources{gpu: 0.6}, resources{cpu: 2})
	m.addGroup(groupName("them-3", "an app"), b, resources{gpu: 2})
	m.addGroup("pending", "", resources{gpu: 1})
	m.tables["actors"] = []object{
		{"actor_id": "1", "class_name": "Embedder", "job_id": "08", "node_id": a, "required_resources": resources{gpu: 0.25}},
		{"actor_id": "2", "node_id": a, "placement_group_id": "training", "required_resources": resources{gpu: 0.6}},
	}
	const training, other = "placement group training (Ray job 07)", "an app (Ray job hotseat-them-3)"
	m.expect(options.Options{Devices: "cpu"},
		a+"/gpu:0 cpu 8192, 0.6 "+training+", 0.25 actor Embedder (Ray job 08)", a+"/gpu:1 cpu 8192, 0.6 "+training,
		b+"/gpu:0 cpu 8192, 1 "+other, b+"/gpu:1 cpu 8192, 1 "+other)
	m.expect(options.Options{Devices: "cpu/1"}, a+"/cpu.0 cpu 16384, 0.25 "+training, b+"/cpu.0 cpu 16384")

	// Each node has room for a rank's bytes, but two ranks may not share a GPU, so each needs over half of one.
	_, err := m.plan(new(Pool), options.Options{Devices: "cpu", TensorParallelSize: 2})
	if _, busy := errors.AsType[*plan.BusyError](err); !busy {
		t.Errorf("the error is %v", err)
	}
	mentions(t, err, training, other, "--wait")
	_, err = m.plan(new(Pool), options.Options{Devices: "cpu", NumGPUs: 5})
	mentions(t, err, "2 on node "+a+", 2 on node "+b)
}

func TestOwnReplicasStayWhereTheyWerePlanned(t *testing.T) {
	m, p := newMock(t).addNode(a, resources{gpu: 2}), new(Pool)
	m.addGroup(groupName("me-1", "tiny"), a, resources{gpu: 1})
	p.running.Store("me-1", plan.Plan{Ranks: []plan.Rank{{Device: plan.Device{Name: a + "/gpu:1"}, Booked: 8 << 30}}})
	// Evicting it would make room, so there is nothing to ask an autoscaler for.
	got := m.listing(p, options.Options{Devices: "cpu", NumGPUs: 2, Wait: time.Hour})
	if want := []string{a + "/gpu:0 cpu 8192", a + "/gpu:1 cpu 8192, 1 tiny"}; !reflect.DeepEqual(got, want) {
		t.Errorf("got %q", got)
	}
}

func TestBundles(t *testing.T) {
	const pin = 1.0 / grains
	onA, onB := nodePrefix+a, nodePrefix+b
	for _, c := range []struct {
		opts options.Options
		want []resources
	}{
		{options.Options{NumGPUs: 3}, []resources{{gpu: 2, onA: pin}, {gpu: 1, onB: pin}}},
		{options.Options{NumGPUs: 0.3}, []resources{{gpu: 0.3, onA: pin}}},
		{options.Options{GPUMemoryUtilization: 0.5, TensorParallelSize: 2}, []resources{{gpu: 0.5001, onA: pin}, {gpu: 0.5001, onA: pin}}},
		{options.Options{NumGPUs: 5, Wait: time.Hour}, []resources{{gpu: 1}, {gpu: 1}, {gpu: 1}, {gpu: 1}, {gpu: 1}}},
		{options.Options{Devices: "cpu/2", NumGPUs: 3}, []resources{{memory: 16 << 30, cpu: 8, onA: pin}, {memory: 8 << 30, cpu: 4, onB: pin}}},
	} {
		m := twoWorkers(t)
		spec, err := m.plan(new(Pool), c.opts)
		if err != nil {
			t.Fatal(err)
		}
		d, _ := locate("", m.env)
		cluster, _ := d.look(t.Context())
		if got, err := book(spec.Plan, cluster); err != nil || !reflect.DeepEqual(got.bundles, c.want) {
			t.Errorf("%+v books %v, not %v: %v", c.opts, got.bundles, c.want, err)
		}
	}
}

func TestAddresses(t *testing.T) {
	for _, c := range [][3]string{
		{"", "", "http://127.0.0.1:8265"},
		{"", "auto", "http://127.0.0.1:8265"},
		{"", "head:7000", "http://head:8265"},
		{"", "ray://head:10001", "http://head:8265"},
		{"", "https://head/ray/", "https://head/ray"},
		{"head", "other:6379", "http://head:8265"},
		{"head:6379", "", "http://head:8265"},
		{"[::1]:9000", "", "http://[::1]:9000"},
		{"ftp://head", "", "<nil>"},
	} {
		if got, _ := dashboardURL(c[0], c[1]); fmt.Sprint(got) != c[2] {
			t.Errorf("dashboard %q and cluster %q give %v, not %s", c[0], c[1], got, c[2])
		}
	}
}

func TestTokens(t *testing.T) {
	m, home := twoWorkers(t), t.TempDir()
	m.token = "right"
	saved := filepath.Join(home, ".ray/auth_token")
	if err := errors.Join(os.Mkdir(filepath.Dir(saved), 0o700), os.WriteFile(saved, []byte("right\n"), 0o600)); err != nil {
		t.Fatal(err)
	}
	for settings, want := range map[string]string{
		"":                             "",
		"HOME=/nowhere":                "needs a token",
		"RAY_AUTH_MODE=disabled":       "needs a token",
		"RAY_AUTH_MODE=token":          "",
		"RAY_AUTH_TOKEN=right":         "",
		"RAY_AUTH_TOKEN_PATH=" + saved: "",
		"RAY_AUTH_TOKEN_PATH=missing":  "RAY_AUTH_TOKEN_PATH",
		"RAY_AUTH_MODE=token;RAY_AUTH_TOKEN=wrong":          "refused the token",
		`RAY_JOB_HEADERS={"Authorization": "Bearer right"}`: "",
	} {
		env := environ.Env{Vars: m.env.Vars, Dir: home}.With("HOME=" + home).With(strings.Split(settings, ";")...)
		if _, err := Holdings(t.Context(), "", env); want != "" {
			mentions(t, err, want)
		} else if err != nil {
			t.Errorf("with %s: %v", settings, err)
		}
	}

	open := twoWorkers(t)
	for _, setting := range []string{"HOME=" + home, "RAY_AUTH_TOKEN=right"} {
		if _, err := Holdings(t.Context(), "", open.env.With(setting)); err != nil {
			t.Errorf("on a cluster without tokens, with %s: %v", setting, err)
		}
	}
}

func TestWhichCardsCompute(t *testing.T) {
	a100, t4, display := card{"NVIDIA A100-SXM4-80GB", 81920}, card{"Tesla T4", 15360}, card{"NVIDIA DGX Display", 4096}
	for name, c := range map[string]struct {
		gpus      float64
		kind      string
		cards     []card
		count, mb int
	}{
		"a display that Ray leaves out": {2, "A100", []card{a100, display, a100}, 2, 81920},
		"a display that Ray counts":     {3, "DGX-Display", []card{display, a100, a100}, 2, 81920},
		"only small cards":              {2, "DGX-Display", []card{display, display}, 2, 4096},
		"two kinds":                     {2, "A100", []card{a100, t4}, 2, 15360},
		"some, of Ray's kind":           {1, "T4", []card{t4, a100}, 1, 15360},
		"some, of no kind":              {2, "T4", []card{t4, a100, a100}, 2, 81920},
		"no GPUs":                       {0, "", []card{a100}, 0, 0},
	} {
		n := node{Total: resources{gpu: c.gpus, acceleratorPrefix + c.kind: 1}}
		if count, size := n.computeCards(c.cards); count != c.count || size != int64(c.mb)<<20 {
			t.Errorf("%s: got %d of %d MiB, want %d of %d", name, count, size>>20, c.count, c.mb)
		}
	}
}
