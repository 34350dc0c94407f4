//go:build linux

package scenarios

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"os/signal"
	"sync/atomic"
	"syscall"
	"time"
)

func init() { programs["stand-in"] = standIn }

// standInProcesses is how many a stand-in has once it is ready: itself, a child and an orphan.
const standInProcesses = 3

// standIn is a guest engine that is as hard as can be to end. Its arguments are a port and a mood.
func standIn(args []string) error {
	signal.Ignore(syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP, syscall.SIGPIPE)
	port, mood := args[0], args[1]
	fork := func(mood string) *exec.Cmd {
		cmd := exec.Command("/proc/self/exe", port, mood)
		cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
		return cmd
	}
	switch mood {
	case "lingers":
		time.Sleep(time.Hour)
		return nil
	case "detaches":
		return fork("lingers").Start()
	}
	_ = syscall.Close(3) // The lease, which Python's children wouldn't keep either.
	if err := errors.Join(fork("lingers").Start(), fork("detaches").Run()); err != nil {
		return err
	}
	fmt.Println("the stand-in has forked")
	switch mood {
	case "fails":
		return errors.New("the stand-in is out of memory")
	case "daemonizes":
		return nil
	case "slow":
		for i := range 40 {
			fmt.Printf("loading %d\r", i)
			time.Sleep(100 * time.Millisecond)
		}
	}
	var sick atomic.Bool
	sick.Store(mood == "stalls")
	http.HandleFunc("/health", func(w http.ResponseWriter, _ *http.Request) {
		if fmt.Println(`"GET /health HTTP/1.1"`); sick.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	})
	for _, route := range []string{"/v1/completions", "/v1/responses", "/v1/messages"} {
		http.HandleFunc(route, func(w http.ResponseWriter, r *http.Request) { obey(w, r, &sick) })
	}
	return http.ListenAndServe("127.0.0.1:"+port, nil)
}

// obey does what a request's prompt says, and otherwise describes the stand-in.
func obey(w http.ResponseWriter, r *http.Request, sick *atomic.Bool) {
	var request struct{ Model, Prompt string }
	if r.Header.Get("Authorization") != "Bearer "+os.Getenv("VLLM_API_KEY") || json.NewDecoder(r.Body).Decode(&request) != nil {
		w.WriteHeader(http.StatusUnauthorized)
		return
	}
	switch request.Prompt {
	case "crash":
		fmt.Fprintln(os.Stderr, "the stand-in hit an assertion")
		os.Exit(7)
	case "drop":
		panic(http.ErrAbortHandler)
	case "stream":
		w.Header().Set("Content-Type", "text/event-stream")
		fmt.Fprint(w, "data: first\n\n")
		w.(http.Flusher).Flush()
		<-r.Context().Done()
		return
	case "sicken":
		sick.Store(true)
	}
	visible, set := os.LookupEnv("CUDA_VISIBLE_DEVICES")
	_ = json.NewEncoder(w).Encode(standInReply{request.Model, visible, set, os.Getpid(), os.Getppid()})
}

type standInReply struct {
	Model       string
	Visible     string
	VisibleSet  bool
	PID, Keeper int
}
