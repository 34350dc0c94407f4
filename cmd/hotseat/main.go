// Command hotseat runs and serves large language models. It holds flags and
// printing only: each command is a file here, over the packages in internal.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/hotseat/hotseat/internal/logqueue"
	"github.com/hotseat/hotseat/internal/replica"
)

// version is also the Python package's __version__. A test keeps the two equal.
const version = "0.2.0"

func newRoot() *cobra.Command {
	cobra.EnableCommandSorting = false
	root := &cobra.Command{
		Use:   "hotseat",
		Short: "Run large language models across GPUs, and swap them in a second",
		Example: `  hotseat run HuggingFaceTB/SmolLM2-135M-Instruct "What is the capital of France?"
  hotseat serve Qwen/Qwen3-8B -tp 2`,
		Version:       version,
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.AddCommand(
		newRunCommand(),
		newRunBatchCommand(),
		newServeCommand(),
		newStatusCommand(),
		newLoadCommand(),
		newUnloadCommand(),
		newReloadCommand(),
		newResizeCommand(),
		newPullCommand(),
		newLsCommand(),
		newPlanCommand(),
		newPsCommand(),
		newBenchCommand(),
		newDoctorCommand(),
		newBrokerCommand(),
	)
	root.SetGlobalNormalizationFunc(func(_ *pflag.FlagSet, name string) pflag.NormalizedName {
		return pflag.NormalizedName(strings.ReplaceAll(name, "_", "-"))
	})
	root.SetFlagErrorFunc(explainFlag)
	for _, cmd := range root.Commands() {
		cmd.Flags().SortFlags = false
		completeFlags(cmd)
	}
	return root
}

func main() {
	replica.Main()

	root, flush := newRoot(), func() {}
	if cmd, _ := findCommand(root, os.Args[1:]); cmd.Name() == "serve" || cmd.Name() == "run-batch" {
		flush = detachLog(cmd).Flush
	}
	ctx, args, err := readCommandLine(context.Background(), root, os.Args[1:])
	if ctx = untilSignal(ctx); err == nil {
		root.SetArgs(args)
		err = root.ExecuteContext(ctx)
	}
	status := explainEnd(ctx, root.ErrOrStderr(), err)
	flush()
	os.Exit(status)
}

// detachLog keeps a command that runs unattended from waiting on standard error, or dying with its reader.
func detachLog(cmd *cobra.Command) *logqueue.Writer {
	// A write to a broken pipe then only fails. Unlike an ignored signal, a handled one isn't inherited.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	queue := logqueue.New(os.Stderr)
	cmd.Root().SetErr(queue)
	return queue
}

// explainEnd prints why a command failed, if it did, and gives the exit status.
func explainEnd(ctx context.Context, stderr io.Writer, err error) (status int) {
	if err == nil {
		return 0
	}
	if isTerminal(stderr) {
		fmt.Fprint(stderr, eraseLine) // A bar may be half drawn.
	}
	status = 1
	if stop, ok := errors.AsType[signalled](context.Cause(ctx)); ok {
		err, status = stop, 128+int(stop)
	}
	fmt.Fprintln(stderr, "hotseat:", err)
	return status
}

// signalled is the cause of a context that a signal ended.
type signalled syscall.Signal

func (s signalled) Error() string { return "stopped by signal: " + syscall.Signal(s).String() }

// untilSignal gives a context that SIGINT or SIGTERM ends. A second signal ends
// the process, which is always safe: replicas follow their owner.
func untilSignal(ctx context.Context) context.Context {
	ctx, cancel := context.WithCancelCause(ctx)
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM)
	go func() {
		cancel(signalled((<-signals).(syscall.Signal)))
		os.Exit(128 + int((<-signals).(syscall.Signal)))
	}()
	return ctx
}
