package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/spf13/cobra"

	"github.com/hotseat/hotseat/internal/batch"
	"github.com/hotseat/hotseat/internal/client"
	"github.com/hotseat/hotseat/internal/fault"
	"github.com/hotseat/hotseat/internal/openai"
	"github.com/hotseat/hotseat/internal/options"
	"github.com/hotseat/hotseat/internal/progress"
)

// batchWindow is twice the largest batch that is planned by default, so a sequence always waits for each place.
const batchWindow = 2048

// batchRunner is the run-batch command: its flags, and then its models.
type batchRunner struct {
	input, output string
	resume        bool
	model         string
	names         []string
	options       options.Options

	session *session
	clients sync.Map // By model, a func() (*client.Client, error) that opens it once.
}

func newRunBatchCommand() *cobra.Command {
	var b batchRunner
	cmd := &cobra.Command{
		Use:   "run-batch -i IN -o OUT [--model MODEL]",
		Short: "Answer an OpenAI batch file",
		Long: `Answer an OpenAI batch file: one request on each line, such as

  {"custom_id": "a", "method": "POST", "url": "/v1/completions", "body": {"model": "gpt2", "prompt": "Once"}}

Each result is written as it comes, and a bad line gets an error of its own.
Without --resume, what the output held is kept as OUT.~1~.
Without --model, the models that the lines name are loaded, and take turns if they must.`,
		Args:              takes(0, 0, "its files as -i IN and -o OUT"),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              func(cmd *cobra.Command, _ []string) error { return b.run(cmd.Context(), cmd.ErrOrStderr()) },
	}
	flags := cmd.Flags()
	flags.StringVarP(&b.input, "input-file", "i", "", "`FILE` of requests, or - for standard input")
	flags.StringVarP(&b.output, "output-file", "o", "", "`FILE` for the results, or - for standard output")
	flags.BoolVar(&b.resume, "resume", false, "keep the results that are in the output, and answer the other requests")
	flags.String("config", "", "vLLM's YAML `FILE` of flags; the command line wins over it")
	flags.StringVar(&b.model, "model", "", "the one `MODEL` to run: a folder or a Hugging Face id")
	flags.StringSliceVar(&b.names, "served-model-name", nil, "other `NAMES` that the lines call it")
	b.options.Flags(flags)
	return cmd
}

func (b *batchRunner) run(ctx context.Context, stderr io.Writer) error {
	if b.output == "/dev/stdout" { // It may be a file that the shell is adding to.
		b.output = "-"
	}
	if err := b.options.Validate(); err != nil {
		return err
	}
	in, size, err := b.openInput()
	if err != nil {
		return err
	}
	defer in.Close()
	out, err := b.openOutput() // Before the model, which may take minutes to load.
	if err != nil {
		return err
	}
	defer out.Close()
	report := newDisplay(stderr)
	b.session = newSession(b.options, report)
	defer b.session.Close()
	if b.model != "" { // A model that can't run leaves the earlier results where they are.
		if _, err := b.clientOf(ctx, b.model); err != nil {
			return err
		}
		if err := b.session.Load(ctx, b.model); err != nil {
			return err
		}
	}
	answered, err := b.settleOutput(out, report)
	if err != nil {
		return err
	}
	defer answered.Close()

	const answering progress.Stage = "answering"
	tally, err := batch.Run(ctx, interruptible{ctx, in}, out, batch.Config{
		Post: b.post, Window: max(batchWindow, 2*b.options.MaxNumSeqs), Answered: answered,
		Report: func(t batch.Tally) {
			report(progress.Event{Stage: answering, Text: summarize(t), Done: t.Bytes, Total: size})
		},
		Warn: func(text string) { report(progress.Event{Stage: progress.Warning, Text: text}) },
	})
	report(progress.Event{Stage: answering, Done: 1, Total: 1}) // Takes the bar away.
	fmt.Fprintln(stderr, summarize(tally))
	if err = errors.Join(err, out.Close()); err != nil {
		fmt.Fprintln(stderr, "To go on from here, run the same command with --resume.")
		return err
	}
	if answered.Left() > 0 {
		report(progress.Event{Stage: progress.Warning, Text: fmt.Sprintf("%s still has results for %d lines that have since changed or gone", b.output, answered.Left())})
	}
	switch {
	case tally.Failed > 0 && tally.Succeeded+tally.Skipped == 0:
		return fmt.Errorf("every request failed, such as %s", tally.FirstFailure)
	case tally.Failed > 0:
		report(progress.Event{Stage: progress.Warning, Text: "some requests failed, such as " + tally.FirstFailure})
	}
	return nil
}

