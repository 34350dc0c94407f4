//go:build linux

package scenarios

import (
	"encoding/json"
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/hotseat/hotseat/internal/client"
	"github.com/hotseat/hotseat/internal/hf/folder"
	"github.com/hotseat/hotseat/internal/hf/hftest"
	"github.com/hotseat/hotseat/internal/openai"
)

func near(t *testing.T, what string, got, want []float32) {
	t.Helper()
	if len(got) != len(want) {
		t.Fatalf("%s: got %d values, want %d", what, len(got), len(want))
	}
	for i := range got {
		if !(math.Abs(float64(got[i]-want[i])) <= 1e-4) {
			t.Fatalf("%s: value %d is %v, want %v", what, i, got[i], want[i])
		}
	}
}

func decoded[T any](t *testing.T, text string) (v T) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &v); err != nil {
		t.Fatalf("%v: %.200s", err, text)
	}
	return v
}

// The expected values come from scripts/embedding_references.py.
func TestPoolingMatchesSentenceTransformers(t *testing.T) {
	var texts []string
	var expected map[string]json.RawMessage
	for name, v := range map[string]any{"texts.json": &texts, "expected.json": &expected} {
		if err := folder.ReadJSON("testdata/embeddings/"+name, v); err != nil {
			t.Fatal(err)
		}
	}
	texts = append(texts, strings.Join(slices.Repeat(texts, 4), " "))
	for id, want := range expected {
		t.Run(id, func(t *testing.T) {
			dir, s := hftest.Real(t, id), newSandbox(t)
			s.env = append(s.env, "HOTSEAT_DEVICES="+sliced(2))
			for ranks := 1; ranks <= 2; ranks++ {
				v := s.serve(dir, "--dtype", "float32", "--served-model-name", "m", "-tp", strconv.Itoa(ranks)).ready()
				if strings.HasPrefix(id, "cross-encoder/") {
					checkScores(v, texts, decoded[[]float32](t, string(want)))
				} else {
					checkEmbeddings(v, texts, decoded[[][]byte](t, string(want)))
				}
				v.signal(syscall.SIGTERM)
				v.wait()
			}
		})
	}
}

var cutToFit = openai.PoolingParams{TruncatePromptTokens: new(-1)}

// checkEmbeddings embeds the texts together and, but for the last, which is too long, one by one and through OpenAI's client.
func checkEmbeddings(v *server, texts []string, want [][]byte) {
	t, c, short := v.t, client.New(v), texts[:len(texts)-1]
	check := func(how string, first int, got [][]float32, err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		for i, vector := range got {
			near(t, fmt.Sprintf("%.40q %s", texts[first+i], how), vector, openai.UnpackVector(want[first+i]))
		}
	}
	_, err := c.Embed(t.Context(), openai.EmbeddingRequest{}, texts)
	hftest.Refused(t, err, "maximum context length")
	got, err := c.Embed(t.Context(), openai.EmbeddingRequest{ClassifyRequest: openai.ClassifyRequest{PoolingParams: cutToFit}}, texts)
	check("in a batch", 0, got[:len(texts)], err)
	for i := range short {
		got, err := c.Embed(t.Context(), openai.EmbeddingRequest{}, texts[i:i+1])
		check("alone", i, got[:1], err)
	}
	if python := os.Getenv("HOTSEAT_TEST_PYTHON"); python != "" {
		script := exec.Command(python, append([]string{"testdata/openai/embeddings.py", v.url.JoinPath("v1").String(), "m"}, short...)...)
		for _, got := range decoded[[3][][]float32](t, v.sandbox.launch(script).wait().succeeded().stdout) {
			check("through the openai package", 0, got[:len(short)], nil)
		}
	}
}

// checkScores scores each text for the first, and then the first and the last for the last, which is too long.
func checkScores(v *server, texts []string, want []float32) {
	t, c, long := v.t, client.New(v), texts[len(texts)-1]
	score := func(query string, documents ...string) []float32 {
		scores, err := c.Score(t.Context(), cutToFit, query, documents)
		if err != nil {
			t.Fatal(err)
		}
		return scores
	}
	_, err := c.Score(t.Context(), openai.PoolingParams{}, texts[0], texts)
	hftest.Refused(t, err, "maximum context length")
	near(t, "a batch", append(score(texts[0], texts...), score(long, texts[0], long)...), want)
	for i, text := range texts[:len(texts)-1] {
		near(t, text, score(texts[0], text), want[i:i+1])
	}
}

