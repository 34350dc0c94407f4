package wire

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"

	"github.com/hotseat/hotseat/internal/replica/mesh"
)

// A Member's launcher sets these variables, none of which is secret, and keeps the Member's
// standard input open, since it exits at end of file. On standard output the Member prints its
// mesh.Contact as a line of JSON, and one more line when its owner has connected.
const (
	OwnerVariable = "HOTSEAT_MEMBER_OWNER" // The fingerprint of the owner's key.
	HostVariable  = "HOTSEAT_MEMBER_HOST"  // The address to listen on.
	PortsVariable = "HOTSEAT_MEMBER_PORTS" // As mesh.Listen takes them.
)

// await opens a Member's port, and waits there for the owner. The launcher bounds that wait.
func (o *Owner) await() (lifeline net.Conn, err error) {
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(0)
	}()
	if o.Port, err = mesh.Listen(os.Getenv(HostVariable), os.Getenv(PortsVariable), os.Getenv(OwnerVariable)); err != nil {
		return nil, err
	}
	o.Door = o.Port.Listener(mesh.HTTP)
	if err := json.NewEncoder(os.Stdout).Encode(o.Port.Contact); err != nil {
		return nil, err
	}
	if lifeline, err = o.Port.Accept(context.Background(), mesh.Lifeline); err == nil {
		fmt.Println("owned")
	}
	return lifeline, err
}
