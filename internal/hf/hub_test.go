package hf_test

import (
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/hotseat/hotseat/internal/hf"
	"github.com/hotseat/hotseat/internal/hf/hftest"
	"github.com/hotseat/hotseat/internal/hf/quant/quanttest"
	"github.com/hotseat/hotseat/internal/progress"
)

func downloaded(hub *hftest.Hub) (names []string) {
	for _, request := range hub.Requests() {
		if strings.Contains(request, "/resolve/") {
			names = append(names, filepath.Base(request))
		}
	}
	slices.Sort(names)
	return names
}

func TestFetchesOnlyWhatIsNeeded(t *testing.T) {
	dir := hftest.Write(t, hftest.Model{Shards: 2})
	for _, name := range []string{"README.md", "pytorch_model.bin", "consolidated.safetensors", "vocab.json", "modeling.py"} {
		write(t, dir, name, name)
	}
	hub := hftest.NewHub(t, dir)
	source := hf.Source{Model: hftest.HubModel, Env: hub.Env(t)}

	_, err := hf.Describe(t.Context(), source, nil)
	must(t, err)
	same(t, downloaded(hub), []string{"config.json"})
	source.LoadFormat = "dummy"
	open(t, source)
	same(t, downloaded(hub), []string{"generation_config.json", "tokenizer.json", "tokenizer_config.json"})
	source.LoadFormat = ""
	open(t, source)
	same(t, downloaded(hub), []string{"model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors", "model.safetensors.index.json"})
}

func TestModelOptsFileIsFetchedAndWatched(t *testing.T) {
	dir := edited(t, quanttest.Named("ModelOpt NVFP4"), nil)
	editConfig(t, dir, object{"quantization_config": nil})
	write(t, dir, "hf_quant_config.json", `{"quantization": {"quant_algo": "NVFP4"}}`)
	hub := hftest.NewHub(t, dir)
	source := hf.Source{Model: hftest.HubModel, Env: hub.Env(t)}
	described, err := hf.Describe(t.Context(), source, nil)
	must(t, err)
	same(t, downloaded(hub), []string{"config.json", "hf_quant_config.json"})
	same(t, described.Config.Quantization(), "NVFP4")
	open(t, source)
	source.Env = source.Env.With("HF_HUB_OFFLINE=1")
	same(t, open(t, source).Config, described.Config)

	local := open(t, hf.Source{Model: dir})
	write(t, dir, "hf_quant_config.json", `{"quantization": {"quant_algo": "FP8"}}`)
	hftest.Refused(t, local.Verify(), "hf_quant_config.json has changed")
}

func TestCachedModelMakesOneRequestOrNone(t *testing.T) {
	dir := hftest.Write(t, hftest.Model{Shards: 2})
	hub := hftest.NewHub(t, dir)
	source := hf.Source{Model: hftest.HubModel, Env: hub.Env(t)}
	first := open(t, source)
	same(t, values(t, first), values(t, open(t, hf.Source{Model: dir})))
	for _, test := range []struct {
		source   hf.Source
		requests int
	}{
		{source, 1},
		{hf.Source{Model: source.Model, Env: source.Env, Commit: first.Revision}, 0},
		{hf.Source{Model: source.Model, Env: source.Env, Revision: first.Revision}, 0},
		{hf.Source{Model: source.Model, Env: source.Env.With("HF_HUB_OFFLINE=1")}, 0},
	} {
		hub.Requests()
		same(t, open(t, test.source), first)
		same(t, len(hub.Requests()), test.requests)
	}
}

func TestNewCommitReplacesTheOldOnlyWhenWhole(t *testing.T) {
	hub := hftest.NewHub(t, hftest.Write(t, hftest.Model{}))
	online := hf.Source{Model: hftest.HubModel, Env: hub.Env(t)}
	offline := hf.Source{Model: hftest.HubModel, Env: online.Env.With("HF_HUB_OFFLINE=1")}
	old := open(t, online)

	commit := hub.Push(t, hftest.Write(t, hftest.Model{Seed: 1}))
	described, err := hf.Describe(t.Context(), online, nil)
	must(t, err)
	same(t, described.Revision, commit)
	same(t, open(t, offline).Revision, old.Revision)

	hub.Requests()
	online.Commit = commit
	open(t, online)
	same(t, downloaded(hub), []string{"model.safetensors"})
	same(t, open(t, offline).Revision, commit)
	must(t, old.Verify())
}

func TestTokenizerFromTheHub(t *testing.T) {
	dir := hftest.Write(t, hftest.Model{})
	hub := hftest.NewHub(t, dir)
	must(t, os.Remove(filepath.Join(dir, "tokenizer.json")))
	cache := t.TempDir()
	m := open(t, hf.Source{Model: dir, Tokenizer: hftest.HubModel, DownloadDir: cache, Env: hub.Env(t)})
	same(t, downloaded(hub), []string{"config.json", "tokenizer.json", "tokenizer_config.json"})
	if m.Dir != dir || !strings.HasPrefix(m.TokenizerDir, cache) {
		t.Errorf("the model is in %s and its tokenizer in %s", m.Dir, m.TokenizerDir)
	}
}

func TestOtherCachedWeightsServeWhenADownloadFails(t *testing.T) {
	dir := hftest.Write(t, hftest.Model{Bin: true})
	write(t, dir, "model.safetensors", "never sent")
	hub := hftest.NewHub(t, dir)
	source := hf.Source{Model: hftest.HubModel, LoadFormat: "pt", Env: hub.Env(t)}
	want := open(t, source)

	hub.Intercept(func(w http.ResponseWriter, _ *http.Request, _ http.Handler) { w.WriteHeader(http.StatusForbidden) })
	source.LoadFormat, source.Commit = "auto", want.Revision
	var said progress.Event
	got, err := hf.Open(t.Context(), source, func(e progress.Event) { said = e })
	must(t, err)
	same(t, got.Files, want.Files)
	same(t, said.Stage, progress.Warning)

	source.LoadFormat = "safetensors"
	_, err = hf.Open(t.Context(), source, nil)
	hftest.Refused(t, err, "403")
}
