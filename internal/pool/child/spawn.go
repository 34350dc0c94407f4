package child

import (
	"cmp"
	"context"
	"net"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/hotseat/hotseat/internal/environ"
	"github.com/hotseat/hotseat/internal/replica/wire"
)

// spawn starts the child on this machine, and makes the link to it.
func (p *Process) spawn() error {
	env := p.config.Env
	path, err := Executable(p.config.Executable, env)
	if err != nil {
		return err
	}
	lifeline, farLifeline, err := wire.Pair()
	if err != nil {
		return err
	}
	defer farLifeline.Close()
	door, farDoor, err := wire.Pair()
	if err != nil {
		lifeline.Close()
		return err
	}
	defer farDoor.Close()

	var output tail
	cmd := &exec.Cmd{
		Path:        path,
		Args:        []string{"hotseat-" + string(p.config.Role)},
		Env:         env.With(wire.RoleVariable + "=" + string(p.config.Role)).Vars,
		Stdout:      &output,
		Stderr:      &output,
		ExtraFiles:  []*os.File{farLifeline, farDoor, p.config.Lease},
		WaitDelay:   time.Second, // A grandchild that escaped the kill may keep the output open.
		SysProcAttr: attributes(),
	}
	if p.config.HasKeeper {
		cmd.WaitDelay = 0
	}
	if _, err := os.Stat(env.Dir); err == nil {
		cmd.Dir = env.Dir
	}
	if err := cmd.Start(); err != nil {
		lifeline.Close()
		door.Close()
		return err
	}
	p.pid, p.program = cmd.Process.Pid, path
	var dialing sync.Mutex // A dial takes two more descriptors until the child has made room in the door.
	p.link = Link{
		Lifeline: lifeline,
		Dial: func(context.Context) (net.Conn, error) {
			dialing.Lock()
			defer dialing.Unlock()
			return wire.Door{UnixConn: door}.Dial()
		},
		End: func(bool) Exit {
			_ = syscall.Kill(-p.pid, syscall.SIGKILL)
			_ = cmd.Wait() // The outcome is in ProcessState.
			lifeline.Close()
			door.Close()
			return Exit{Outcome: outcome(cmd.ProcessState), Output: string(output.data)}
		},
	}
	return nil
}

// Executable gives the path of the program to run children with: the one named,
// or else HOTSEAT_EXECUTABLE, or else this one.
func Executable(named string, env environ.Env) (string, error) {
	switch named = cmp.Or(named, env.Get("HOTSEAT_EXECUTABLE")); {
	case strings.ContainsRune(named, '/'):
		return env.Abs(named), nil
	case named != "":
		return exec.LookPath(named)
	case runtime.GOOS == "linux":
		return "/proc/self/exe", nil // This path works even after the program's file is replaced or removed.
	}
	return os.Executable()
}

func outcome(state *os.ProcessState) string {
	if state == nil { // The program ignores SIGCHLD, so the kernel kept no status.
		return "ended"
	}
	return wire.Outcome(state.Sys().(syscall.WaitStatus))
}
