//go:build linux

package scenarios

import (
	"os"
	"regexp"
	"slices"
	"strconv"
	"testing"

	"github.com/hotseat/hotseat/internal/bytesize"
	"github.com/hotseat/hotseat/internal/environ"
	"github.com/hotseat/hotseat/internal/nvidia"
	"github.com/hotseat/hotseat/internal/nvidia/nvidiatest"
)

// skipIfNVRTCIsInstalled is for tests in which no stand-in knows the card, since hotseat would rightly prefer a real copy.
func skipIfNVRTCIsInstalled(t *testing.T) {
	env := environ.Env{Vars: append(os.Environ(), "HOTSEAT_CACHE_DIR="+t.TempDir(), "HOTSEAT_LIBRARY_PATH=", "LD_LIBRARY_PATH=")}
	if found := nvidia.Find(env, 13000, nil).NVRTC; found.Path != "" {
		t.Skip("hotseat would find " + found.Path)
	}
}

func TestCardsGetKernelsThatTheyCanRun(t *testing.T) {
	t.Parallel()
	type copies = []nvidiatest.NVRTC
	for name, c := range map[string]struct {
		machine        nvidiatest.Config
		doctor, loaded string
	}{
		"hopper":     {nvidiatest.Config{Arch: 90, NVRTC: copies{nvidiatest.NVRTC121, nvidiatest.NVRTC130}}, "nvrtc-12010", "NVRTC 12010 sm_90a"},
		"later copy": {nvidiatest.Config{Arch: 120, NVRTC: copies{nvidiatest.NVRTC121, nvidiatest.NVRTC128}}, "nvrtc-12080", "NVRTC 12080 sm_120"},
		"ptx":        {nvidiatest.Config{Arch: 120, NVRTC: copies{nvidiatest.NVRTC121}}, "through PTX for 9.0", "NVRTC 12010 compute_90"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			if name == "ptx" {
				skipIfNVRTCIsInstalled(t)
			}
			r := newRig(t, c.machine)
			r.run("doctor").succeeded(c.doctor, "runs on  cuda:0")
			v := r.serveModel().ready()
			v.expect("GET /health", "", 200)
			v.answer("m", 4)
			if loaded := r.Loaded(); !slices.Equal(loaded, []string{c.loaded}) {
				t.Errorf("the card loaded %q, want %q", loaded, c.loaded)
			}
			if r.NVRTCOpens() == 0 {
				t.Error("a start with an empty cache didn't load NVRTC")
			}
			r.runModel().succeeded()
			if n := r.NVRTCOpens(); n != 0 {
				t.Errorf("a start with a warm cache loaded NVRTC %d times", n)
			}
		})
	}
}

func TestCardsThatNoNVRTCCanServeFailTheDoctor(t *testing.T) {
	t.Parallel()
	skipIfNVRTCIsInstalled(t)
	r := newRig(t, nvidiatest.Config{Arch: 121, CUDA: 12040, NVRTC: []nvidiatest.NVRTC{nvidiatest.NVRTC128}})
	words := []string{"doesn't know compute capability 12.1", "too new for the driver's CUDA 12.4", "pip install"}
	r.run("doctor").failed(words...)
	r.runModel("--devices", "cuda").failed(words...)
}

func TestCardsAreReadyOnlyWithTheirKernelsAndCuBLAS(t *testing.T) {
	t.Parallel()
	for broken, words := range map[string]string{"sample.cu": "compiling sample.cu", "decode.cu": "compiling decode.cu", "cuBLAS": "cublasCreate"} {
		t.Run(broken, func(t *testing.T) {
			t.Parallel()
			v := newRig(t, nvidiatest.Config{Broken: broken}).serveModel()
			v.sandbox.eventually("the server's end", func() bool {
				if status, _, _ := v.try(t.Context(), "GET /health", ""); status == 200 {
					t.Fatal("/health is 200")
				}
				return v.ended()
			})
			v.wait().failed(words)
		})
	}
}

// The driver says that the card has a petabyte, which no host that runs this test has.
func TestCardsWithUnifiedMemoryHaveOnlyWhatTheHostCanSpare(t *testing.T) {
	t.Parallel()
	r := newRig(t, nvidiatest.Config{Arch: 121, Unified: true, Bytes: 1 << 50})
	report := r.run("doctor").succeeded().stdout
	sizes := regexp.MustCompile(`memory +(.+) usable, (.+) available\n(?s:.*)cuda:0 +Stand-in, (.+) usable, (.+) free`).FindStringSubmatch(report)
	if sizes == nil {
		t.Fatalf("the report has no sizes:\n%s", report)
	}
	var bytes [4]int64
	for i, text := range sizes[1:] {
		var err error
		if bytes[i], err = bytesize.Parse(text); err != nil {
			t.Fatal(err)
		}
	}
	if host, usable, free := bytes[0], bytes[2], bytes[3]; usable >= host || usable < host/4*3 || free >= usable {
		t.Errorf("the card should have most of the host's memory, and less than that free:\n%s", report)
	}
	r.runModel().succeeded()
	r.runModel("--kv-cache-memory-bytes", strconv.FormatInt(bytes[0], 10)).failed("cuda:0")
}

// The stand-in refuses to reserve addresses, so a cache that was planned to be resized would fail.
func TestCardsWithoutVirtualMemoryStillServe(t *testing.T) {
	t.Parallel()
	r := newRig(t, nvidiatest.Config{VirtualGPU: true})
	r.serveModel().ready().batch(1, 5, nil)
}
