//go:build linux

package remote_test

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/hotseat/hotseat/internal/options"
	"github.com/hotseat/hotseat/internal/plan"
	"github.com/hotseat/hotseat/internal/pool"
	"github.com/hotseat/hotseat/internal/pool/remote"
	"github.com/hotseat/hotseat/internal/replica/wire"
)

// This binary is also a guest engine, which answers with one of its variables.
func init() {
	if len(os.Args) == 3 && os.Args[1] == "guest" {
		panic(http.ListenAndServe("127.0.0.1:"+os.Args[2], http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/crash" {
				fmt.Println("its last words")
				os.Exit(7)
			}
			fmt.Fprint(w, os.Getenv("GREETING"))
		})))
	}
}

func TestAGuestRunsOnOneNode(t *testing.T) {
	t.Parallel()
	opts := options.Options{TensorParallelSize: 2, Guest: &options.Guest{
		Command: []string{must(os.Executable())(t), "guest", options.PortPlaceholder}, Vars: []string{"GREETING=hello"},
	}}
	spec := pool.Spec{App: "other", Names: []string{"other"}, Engine: wire.Guest, Options: opts}
	spec.Plan = must(plan.Guest(opts, []plan.Device{{Name: "a/cpu", Node: "a", Kind: plan.CPU, Usable: 1 << 30}}))(t)

	guest := &http.Client{Transport: newLaunch(t, 2).start(t, spec, nil)}
	response, err := guest.Get("http://replica/")
	must(0, err)(t)
	defer response.Body.Close()
	if got := must(io.ReadAll(response.Body))(t); string(got) != "hello" {
		t.Errorf("the guest answered %q", got)
	}
	_, err = guest.Get("http://replica/crash") //nolint:bodyclose // There is none.
	if err == nil || !strings.Contains(err.Error(), "exited with status 7\nIts last output:\n  its last words") {
		t.Errorf("after a crash, the error is %v", err)
	}

	if _, err := remote.Start(t.Context(), spec, newLaunch(t, 1, 1).Launch, nil); err == nil || !strings.Contains(err.Error(), "runs on one machine") {
		t.Errorf("on two nodes, the error is %v", err)
	}
}
