package wire

import (
	"fmt"
	"net"
	"os"
	"syscall"
)

// Pair makes two connected sockets: one to use here, and one to give to another process.
func Pair() (near *net.UnixConn, far *os.File, err error) {
	// Without the lock, a child started meanwhile would inherit them for good.
	syscall.ForkLock.RLock()
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err == nil {
		syscall.CloseOnExec(fds[0])
		syscall.CloseOnExec(fds[1])
	}
	syscall.ForkLock.RUnlock()
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	far = os.NewFile(uintptr(fds[1]), "socket")
	if near, err = adopt(fds[0]); err != nil {
		far.Close()
		return nil, nil, err
	}
	return near, far, nil
}

// adopt turns a descriptor into a connection that no child will inherit.
func adopt(fd int) (*net.UnixConn, error) {
	file := os.NewFile(uintptr(fd), "socket")
	defer file.Close()
	conn, err := net.FileConn(file)
	if err != nil {
		return nil, err
	}
	unix, ok := conn.(*net.UnixConn)
	if !ok {
		conn.Close()
		return nil, fmt.Errorf("descriptor %d is not a Unix socket", fd)
	}
	return unix, nil
}

// Door passes connections from an owner to its child, as SCM_RIGHTS messages: Dial makes
// a pair of sockets and sends one through. A listening socket would need a name, which
// others could find, which can be too long, and which SIGKILL would leave behind.
//
// At the child's end it is a net.Listener.
type Door struct{ *net.UnixConn }

// Dial opens a connection to the other end.
func (d Door) Dial() (net.Conn, error) {
	near, far, err := Pair()
	if err != nil {
		return nil, err
	}
	defer far.Close()
	if _, _, err := d.WriteMsgUnix([]byte{0}, syscall.UnixRights(int(far.Fd())), nil); err != nil {
		near.Close()
		return nil, err
	}
	return near, nil
}

// Accept waits for the other end to Dial.
func (d Door) Accept() (net.Conn, error) {
	control := make([]byte, syscall.CmsgSpace(4))
	for {
		_, n, _, _, err := d.ReadMsgUnix(make([]byte, 1), control)
		if err != nil {
			return nil, err
		}
		// A process that is out of descriptors loses the connection, as its dialer will see.
		if messages, _ := syscall.ParseSocketControlMessage(control[:n]); len(messages) == 1 {
			if fds, _ := syscall.ParseUnixRights(&messages[0]); len(fds) == 1 {
				if conn, err := adopt(fds[0]); err == nil {
					return conn, nil
				}
			}
		}
	}
}

// Addr is the door's empty address.
func (d Door) Addr() net.Addr { return d.LocalAddr() }
