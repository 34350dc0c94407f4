package bench

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/hotseat/hotseat/internal/client"
	"github.com/hotseat/hotseat/internal/openai"
)

// Command is a hotseat binary, with a model and its flags.
type Command struct {
	Executable string
	Args       []string
	Env        []string // Added to this process's.
}

// process is a running Command.
type process struct {
	*exec.Cmd
	stderr bytes.Buffer
}

func (c Command) process(ctx context.Context, verb string, args ...string) *process {
	p := &process{Cmd: exec.CommandContext(ctx, c.Executable, slices.Concat([]string{verb}, c.Args, args)...)}
	p.Env, p.Stderr = append(os.Environ(), c.Env...), &p.stderr
	p.Cancel = func() error { return p.Process.Signal(syscall.SIGTERM) } // It then frees its devices before it exits.
	p.WaitDelay = time.Minute
	return p
}

func (p *process) failure(err error) error {
	return fmt.Errorf("hotseat %s: %w\n%s", p.Args[1], err, bytes.TrimSpace(p.stderr.Bytes()))
}

// FirstToken gives the seconds from starting the run command to its first output.
func (c Command) FirstToken(ctx context.Context) (float64, error) {
	const prompt = "It was a bright cold day, and of all that could be said about starting quickly, the first thing is"
	p := c.process(ctx, "run", "--raw", "--max-tokens", "1", "--temperature", "0", prompt)
	stdout, err := p.StdoutPipe()
	if err != nil {
		return 0, err
	}
	start := time.Now()
	if err := p.Start(); err != nil {
		return 0, err
	}
	_, _ = stdout.Read(make([]byte, 1)) // If there is none, Wait says why.
	took := time.Since(start)
	_, _ = io.Copy(io.Discard, stdout)
	if err := p.Wait(); err != nil {
		return 0, p.failure(err)
	}
	return took.Seconds(), nil
}

// Serve runs the serve command while use does. The context that use gets ends if the server does.
func (c Command) Serve(ctx context.Context, use func(context.Context, *Server) error) error {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	address := listener.Addr().(*net.TCPAddr)
	_ = listener.Close()

	serving, stop := context.WithCancel(ctx)
	p := c.process(serving, "serve", "--port", strconv.Itoa(address.Port))
	if err := p.Start(); err != nil {
		stop()
		return err
	}
	running, exited := context.WithCancelCause(ctx)
	go func() { exited(p.failure(fmt.Errorf("it ended early: %w", p.Wait()))) }()
	defer func() {
		stop()
		<-running.Done()
	}()

	server := &origin{host: address.String()}
	defer server.CloseIdleConnections()
	for !server.healthy(running) {
		select {
		case <-running.Done():
			return context.Cause(running)
		case <-time.After(50 * time.Millisecond):
		}
	}
	return use(running, &Server{client.New(server)})
}

// Server is a running serve command.
type Server struct{ client *client.Client }

// Throughput gives output tokens a second for a load, each request streaming over a connection of its own.
func (s *Server) Throughput(ctx context.Context, vocab int, l Load) (float64, error) {
	all, ctx := errgroup.WithContext(ctx)
	prompts, start := l.prompts(vocab), time.Now()
	for _, prompt := range prompts {
		all.Go(func() error { return s.stream(ctx, prompt, l.Out, func() {}) })
	}
	if err := all.Wait(); err != nil {
		return 0, err
	}
	return float64(l.Requests*l.Out) / time.Since(start).Seconds(), nil
}

// stream asks for exactly so many tokens, and calls back for each event that brings some.
func (s *Server) stream(ctx context.Context, prompt []int, out int, event func()) error {
	request := openai.CompletionRequest{Prompt: openai.Prompts{{IDs: prompt}}}
	request.MaxTokens, request.IgnoreEOS, request.Temperature = openai.AtMost(out), true, new(0.0)
	tokens := 0
	for chunk, err := range s.client.CompleteStream(ctx, request) {
		if err != nil {
			return err
		}
		if len(chunk.Choices) > 0 && len(chunk.Choices[0].TokenIDs) > 0 {
			tokens += len(chunk.Choices[0].TokenIDs)
			event()
		}
	}
	if tokens != out {
		return fmt.Errorf("a stream gave %d tokens, not %d", tokens, out)
	}
	return nil
}

// origin sends every request to one server.
type origin struct {
	http.Transport
	host string
}

func (o *origin) RoundTrip(request *http.Request) (*http.Response, error) {
	request = request.Clone(request.Context())
	request.URL.Host, request.Host = o.host, o.host
	return o.Transport.RoundTrip(request)
}

func (o *origin) healthy(ctx context.Context) bool {
	request, _ := http.NewRequestWithContext(ctx, http.MethodGet, "http://server/health", nil)
	response, err := o.RoundTrip(request)
	if err != nil {
		return false
	}
	defer response.Body.Close()
	return response.StatusCode == http.StatusOK
}
