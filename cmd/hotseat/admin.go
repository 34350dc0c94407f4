package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/hotseat/hotseat/internal/environ"
	"github.com/hotseat/hotseat/internal/fleet"
	"github.com/hotseat/hotseat/internal/gateway"
	"github.com/hotseat/hotseat/internal/openai"
)

func newUnloadCommand() *cobra.Command {
	cmd := adminCommand("unload", "Drain an app of a running server and free its devices, until its next request", nil)
	cmd.SuggestFor = []string{"stop", "kill"}
	return cmd
}

func newReloadCommand() *cobra.Command {
	cmd := adminCommand("reload", "Give an app of a running server its model's files as they are now, and lose no request", nil)
	cmd.SuggestFor = []string{"restart", "update", "refresh"}
	return cmd
}

func newResizeCommand() *cobra.Command {
	var size gateway.Size
	cmd := adminCommand("resize", "Change the ranks or replicas of a running server's app, and lose no request", &size)
	cmd.Example = "  hotseat resize chat -tp 4\n  hotseat resize chat --num-replicas 3"
	ranks := cmd.Flags().Int("tensor-parallel-size", 0, "`N` ranks in each replica; also -tp")
	replicas := cmd.Flags().Int("num-replicas", 0, "`N` replicas")
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error {
		if cmd.Flags().Changed("tensor-parallel-size") {
			size.Ranks = ranks
		}
		if cmd.Flags().Changed("num-replicas") {
			size.Replicas = replicas
		}
		if size == (gateway.Size{}) {
			return errors.New("give the new size with --tensor-parallel-size, --num-replicas or both")
		}
		return nil
	}
	return cmd
}

// adminCommand is a command that posts body to one of an app's admin routes.
func adminCommand(action, short string, body any) *cobra.Command {
	var server adminClient
	cmd := &cobra.Command{
		Use:               action + " APP",
		Short:             short,
		Args:              takes(1, 1, "the name of one app"),
		ValidArgsFunction: onlyFirst(server.completeApp),
		RunE: func(cmd *cobra.Command, args []string) error {
			var app fleet.AppStatus
			if err := server.call(cmd.Context(), http.MethodPost, appRoute(args[0], action), body, &app); err != nil {
				return err
			}
			_, err := fmt.Fprintln(cmd.OutOrStdout(), whereabouts(app))
			return err
		},
	}
	server.register(cmd.Flags())
	return cmd
}

// appRoute is the route of an action on an app, which may be named . or .., as its folder was.
func appRoute(app, action string) string {
	return "/admin/apps/" + strings.ReplaceAll(url.PathEscape(app), ".", "%2E") + "/" + action
}

// adminClient is a running server, as the flags name it.
type adminClient struct{ url, key string }

func (c *adminClient) register(flags *pflag.FlagSet) {
	flags.StringVar(&c.url, "url", "", "the server's `URL` (default HOTSEAT_URL, or http://127.0.0.1:8000)")
	flags.StringVar(&c.key, "api-key", "", "the server's `KEY` (default HOTSEAT_API_KEY or VLLM_API_KEY)")
}

func (c *adminClient) baseURL() string {
	base := cmp.Or(c.url, environ.Current().Get("HOTSEAT_URL"), "127.0.0.1:8000")
	if !strings.Contains(base, "://") {
		base = "http://" + base
	}
	return strings.TrimSuffix(strings.TrimSuffix(base, "/"), "/v1") // As OpenAI's clients are given it.
}

// isLocal reports whether the server's address is this machine's, so that it likely sees the same files.
func (c *adminClient) isLocal() bool {
	u, err := url.Parse(c.baseURL())
	if err != nil {
		return false
	}
	ip := net.ParseIP(u.Hostname())
	return u.Hostname() == "localhost" || ip.IsLoopback() || ip.IsUnspecified()
}

// call sends body as JSON, and decodes the reply into result.
func (c *adminClient) call(ctx context.Context, method, route string, body, result any) error {
	base := c.baseURL()
	encoded, err := json.Marshal(body)
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, method, base+route, bytes.NewReader(encoded))
	if err != nil {
		return err
	}
	if key := cmp.Or(c.key, apiKey(environ.Current())); key != "" {
		request.Header.Set("Authorization", "Bearer "+key)
	}
	response, err := http.DefaultClient.Do(request)
	if errors.Is(err, syscall.ECONNREFUSED) {
		return fmt.Errorf("no server is listening at %s: start one with hotseat serve, or give its --url", base)
	} else if err != nil {
		return err
	}
	defer response.Body.Close()
	reply, err := io.ReadAll(response.Body)
	switch {
	case err != nil:
		return err
	case response.StatusCode == http.StatusUnauthorized:
		return fmt.Errorf("the server at %s wants one of its API keys: give it with --api-key or HOTSEAT_API_KEY", base)
	case response.StatusCode != http.StatusOK:
		return openai.ParseError(response.StatusCode, reply)
	}
	return json.Unmarshal(reply, result)
}

// placesOf gives the devices of each of an app's replicas.
func placesOf(app fleet.AppStatus) (places []string) {
	for _, replica := range app.Replicas {
		places = append(places, strings.Join(replica.Devices, ","))
	}
	return places
}

// whereabouts says, for example, "chat: ready on cuda:0,cuda:1 and cuda:2,cuda:3".
func whereabouts(app fleet.AppStatus) string {
	places := placesOf(app)
	if len(places) == 0 {
		return fmt.Sprintf("%s: %s", app.Name, app.State)
	}
	return fmt.Sprintf("%s: %s on %s", app.Name, app.State, strings.Join(places, " and "))
}
