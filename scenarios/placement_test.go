//go:build linux

package scenarios

import (
	"fmt"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hotseat/hotseat/internal/hf/hftest"
)

// The folder has no weights, so each refusal comes before they are looked at.
func TestAnImpossibleRequestFailsAtOnceWithTheNumbers(t *testing.T) {
	model := weightless(t)
	s := newSandbox(t)
	var slowest time.Duration
	for flags, want := range map[string][]string{
		"--wait=1h --devices " + sliced(2) + "@2GiB": {"weights 2.36 GiB", "1.80 GiB of that device's 2.00 GiB", "would fit: tensor_parallel_size"},
		"-tp 5 --devices " + sliced(4):               {"needs 5 devices", "only 4", "--devices " + sliced(5)},
		"-tp=9":                                      {"8 attention heads"},
		"-tp two":                                    {`tensor_parallel_size: "two" is not`},
		"--max_model_len 4K":                         {"4096", "2048"},
		"--gpu-memory-utilization 90":                {"at most 1"},
		"--dtype int8":                               {"bfloat16"},
		"--quantization awq":                         {"not quantized with awq", "--quantization fp8"},
		"--devices tpu":                              {`"tpu"`, "cuda:0,cuda:2"},
		"--max-modl-len 8":                           {"did you mean --max-model-len?"},
	} {
		for _, command := range [][]string{{"run", model, "Hello"}, {"plan", model}} {
			began := time.Now()
			s.run(append(command, strings.Fields(flags)...)...).failed(want...)
			slowest = max(slowest, time.Since(began))
		}
	}
	t.Log("the slowest refusal took", slowest)
	s.awaitEmpty()
}

func TestTwoProgramsWantTheSameDevices(t *testing.T) {
	s := newSandbox(t)
	greedy := []string{"--devices", sliced(4), "-tp", "3", "--gpu-memory-utilization=0.9"}
	args := endlessRun(t, greedy...)
	winner, loser := s.start(args...), s.start(args...)
	s.eventually("one to give up", func() bool { return winner.ended() || loser.ended() })
	if winner.ended() {
		winner, loser = loser, winner
	}
	s.eventually("the other to generate", func() bool { return winner.stdout.String() != "" || winner.ended() })
	held := s.ps()
	if len(held) != 1 || len(held[0].Devices) != 3 || held[0].OwnerPID != winner.pid() {
		t.Fatalf("ps shows %+v", held)
	}
	loser.wait().failed("busy", held[0].App, "--wait")
	s.run("ps").succeeded(device+".2", fmt.Sprint(held[0].PID))

	// Another cut of the same device sees the booking too.
	s.run(endlessRun(t, "--gpu-memory-utilization=0.5")...).failed(fmt.Sprintf("(pid %d)", held[0].PID))
	s.run(append(args, "--wait=100ms")...).failed(held[0].App)

	patient := s.start(append(args, "--wait=1h", "--max-tokens=3", "--json")...)
	patient.await(fmt.Sprintf("(pid %d)", held[0].PID))
	winner.signal(syscall.SIGINT)
	if said := patient.wait().succeeded(`"finish_reason":"length"`).stderr; strings.Contains(said, "--wait") {
		t.Errorf("one that waits is told to: %s", said)
	}
	s.awaitEmpty()
	s.run("ps", "--json").succeeded("[]")
}

func TestANeighbourDoesNotChangeAShare(t *testing.T) {
	s := newSandbox(t)
	model := hftest.Write(t, hftest.Model{MaxPositions: 1 << 20})
	small := "--devices=" + sliced(1)
	if device == "cpu" {
		small += "@1GiB" // Well within what other programs leave free.
	}
	for _, shares := range [][2]string{{"0.35", "0.20"}, {"0.20", "0.35"}, {"0.5", "0.5"}} {
		alone := s.run("plan", model, small, "--gpu-memory-utilization", shares[0]).succeeded().stdout
		neighbour := s.generating(small, "--gpu-memory-utilization", shares[1])
		s.run("plan", model, small, "--gpu-memory-utilization", shares[0]).succeeded(alone)
		s.run("run", model, "Hello", "--max-tokens=2", small, "--gpu-memory-utilization", shares[0]).succeeded()
		neighbour.signal(syscall.SIGINT)
		s.awaitEmpty()
	}
}

func TestUnevenSplitsGiveTheSameTokens(t *testing.T) {
	s := newSandbox(t)
	for ranks, shape := range map[string]hftest.Model{"6": {Heads: 40, Hidden: 160}, "8": {Heads: 28, KVHeads: 4, Hidden: 112}} {
		args := []string{"run", hftest.Write(t, shape), "Hello", "--devices=cpu", "--dtype=float32", "--temperature=0", "--max-tokens=16", "--json"}
		s.run(append(args, "-tp", ranks)...).succeeded(s.run(args...).succeeded(`"token_ids":[`).stdout)
	}
}

func TestNoVisibleGPUsMeansTheCPU(t *testing.T) {
	s := newSandbox(t)
	s.env = append(s.env, "CUDA_VISIBLE_DEVICES=", "HOTSEAT_DEVICES=auto")
	model := hftest.Write(t, hftest.Model{})
	s.run("plan", model).succeeded(" cpu ")
	s.run("plan", model, "--devices=cuda:0").failed(`CUDA_VISIBLE_DEVICES=""`)
}

func TestThreadsFollowTheCPUSet(t *testing.T) {
	if _, err := exec.LookPath("taskset"); err != nil {
		t.Skip("needs taskset")
	}
	var allowed unix.CPUSet
	if err := unix.SchedGetaffinity(0, &allowed); err != nil {
		t.Fatal(err)
	}
	first := 0
	for !allowed.IsSet(first) {
		first++
	}
	newSandbox(t).launch(exec.Command("taskset", "-c", fmt.Sprint(first), binary, "doctor"), "GOMAXPROCS=").await("1 thread\n")
}
