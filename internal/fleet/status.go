package fleet

import "github.com/hotseat/hotseat/internal/progress"

// Status is a snapshot of a fleet, and the JSON of /admin/status. No slice in it is nil.
type Status struct {
	Devices []DeviceStatus `json:"devices"`
	Apps    []AppStatus    `json:"apps"` // In the order in which they were added.
}

// DeviceStatus is a device, and who holds it.
type DeviceStatus struct {
	Name    string         `json:"name"`
	Kind    string         `json:"kind"`
	Node    string         `json:"node"`
	Usable  int64          `json:"usable_bytes"`
	Used    int64          `json:"used_bytes"` // What is booked, and what other programs use beside that.
	Free    int64          `json:"free_bytes"` // The rest of Usable.
	Holders []HolderStatus `json:"holders"`
}

// HolderStatus is one booking on a device.
type HolderStatus struct {
	App     string `json:"app"`
	PID     int    `json:"pid"`
	Bytes   int64  `json:"bytes"`
	Foreign bool   `json:"foreign"` // The booking is another program's.
}

// State is what an app or a replica is doing.
type State string

// The states. A replica is only ever Loading, Ready or Draining.
const (
	Unloaded State = "unloaded" // The app will load on its next request.
	Waiting  State = "waiting"  // The app is waiting for devices, and its reason says why.
	Loading  State = "loading"  // The model is being downloaded or loaded.
	Ready    State = "ready"    // At least one replica takes requests.
	Parked   State = "parked"   // Its weights are on the devices and its KV cache is given up, until its next request.
	Draining State = "draining" // The replica takes no new requests, and stops after its last.
	Failed   State = "failed"   // The app's reason says why. A pinned app retries by itself, and any other on its next request.
)

// AppStatus is the state of one app.
type AppStatus struct {
	Name     string          `json:"name"`
	Model    string          `json:"model"`
	State    State           `json:"state"`
	Reason   string          `json:"reason"`
	Replicas []ReplicaStatus `json:"replicas"`

	EvictedBy string `json:"evicted_by,omitempty"` // The app that took its devices, until it loads again.

	// Adapters are the names of its LoRA adapters. Listing them may read a folder, so only /admin/status sets this.
	Adapters []string `json:"adapters,omitempty"`

	MinReplicas int `json:"min_replicas"`
	MaxReplicas int `json:"max_replicas"`
	MaxModelLen int `json:"max_model_len"`
	Ongoing     int `json:"ongoing"`
	Queued      int `json:"queued"`

	Progress     *progress.Event `json:"progress,omitempty"` // The latest event of a download or load that is under way.
	Loads        int             `json:"loads"`              // Replicas that have become ready.
	Evictions    int             `json:"evictions"`          // Replicas that have made room for another app.
	Parkings     int             `json:"parkings"`           // Times that a replica has given up its KV cache.
	Failures     int             `json:"failures"`           // Loads that failed, and replicas that died.
	LoadSeconds  float64         `json:"load_seconds"`       // How long the last load took.
	CloseSeconds float64         `json:"close_seconds"`      // How long the last stop took.
}

// ReplicaStatus is the state of one replica. Once it is ready, PID, Node and
// Devices come from the replica itself; until then they come from its plan.
type ReplicaStatus struct {
	ID                 string   `json:"id"`
	State              State    `json:"state"`
	PID                int      `json:"pid"`
	Node               string   `json:"node"`
	Devices            []string `json:"devices"`
	TensorParallelSize int      `json:"tensor_parallel_size"`
	Ongoing            int      `json:"ongoing"`
	KVCacheBytes       int64    `json:"kv_cache_bytes"` // Its KV cache now, over all of its ranks.
	Parked             bool     `json:"parked"`         // It is Ready, but has given up its KV cache.
}