func summarize(t batch.Tally) string {
	text := fmt.Sprintf("%d answered, %d failed", t.Succeeded, t.Failed)
	if t.Skipped > 0 {
		text += fmt.Sprintf(", %d done before", t.Skipped)
	}
	return text
}

// openInput checks the flags, and gives the input with its size, or 0 if it has none.
func (b *batchRunner) openInput() (in *os.File, size int64, err error) {
	switch {
	case b.input == "" || b.output == "":
		return nil, 0, errors.New("name the requests with -i FILE and the results with -o FILE")
	case strings.Contains(b.input+b.output, "://"):
		return nil, 0, errors.New("-i and -o take files, not URLs: pipe one in with -i -")
	case b.resume && b.output == "-":
		return nil, 0, errors.New("--resume reads the earlier results, so -o must be a file")
	case b.model == "" && len(b.names) > 0:
		return nil, 0, errors.New("--served-model-name needs --model")
	case b.model == "" && len(b.options.LoRAModules) > 0:
		return nil, 0, errors.New("--lora-modules needs --model")
	case b.input == "-":
		in = os.Stdin
	default:
		if in, err = os.Open(b.input); err != nil {
			return nil, 0, err
		}
	}
	info, err := in.Stat()
	if err != nil {
		return nil, 0, err
	}
	if info.IsDir() {
		return nil, 0, fmt.Errorf("%s is a folder, not a file of requests", b.input)
	}
	if out, err := os.Stat(b.output); err == nil && info.Mode().IsRegular() && os.SameFile(info, out) {
		return nil, 0, fmt.Errorf("%s is the input too, and would be overwritten: give -o another name", b.output)
	}
	if in != os.Stdin && info.Mode().IsRegular() { // A pipe is checked as it is read.
		err = batch.CheckLayout(io.NewSectionReader(in, 0, info.Size()))
	}
	return in, info.Size(), err
}

// openOutput changes nothing that the output holds.
func (b *batchRunner) openOutput() (*os.File, error) {
	if b.output == "-" {
		return os.Stdout, nil
	}
	return batch.Open(b.output)
}

// settleOutput deals with the results of an earlier run.
func (b *batchRunner) settleOutput(out *os.File, report progress.Func) (*batch.Answered, error) {
	switch {
	case b.output == "-":
		return nil, nil
	case b.resume:
		return batch.Resume(out)
	}
	backup, err := batch.Replace(out)
	if backup != "" {
		report(progress.Event{Stage: progress.Warning, Text: fmt.Sprintf("starting over: what %s held is now in %s (--resume would have added to it)", b.output, backup)})
	}
	return nil, err
}

func (b *batchRunner) post(ctx context.Context, model, route string, body json.RawMessage) (json.RawMessage, error) {
	switch {
	case b.model == "" && model == "":
		return nil, openai.Invalid("model", "the body names no model: add one, or give --model")
	case b.model == "":
	case model == "" || model == b.model || slices.Contains(b.names, model):
		model = b.model
	case slices.ContainsFunc(b.options.LoRAModules, func(m options.LoRAModule) bool { return m.Name == model }):
		var err error
		if ctx, err = b.session.WithAdapter(ctx, b.model, model); err != nil {
			return nil, err
		}
		model = b.model
	default:
		return nil, b.unknownModel(model)
	}
	c, err := b.clientOf(ctx, model)
	if err != nil {
		return nil, err
	}
	return c.Post(ctx, route, body)
}

// unknownModel is the error of a line that names neither --model nor one of its adapters.
func (b *batchRunner) unknownModel(model string) error {
	advice := "to run it there, add --served-model-name " + model
	if slots, _ := b.options.LoRALimits(); slots > 0 {
		advice = fmt.Sprintf("if that is an adapter, add --lora-modules %s=PATH, or else --served-model-name %[1]s", model)
	}
	return openai.Errorf(http.StatusNotFound, "the body asks for the model %q, but --model is %s: %s", model, b.model, advice).About("model")
}

func (b *batchRunner) clientOf(ctx context.Context, model string) (*client.Client, error) {
	open, _ := b.clients.LoadOrStore(model, sync.OnceValues(func() (*client.Client, error) {
		c, err := b.session.open(ctx, model, b.names...)
		// A result is final, so only a fault of the model that the lines name becomes theirs.
		// One of the Hub, the devices or the flags stops the run.
		if b.model == "" && errors.Is(err, fault.BadModel) {
			err = openai.Errorf(http.StatusNotFound, "%v", err).About("model")
		}
		return c, err
	}))
	return open.(func() (*client.Client, error))()
}
