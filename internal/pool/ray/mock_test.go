package ray

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"github.com/hotseat/hotseat/internal/environ"
	"github.com/hotseat/hotseat/internal/replica"
	"github.com/hotseat/hotseat/internal/replica/wire"
)

func TestMain(m *testing.M) {
	replica.Main()
	m.Run()
}

type object = map[string]any

// mock is a dashboard, with replies shaped like those of Ray 2.54. It takes one job at a time.
type mock struct {
	t   *testing.T
	env environ.Env

	mu       sync.Mutex
	tables   map[string][]object
	cards    map[string]int // MiB, by node.
	packages map[string][]byte
	puts     int
	token    string

	shim      func(order) string // It gives the job's log.
	submitted []byte
	state     jobState
	log       string
	processes []*exec.Cmd
}

func newMock(t *testing.T) *mock {
	m := &mock{t: t, tables: map[string][]object{}, cards: map[string]int{}, packages: map[string][]byte{}}
	m.addNode("10.0.0.1", resources{}) // The head.
	mux := http.NewServeMux()
	for pattern, handle := range map[string]func(*http.Request) any{
		"GET /api/v0/{table}": func(r *http.Request) any {
			return object{"data": object{"result": object{"result": m.tables[r.PathValue("table")]}}}
		},
		"GET /nodes":               m.summary,
		"/api/packages/gcs/{name}": m.usePackage,
		"POST /api/jobs/{$}":       m.submit,
		"GET /api/jobs/{id}":       func(*http.Request) any { return m.state },
		"GET /api/jobs/{id}/logs":  func(*http.Request) any { return object{"logs": m.log} },
		"POST /api/jobs/{id}/stop": func(*http.Request) any { m.stop(); return object{"stopped": true} },
	} {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			m.mu.Lock()
			defer m.mu.Unlock()
			if given := r.Header.Get("Authorization"); m.token != "" && given != "Bearer "+m.token {
				w.WriteHeader(map[bool]int{true: http.StatusUnauthorized, false: http.StatusForbidden}[given == ""])
			} else if m.token == "" && given != "" { // As from Ray 2.60 on.
				w.WriteHeader(http.StatusUnauthorized)
			} else if reply := handle(r); reply == nil {
				w.WriteHeader(http.StatusNotFound)
			} else {
				_ = json.NewEncoder(w).Encode(reply)
			}
		})
	}
	server := httptest.NewServer(mux)
	t.Cleanup(m.stop)
	t.Cleanup(server.Close)
	m.env = environ.Env{Vars: []string{"RAY_API_SERVER_ADDRESS=" + server.URL, "HOTSEAT_EXECUTABLE=" + elf(t, 62)}}
	return m
}

// elf writes the start of a Linux binary.
func elf(t *testing.T, machine byte) string {
	path := filepath.Join(t.TempDir(), "hotseat")
	if err := os.WriteFile(path, append([]byte("\x7fELF.............."), machine, 0), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// addNode adds a node with 16 GiB of memory, whose id is its address.
func (m *mock) addNode(ip string, total resources) *mock {
	total = maps.Clone(total)
	total[memory], total[nodePrefix+ip] = 16<<30, 1
	m.tables["nodes"] = append(m.tables["nodes"], object{"node_id": ip, "node_ip": ip, "resources_total": total})
	return m
}

func (m *mock) addGroup(name, node string, bundles ...resources) {
	var listed []object
	for _, b := range bundles {
		listed = append(listed, object{"node_id": node, "unit_resources": b})
	}
	m.tables["placement_groups"] = append(m.tables["placement_groups"], object{"placement_group_id": name, "name": name, "creator_job_id": "07", "bundles": listed})
}

func (m *mock) summary(*http.Request) any {
	var nodes []object
	for node, size := range m.cards {
		nodes = append(nodes, object{"raylet": object{"nodeId": node}, "gpus": []object{{"memoryTotal": size}}})
	}
	return object{"data": object{"summary": nodes}}
}

func (m *mock) usePackage(r *http.Request) any {
	name := r.PathValue("name")
	if r.Method == http.MethodPut {
		m.packages[name], _ = io.ReadAll(r.Body)
		if len(m.packages[name]) > 100 { // Not a lease.
			m.puts++
		}
	} else if m.packages[name] == nil {
		return nil
	}
	return object{}
}

func (m *mock) submit(r *http.Request) any {
	var job struct {
		Env struct {
			Vars map[string]string `json:"env_vars"`
		} `json:"runtime_env"`
	}
	var told order
	m.submitted, _ = io.ReadAll(r.Body)
	if json.Unmarshal(m.submitted, &job) != nil || json.Unmarshal([]byte(job.Env.Vars["HOTSEAT_JOB"]), &told) != nil {
		return nil
	}
	m.addGroup(told.Name, "")
	m.state = jobState{Status: "RUNNING"}
	m.log = "Running entrypoint\n" + m.shim(told) + "\nhotseat: {\"end" // A line may be half written.
	return object{}
}

func (m *mock) stop() {
	for _, process := range m.processes {
		_ = process.Process.Kill()
		_ = process.Wait()
	}
	m.processes, m.state.Status = nil, "STOPPED"
	m.tables["placement_groups"] = slices.DeleteFunc(m.tables["placement_groups"], func(g object) bool { return g["bundles"].([]object) == nil })
}

// granting is a shim that starts a process on this machine for each grant.
func (m *mock) granting(grants ...grant) func(order) string {
	return func(told order) string {
		self, _ := os.Executable()
		for i := range grants {
			cmd := &exec.Cmd{Path: self, Args: []string{self}, Env: []string{wire.HostVariable + "=127.0.0.1"}, Stderr: os.Stderr}
			for name, value := range told.Variables {
				cmd.Env = append(cmd.Env, name+"="+value)
			}
			_, _ = cmd.StdinPipe()
			output, _ := cmd.StdoutPipe()
			if err := cmd.Start(); err != nil {
				m.t.Error(err)
				return ""
			}
			m.processes = append(m.processes, cmd)
			contact, _ := bufio.NewReader(output).ReadBytes('\n')
			_ = json.Unmarshal(contact, &grants[i].Contact)
		}
		nodes, _ := json.Marshal(grants)
		return fmt.Sprintf(`hotseat: {"nodes": %s}`, nodes)
	}
}

// checkClean checks that the job is over and its group gone.
func (m *mock) checkClean() {
	m.t.Helper()
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.state.over() || len(m.processes) > 0 {
		m.t.Errorf("the job is %s, with %d processes", m.state.Status, len(m.processes))
	}
}
