package main

import (
	"context"
	"strings"
	"testing"

	"github.com/hotseat/hotseat/internal/environ"
	"github.com/hotseat/hotseat/internal/nvidia"
	"github.com/hotseat/hotseat/internal/options"
	"github.com/hotseat/hotseat/internal/pool/local"
)

func TestDoctorSaysHowToGetWhatIsMissing(t *testing.T) {
	machine := local.New()
	machine.Survey = func(context.Context, options.Options, environ.Env) (nvidia.Inventory, error) {
		return nvidia.Inventory{
			Driver:    "535.1",
			Cards:     []nvidia.Card{{UUID: "GPU-a", Name: "A40", Usable: 44 << 30, Free: 40 << 30}},
			Libraries: []nvidia.Library{{Name: "NVRTC", Path: "/lib/libnvrtc.so"}, {Name: "cuBLAS", Install: "pip install cublas"}},
			Problem:   "cuBLAS is missing",
		}, nil
	}
	var out strings.Builder
	err := doctor{}.run(t.Context(), &out, machine, environ.Env{Vars: []string{"HOTSEAT_RUNTIME_DIR=" + t.TempDir()}})
	if err == nil || !strings.Contains(err.Error(), "cuBLAS is missing") {
		t.Errorf("the error is %v", err)
	}
	for _, want := range []string{"A40, 44.0 GiB usable, 40.0 GiB free, GPU-a", "/lib/libnvrtc.so", "missing: pip install cublas", "runs on  cpu"} {
		if !strings.Contains(out.String(), want) {
			t.Errorf("%q is missing from:\n%s", want, &out)
		}
	}
}
