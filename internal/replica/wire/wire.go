// Package wire is what an owner and its child process say to each other, and the
// child's end of that conversation. It imports no engine, so owners can use it.
//
// A child starts with its Role in RoleVariable, and with two sockets that have
// no name. One is the lifeline, its control connection: it reads its Order there, and
// then any Resizes, and writes Messages, all as JSON. It exits at end of file. The other
// is the Door, through which it is handed HTTP connections.
//
// On another machine something else launches it, and the lifeline and the door
// are channels of package mesh.
package wire

import (
	"time"

	"github.com/hotseat/hotseat/internal/fault"
	"github.com/hotseat/hotseat/internal/hf"
	"github.com/hotseat/hotseat/internal/nvidia"
	"github.com/hotseat/hotseat/internal/options"
	"github.com/hotseat/hotseat/internal/plan"
	"github.com/hotseat/hotseat/internal/progress"
	"github.com/hotseat/hotseat/internal/replica/mesh"
)

// Version changes whenever an older hotseat would misread an Order or a Message.
const Version = 3

// RoleVariable is set only in a child's environment.
const RoleVariable = "HOTSEAT_CHILD_ROLE"

// Role is what a child is for.
type Role string

// The roles.
const (
	Replica Role = "replica" // Runs a Model.
	Member  Role = "member"  // Runs one machine's ranks of a Model, for an owner elsewhere.
	Keeper  Role = "keeper"  // Ends a guest engine's processes after its replica. It has no lifeline: see package guest.
	Survey  Role = "survey"  // Lists the GPUs, which spares the owner from loading their driver.
)

// A child's descriptors after the standard three, in the order of exec.Cmd.ExtraFiles.
const (
	lifelineFD = 3 + iota
	doorFD
	LeaseFD // Other programs look for a removed lease here, so this number must not change.
)

// Order is all that a child is told. Nothing goes in its arguments, which any user can read.
type Order struct {
	// Heartbeat is how often the child sends a Message once it is ready, and while it is a spare.
	Heartbeat time.Duration
	// LeasePath names the lease file that the child has inherited, if any. It keeps the file
	// open for as long as it lives, and removes it if the owner goes first.
	LeasePath string
	// OwnerTimeout, if set, is how long the owner may be silent before it counts as
	// gone. The owner then writes a byte to the lifeline every Heartbeat.
	OwnerTimeout time.Duration

	Model *Model
	Spare *Spare // In place of a Model, which a second Order then brings.
}

// Engine is a kind of engine. The fleet chooses one for each app, and all else follows that choice.
type Engine int

// The kinds of engine.
const (
	Builtin Engine = iota // Hotseat's own engine runs inside the replica.
	Guest                 // The replica runs the program in Options.Guest, and proxies to it.
)

// HasKeeper reports whether a replica of this kind starts a Keeper, which outlives it.
func (e Engine) HasKeeper() bool { return e == Guest }

// Model is what a replica runs.
type Model struct {
	Name     string   // The folder or Hub id, as the user gave it.
	Names    []string // The model names that requests may use.
	Engine   Engine
	Manifest *hf.Manifest // Only the built-in engine has one.
	Options  options.Options
	Plan     plan.Plan
	Gang     *Gang // Only a Member has one.
}

// Gang is what a Member needs beyond a Replica. It holds secrets.
type Gang struct {
	Key     mesh.Key // The owner's, which every member trusts.
	Members []mesh.Member
	Self    int

	Vars   []string  // The variables to add to this machine's own, as NAME=value.
	Source hf.Source // How the built-in engine finds the model on this machine.
}

// Message is one line from a child. It says one thing, or nothing as a heartbeat.
type Message struct {
	Hello   int             `json:",omitempty"` // The child's Version, in its first message.
	Event   *progress.Event `json:",omitempty"`
	Ready   *Ready          `json:",omitempty"`
	Taken   bool            `json:",omitempty"` // A spare has read its second Order.
	Failure string          `json:",omitempty"` // Why the child has failed, in its last message.
	Fault   *fault.Error    `json:",omitempty"` // Failure, with its facts as fields. An older child sends none.

	Resized *Resized `json:",omitempty"`
	Demand  *int     `json:",omitempty"` // The least of the plan's Sizes that would hold the replica's requests.
}

// Ready says that a child has started, and what it found.
type Ready struct {
	PID       int
	Devices   []string         // A replica's, one for each rank.
	Inventory nvidia.Inventory // A survey's.

	Kernels []nvidia.KernelName `json:",omitempty"` // Those that a replica has loaded.
}
