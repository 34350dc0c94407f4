//go:build linux

package scenarios

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hotseat/hotseat"
	"github.com/hotseat/hotseat/internal/hf/hftest"
)

const reloads = 100

func init() {
	programs["reload"] = reload
	programs["forget"] = forget
}

// Reload and Release: a program opens, uses and closes models of any size in
// any order, and after each Close it is as if that model had never run. A GPU's
// memory is counted for the whole card, so nothing else may start the driver meanwhile.
func TestReloadAndRelease(t *testing.T) {
	s := newSandbox(t)
	p := s.program("reload", hftest.Write(t, hftest.Model{Seed: 1}), hftest.Write(t, hftest.Model{Seed: 2, Heads: 6, KVHeads: 2}),
		hftest.Write(t, hftest.RecurrentMixture()))
	for round := range reloads {
		p.await(fmt.Sprintf("closed %d\n", round))
	}
	_, summary, _ := strings.Cut(p.wait().succeeded().stdout, "slowest")
	t.Log("slowest", summary)
	s.awaitEmpty()
}

func reload(models []string) error {
	baseline := footprint{gpuMemory: settledGPUMemory()}
	var slowestOpen, slowestClose time.Duration
	replies := map[string][]int{}
	for round := range reloads {
		model, ranks := models[round%len(models)], []int{2, 4, 1, 3, 2}[round%5]
		began := time.Now()
		// Each takes whole devices, so whatever the last one kept would be in the way.
		llm, err := hotseat.Open(context.Background(), model, hotseat.Options{Devices: sliced(4), NumGPUs: float64(ranks), MaxModelLen: 256})
		if err != nil {
			return fmt.Errorf("round %d: %w", round, err)
		}
		slowestOpen = max(slowestOpen, time.Since(began))
		outputs, err := llm.Generate(context.Background(), []string{"Hello"}, hotseat.SamplingParams{MaxTokens: 4, Temperature: new(0.0), IgnoreEOS: true})
		if err != nil {
			return fmt.Errorf("round %d: %w", round, err)
		}
		key, reply := fmt.Sprint(model, ranks), outputs[0].TokenIDs
		if first, seen := replies[key]; len(reply) != 4 || seen && !slices.Equal(first, reply) {
			return fmt.Errorf("round %d generated %v, and an earlier one %v", round, reply, first)
		}
		replies[key] = reply

		began = time.Now()
		if err := llm.Close(); err != nil {
			return err
		}
		slowestClose = max(slowestClose, time.Since(began))
		now := measureFootprint()
		if round == 0 {
			baseline.descriptors = now.descriptors // The runtime has opened its own by now.
		}
		if now != baseline {
			return fmt.Errorf("after round %d: %+v, want %+v", round, now, baseline)
		}
		fmt.Println("closed", round)
	}
	fmt.Println("slowest Open", slowestOpen, "and Close", slowestClose)
	return nil
}

// footprint is what a program could leave behind.
type footprint struct {
	children, driverLoaded bool
	leases, descriptors    int
	gpuMemory              string
}

func measureFootprint() (f footprint) {
	_, err := syscall.Wait4(-1, nil, syscall.WNOHANG, nil)
	f.children = !errors.Is(err, syscall.ECHILD)
	mapped, _ := os.ReadFile("/proc/self/maps")
	f.driverLoaded = strings.Contains(string(mapped), "libcuda")
	leases, _ := os.ReadDir(os.Getenv("HOTSEAT_RUNTIME_DIR"))
	descriptors, _ := os.ReadDir("/proc/self/fd")
	f.leases, f.descriptors, f.gpuMemory = len(leases), len(descriptors), gpuMemory()
	return f
}

// gpuMemory is the memory in use on each GPU, by the driver's account, if the tests run on one.
func gpuMemory() string {
	if device == "cpu" {
		return ""
	}
	output, err := exec.Command("nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader").Output()
	if err != nil {
		panic(err)
	}
	return string(output)
}

// settledGPUMemory waits for the driver to finish with whatever an earlier test killed.
func settledGPUMemory() string {
	last, now := "", gpuMemory()
	for now != last {
		time.Sleep(time.Second)
		last, now = now, gpuMemory()
	}
	return now
}

func TestAForgottenModelIsReleased(t *testing.T) {
	newSandbox(t).program("forget", hftest.Write(t, hftest.Model{})).wait().succeeded()
}

// forget drops a model without closing it, and ends once it has been released.
func forget(args []string) error {
	if _, err := hotseat.Open(context.Background(), args[0], hotseat.Options{Devices: sliced(2), TensorParallelSize: 2}); err != nil {
		return err
	}
	for {
		runtime.GC()
		if leases, err := os.ReadDir(os.Getenv("HOTSEAT_RUNTIME_DIR")); len(leases) == 0 {
			return err
		}
		time.Sleep(10 * time.Millisecond)
	}
}