func smallEmbedder(t *testing.T) string {
	dir := hftest.Write(t, hftest.Encoder())
	hftest.WritePipeline(t, dir, "mean")
	return dir
}

func TestPoolingModelsTakeTurnsWithOthers(t *testing.T) {
	embedder, reranker := smallEmbedder(t), hftest.Write(t, hftest.CrossEncoder())
	const app = "- {name: %s, route_prefix: /%[1]s, args: {model: %q, num_gpus: 1}, deployments: [{name: m, autoscaling_config: {min_replicas: 0}}]}\n"
	config := "applications:\n" + fmt.Sprintf(app, "chat", smallModel(t, 1)) + fmt.Sprintf(app, "embedder", embedder) + fmt.Sprintf(app, "reranker", reranker)
	v := newSandbox(t).serve(writeFile(t, filepath.Join(t.TempDir(), "apps.yaml"), config), "--min-stay", "0").ready()
	embed := func() []float32 {
		reply := v.expect("POST /v1/embeddings", `{"model": "embedder", "input": "a"}`, 200)
		return decoded[openai.Pooled[openai.Embedding[[]float32]]](t, reply).Data[0].Embedding
	}
	before := embed()
	v.answer("chat", 2)
	if replicas := v.app("embedder").Replicas; len(replicas) > 0 {
		t.Errorf("the embedder is still loaded: %+v", replicas)
	}
	for _, route := range []string{"/rerank", "/v1/rerank", "/v2/rerank", "/reranker/rerank", "/reranker/v2/rerank"} {
		v.expect("POST "+route, `{"model": "reranker", "query": "a", "documents": ["b"]}`, 200, `"relevance_score"`)
	}
	for _, route := range []string{"/score", "/v1/score", "/reranker/v1/score"} {
		v.expect("POST "+route, `{"model": "reranker", "text_1": "a", "text_2": "b"}`, 200, `"object":"score"`)
	}
	v.expect("POST /classify", `{"model": "reranker", "input": "a"}`, 200, `"label":"LABEL_0"`)
	near(t, "after a swap", embed(), before)
	v.expect("POST /embeddings", "{}", 404, "must end in /v1")
	v.expect("GET /metrics", "", 200, `finished_reason="stop",model_name=`)
}

func TestPoolingFromTheCommandLine(t *testing.T) {
	s, embedder, reranker := newSandbox(t), smallEmbedder(t), hftest.Write(t, hftest.CrossEncoder())
	vectors := jsonLines[[]float32](t, s.run("run", embedder, "a", "b").succeeded().stdout)
	scores := jsonLines[struct{ Score float32 }](t, s.run("run", reranker, "--json", "a", "b").succeeded(`"prompt":"b"`).stdout)
	s.run("run", reranker, "a").failed("give the query as the first prompt")

	const line = `{"custom_id": "%s", "url": "%[1]s", "body": {"model": %q, %s}}` + "\n"
	first := fmt.Sprintf(line, "/v1/embeddings", embedder, `"input": ["a", "b"]`)
	in, out := batchFiles(t, first)
	s.run("run-batch", "-i", in, "-o", out).succeeded()
	writeFile(t, in, first+fmt.Sprintf(line, "/v1/rerank", reranker, `"query": "a", "documents": "b"`))
	s.run("run-batch", "-i", in, "-o", out, "--resume").succeeded()
	written, _ := os.ReadFile(out)
	results := jsonLines[struct {
		Response struct {
			Body struct {
				Data    []openai.Embedding[[]float32]
				Results []openai.RerankResult
			}
		}
	}](t, string(written))
	if len(results) != 2 {
		t.Fatalf("got %s", written)
	}
	near(t, "the second embedding", results[0].Response.Body.Data[1].Embedding, vectors[1])
	near(t, "the score", []float32{results[1].Response.Body.Results[0].RelevanceScore}, []float32{scores[0].Score})
}
