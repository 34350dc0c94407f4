package ray

import (
	"archive/zip"
	"bytes"
	"compress/flate"
	"context"
	"crypto/sha256"
	_ "embed"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"runtime/debug"
	"strings"
	"sync"

	"github.com/hotseat/hotseat/internal/environ"
	"github.com/hotseat/hotseat/internal/pool/child"
)

//go:embed shim.py
var shim string

func packageName(id string) string   { return "_ray_pkg_hotseat_" + id + ".zip" }
func packagePath(name string) string { return "/api/packages/gcs/" + name }
func packageURI(name string) string  { return "gcs://" + name }

// program is the package of a binary and the shim.
type program struct {
	name    string // It has their hash, so a cluster keeps each version once.
	machine string // What it runs on, as Python would put it.
}

// uploads sends one package at a time, so that replicas that start together share it.
type uploads struct{ mu sync.Mutex }

// send makes sure that the cluster has the package of the replicas' executable.
func (u *uploads) send(ctx context.Context, d *dashboard, executable string, env environ.Env) (program, error) {
	if build, _ := debug.ReadBuildInfo(); executable+env.Get("HOTSEAT_EXECUTABLE") == "" && (build == nil || !strings.HasSuffix(build.Path, "/cmd/hotseat")) {
		return program{}, errors.New("a Ray cluster is sent a hotseat binary, never the program that imports the library: set Options.Executable or HOTSEAT_EXECUTABLE to one")
	}
	path, err := child.Executable(executable, env)
	if err != nil {
		return program{}, err
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	code, err := os.ReadFile(path)
	if err != nil {
		return program{}, fmt.Errorf("reading the binary to send to the Ray cluster: %w", err)
	}
	p := program{name: packageName(fmt.Sprintf("%.16x", sha256.Sum256(append(code, shim...)))), machine: machineOf(code)}
	if p.machine == "" {
		return p, fmt.Errorf("a Ray cluster's nodes need a hotseat binary for Linux on amd64 or arm64, and %s isn't one: set HOTSEAT_EXECUTABLE to one", path)
	}
	if err = d.call(ctx, http.MethodGet, packagePath(p.name), nil, nil); refusedWith(err, http.StatusNotFound) {
		err = d.call(ctx, http.MethodPut, packagePath(p.name), archive(code), nil)
	}
	return p, err
}

// machineOf reads an ELF header, and gives "" for any other.
func machineOf(code []byte) string {
	const machineAt = 18
	if len(code) < machineAt+2 || string(code[:4]) != "\x7fELF" {
		return ""
	}
	return map[uint16]string{62: "linux/x86_64", 183: "linux/aarch64"}[binary.LittleEndian.Uint16(code[machineAt:])]
}

// archive checks no errors, since it writes only to memory.
func archive(code []byte) []byte {
	var buffer bytes.Buffer
	w := zip.NewWriter(&buffer)
	w.RegisterCompressor(zip.Deflate, func(out io.Writer) (io.WriteCloser, error) { return flate.NewWriter(out, flate.BestSpeed) })
	for name, content := range map[string][]byte{"hotseat": code, "shim.py": []byte(shim)} {
		file, _ := w.Create(name)
		_, _ = file.Write(content)
	}
	_ = w.Close()
	return buffer.Bytes()
}
