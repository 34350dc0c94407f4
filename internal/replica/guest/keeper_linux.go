package guest

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/hotseat/hotseat/internal/replica/wire"
)

// A keeper's descriptors after the standard three, in the order of exec.Cmd.ExtraFiles.
const (
	replicaFD = 3 + iota // The keeper reads its order here and then end of file, and writes how the guest ended.
	outputFD
	leaseFD
)

// keeperName doesn't contain "hotseat", so that pkill -9 hotseat spares the one process that can clean up.
const keeperName = "guest-keeper"

// keeperOrder is all that a keeper is told.
type keeperOrder struct {
	Command   []string
	LeasePath string // The path of the lease, if it has inherited one.
}

// startKeeper starts a guest under a keeper. The function ended waits until all of the guest's
// processes have gone and their output has been passed on, and says how the guest ended.
func startKeeper(command, env []string, lease *os.File, output *output) (ended func() string, err error) {
	if err := adoptOrphans(); err != nil {
		return nil, err
	}
	link, farLink, err := wire.Pair()
	if err != nil {
		return nil, err
	}
	defer farLink.Close()
	printed, farPrinted, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer farPrinted.Close()
	keeper := &exec.Cmd{
		Path:       "/proc/self/exe",
		Args:       []string{keeperName},
		Env:        append(env, wire.RoleVariable+"="+string(wire.Keeper)),
		Stdout:     os.Stdout,
		Stderr:     os.Stderr,
		ExtraFiles: []*os.File{farLink, farPrinted, lease},
		// The keeper must survive the signal that kills this process's group, and must not stay frozen afterwards.
		SysProcAttr: &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGCONT},
	}
	if err := keeper.Start(); err != nil {
		return nil, err
	}
	c := keeperOrder{Command: command}
	if lease != nil {
		c.LeasePath = lease.Name()
	}
	_ = json.NewEncoder(link).Encode(c) // If the keeper can't read it, ended learns why.

	relayed := make(chan struct{})
	go func() {
		defer close(relayed)
		output.relay(printed)
	}()
	return func() string {
		outcome, _ := io.ReadAll(link)
		err := keeper.Wait()
		killDescendants() // There are some only if the keeper was killed.
		<-relayed
		return cmp.Or(string(outcome), fmt.Sprintf("was ended, because its keeper died (%v)", err))
	}, nil
}

// RunKeeper is the whole life of a keeper.
func RunKeeper() {
	_ = os.WriteFile("/proc/self/comm", []byte(keeperName), 0)
	os.Unsetenv(wire.RoleVariable)
	for fd := replicaFD; fd <= leaseFD; fd++ {
		syscall.CloseOnExec(fd)
	}
	replica := os.NewFile(replicaFD, "replica")
	var c keeperOrder
	if err := json.NewDecoder(replica).Decode(&c); err != nil {
		fmt.Fprintln(os.Stderr, "hotseat: a keeper got no order:", err)
		os.Exit(1)
	}
	outcome := c.run(replica)
	killDescendants()
	if c.LeasePath != "" {
		os.Remove(c.LeasePath)
	}
	fmt.Fprint(replica, outcome)
	os.Exit(0)
}

// run starts the guest, and returns as soon as there is a reason to end it.
func (c keeperOrder) run(replica io.Reader) (outcome string) {
	exits, interrupts, replicaGone := make(chan os.Signal, 1), make(chan os.Signal, 1), make(chan struct{})
	signal.Notify(exits, syscall.SIGCHLD)
	signal.Notify(interrupts, syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP, syscall.SIGQUIT)
	go func() {
		defer close(replicaGone)
		_, _ = io.Copy(io.Discard, replica)
	}()
	guest, err := c.start()
	if err != nil {
		return fmt.Sprintf("couldn't be started: %v", err)
	}
	for {
		select {
		case <-replicaGone:
			return ""
		case interrupt := <-interrupts:
			return fmt.Sprintf("was ended, because its keeper got a signal (%s)", interrupt)
		case <-exits:
			status, ended := reap()[guest]
			if ended && status == 0 {
				return "exited with status 0, but must stay in the foreground for as long as it serves"
			} else if ended {
				return wire.Outcome(status)
			}
		}
	}
}

func (c keeperOrder) start() (pid int, err error) {
	runtime.LockOSThread() // Pdeathsig and no_new_privs belong to a thread, so this one must never exit.
	// With no_new_privs no descendant can become another user, whom this process couldn't kill.
	if err := cmp.Or(adoptOrphans(), unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)); err != nil {
		return 0, err
	}
	output := os.NewFile(outputFD, "output")
	defer output.Close()
	guest := exec.Command(c.Command[0], c.Command[1:]...)
	guest.Stdout, guest.Stderr = output, output
	// If replica and keeper are killed together, the guest dies too, and any survivor that kept the lease's file keeps the lease.
	guest.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	if c.LeasePath != "" {
		lease, err := unix.FcntlInt(leaseFD, unix.F_DUPFD_CLOEXEC, 0) // A File closes its descriptor when it is collected, so it gets a copy.
		if err != nil {
			return 0, err
		}
		guest.ExtraFiles = []*os.File{os.NewFile(uintptr(lease), c.LeasePath)}
	}
	if err := guest.Start(); err != nil {
		return 0, err
	}
	return guest.Process.Pid, nil
}
