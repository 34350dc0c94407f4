package gateway

import (
	"errors"
	"fmt"
	"testing"
)

func TestLoadIsGuardedAndRunsNoProgram(t *testing.T) {
	f := newFixture(t, Config{}).apply()
	body := func(more string) string { return fmt.Sprintf(`{"model": %q%s}`, f.model, more) }
	f.expect(f.call("POST /admin/load", body(""), "Peer", "192.0.2.1:1"), 403)
	f.expect(f.call("POST /admin/load", body(""), "Sec-Fetch-Site", "cross-site"), 403)
	for _, key := range []string{"engine", "command", "extra_args", "log_file", "executable", "ray_address"} {
		f.expect(f.call("POST /admin/load", body(`, "`+key+`": "vllm"`)), 400, "only in the config file")
	}
	for _, bad := range []string{"", "null", "[]", "{}", `{"model": []}`, body(`, "llm_configs": []`), body(`, "runtime_env": {}`), body(`, "served_model_name": ""`)} {
		f.expect(f.call("POST /admin/load", bad), 400)
	}
	if apps := f.config.Fleet.Status().Apps; len(apps) > 0 {
		t.Errorf("refusals have left %+v", apps)
	}
}

func TestOnlyTheLoadThatAddedAnAppRemovesIt(t *testing.T) {
	f := newFixture(t, Config{})
	loads, body := f.holdLoads(), fmt.Sprintf(`{"model": %q, "served_model_name": "a"}`, f.model)
	loads <- nil
	f.apply().expect(f.call("POST /admin/load", body), 200, `"state":"ready"`)
	f.expect(f.call("POST /admin/apps/a/unload", ""), 200)
	loads <- errors.New("no memory")
	f.expect(f.call("POST /admin/load", body), 409, "no memory")
	f.expect(f.call("GET /v1/models/a", ""), 200)
}

func TestOnlyLoadLimitsTheNumberOfApps(t *testing.T) {
	f := newFixture(t, Config{}).apply()
	for i := range maxAdded { // Planning each in turn would take seconds.
		f.added = append(f.added, f.app(fmt.Sprint(i), ""))
	}
	f.expect(f.call("POST /admin/load", fmt.Sprintf(`{"model": %q}`, f.model)), 409, "1024 apps")
	entry := fmt.Sprintf(`{"args": {"model": %q}}`, f.model)
	f.expect(f.call("PUT /admin/apps/new", entry), 200)
}
