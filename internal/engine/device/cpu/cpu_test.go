package cpu

import (
	"os"
	"os/exec"
	"runtime"
	"testing"

	"go.uber.org/goleak"

	"github.com/hotseat/hotseat/internal/dtype"
	"github.com/hotseat/hotseat/internal/engine/device/cpu/kernel"
	"github.com/hotseat/hotseat/internal/engine/device/devicetest"
	"github.com/hotseat/hotseat/internal/environ"
	"github.com/hotseat/hotseat/internal/hf/hftest"
	"github.com/hotseat/hotseat/internal/plan"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var allTypes = []dtype.Type{dtype.BFloat16, dtype.Float16, dtype.Float32}

func TestConformance(t *testing.T) {
	types := allTypes
	if testing.Short() { // Threads share the work in the same way in every type.
		types = types[:1]
	} else if os.Getenv("HOTSEAT_TEST_FULL") != "1" { // float16 differs from bfloat16 only in package kernel.
		types = []dtype.Type{dtype.BFloat16, dtype.Float32}
	}
	for i, set := range kernel.Available() {
		t.Run(set.Name, func(t *testing.T) {
			if i > 0 { // Package kernel always tests them all.
				hftest.Full(t)
			}
			t.Parallel()
			devicetest.Run(t, Open, devicetest.Options{Kind: plan.CPU, DTypes: types, Env: environ.Env{}.With(isaVariable + "=" + set.Name)})
		})
	}
}

// TestOtherArchitecture runs every kernel's own tests, and the conformance cases that an emulator can afford.
func TestOtherArchitecture(t *testing.T) {
	hftest.Full(t)
	goarch, emulator, set := "arm64", "qemu-aarch64", "neon"
	if runtime.GOARCH == goarch {
		goarch, emulator, set = "amd64", "qemu-x86_64", "avx2"
	}
	if _, err := exec.LookPath(emulator); err != nil {
		t.Skipf("needs %s: install qemu-user", emulator)
	}
	t.Parallel()
	for pkg, pattern := range map[string]string{
		"./kernel": ".",
		".":        "TestConformance/" + set + "/././^(hidden=(51|37|42|40|136),|heads=4,|clamp-biases|after|.*vocab=1501)",
	} {
		cmd := exec.CommandContext(t.Context(), "go", "test", "-exec", emulator, "-run", pattern, pkg)
		cmd.Env = append(os.Environ(), "GOARCH="+goarch, "CGO_ENABLED=0")
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Errorf("%s: %v\n%s", cmd, err, out)
		}
	}
}

// The generator is a module of its own, which go test ./... doesn't enter.
func TestAssemblyIsCurrent(t *testing.T) {
	hftest.Full(t)
	if out, err := exec.CommandContext(t.Context(), "go", "test", "-C", "kernel/gen", "-count=1", ".").CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, out)
	}
}
