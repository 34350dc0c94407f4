// Package mesh connects a replica's processes on other machines to their owner
// and to each other, over mutual TLS.
//
// There is no certificate authority. The owner and each process make a key of their own and
// exchange fingerprints, which are public, by any route that can't be forged. A
// process accepts only the owner's key, which the owner then sends it so that
// it can call its peers.
package mesh

import (
	"cmp"
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/hex"
	"errors"
	"fmt"
	"net"
	"os"
	"time"

	"github.com/hotseat/hotseat/internal/stall"
)

// connectTimeout bounds a connection's opening, handshake included.
const connectTimeout = 20 * time.Second

// Key is a private key, which must be kept secret.
type Key [ed25519.SeedSize]byte

// NewKey makes a random key.
func NewKey() (k Key) {
	rand.Read(k[:])
	return k
}

// Fingerprint identifies the key, and is safe to publish.
func (k Key) Fingerprint() string {
	return fingerprint(ed25519.NewKeyFromSeed(k[:]).Public().(ed25519.PublicKey))
}

func fingerprint(public ed25519.PublicKey) string {
	sum := sha256.Sum256(public)
	return hex.EncodeToString(sum[:])
}

// config makes the TLS config for either end of a connection. The other end must hold the trusted key.
func (k Key) config(trusted string, channels ...string) (*tls.Config, error) {
	private, blank := ed25519.NewKeyFromSeed(k[:]), &x509.Certificate{}
	certificate, err := x509.CreateCertificate(rand.Reader, blank, blank, private.Public(), private)
	return &tls.Config{
		MinVersion:             tls.VersionTLS13,
		NextProtos:             channels,
		Certificates:           []tls.Certificate{{Certificate: [][]byte{certificate}, PrivateKey: private}},
		ClientAuth:             tls.RequireAnyClientCert,
		SessionTicketsDisabled: true,
		InsecureSkipVerify:     true, // There are no names or chains to verify, only the key.
		VerifyConnection: func(state tls.ConnectionState) error {
			if public, ok := state.PeerCertificates[0].PublicKey.(ed25519.PublicKey); !ok || fingerprint(public) != trusted {
				return errors.New("the other end is not the process that was expected")
			}
			return nil
		},
	}, err
}

// Contact says where a process listens, and how to recognise it.
type Contact struct {
	Address     string `json:"address"`
	Fingerprint string `json:"fingerprint"`
}

// Dial opens one of a process's channels.
func (k Key) Dial(ctx context.Context, to Contact, channel Channel) (net.Conn, error) {
	config, err := k.config(to.Fingerprint, string(channel))
	if err != nil {
		return nil, err
	}
	ctx, cancel := stall.WithTimeoutCause(ctx, connectTimeout, os.ErrDeadlineExceeded)
	defer cancel()
	c, err := (&tls.Dialer{Config: config}).DialContext(ctx, "tcp", to.Address)
	if err != nil {
		return nil, fmt.Errorf("connecting to %s: %w", to.Address, cmp.Or(context.Cause(ctx), err))
	}
	return conn{c}, nil
}

// conn hides that a connection is TLS: net/http would refuse its channel's name as a protocol.
type conn struct{ net.Conn }

// Close sends no TLS close_notify, since that write could block if the other machine is frozen.
func (c conn) Close() error { return c.Conn.(*tls.Conn).NetConn().Close() }
