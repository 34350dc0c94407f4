package nvidia

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"unsafe"

	"github.com/ebitengine/purego"
	"golang.org/x/sys/unix"
)

// Compiler is NVRTC. It needs no GPU, and is safe for concurrent use.
type Compiler struct{ lib *library }

// OpenCompiler loads NVRTC.
func OpenCompiler(path string) (*Compiler, error) {
	lib, err := open(path, "libnvrtc-builtins.so.*")
	if err != nil {
		return nil, err
	}
	lib.describeWith("nvrtcGetErrorString")
	return &Compiler{lib}, nil
}

// describeNVRTC gives a copy's Path, Version and Archs. Loading NVRTC is slow, so
// the answer is kept in the cache, if there is one, until the file changes.
func describeNVRTC(path, cacheDir string) (found Library, err error) {
	info, err := os.Stat(path)
	if err != nil || cacheDir == "" {
		return askNVRTC(path)
	}
	key := sha256.Sum256(fmt.Append(nil, path, info.Size(), info.ModTime().UnixNano()))
	kept := filepath.Join(cacheDir, "kernels", fmt.Sprintf("nvrtc-%x.json", key[:12]))
	if data, _ := os.ReadFile(kept); json.Unmarshal(data, &found) == nil && found.Path == path {
		return found, nil
	}
	if found, err = askNVRTC(path); err == nil && os.MkdirAll(filepath.Dir(kept), 0o755) == nil {
		data, _ := json.Marshal(found)
		_ = os.WriteFile(kept, data, 0o644) // If this fails, the next start only asks again.
	}
	return found, err
}

// askNVRTC loads a copy without its companions and unloads it again, so that another can be the one that compiles.
func askNVRTC(path string) (Library, error) {
	lib, err := open(path)
	if err != nil {
		return Library{}, err
	}
	defer func() { _ = purego.Dlclose(lib.handle) }()
	lib.describeWith("nvrtcGetErrorString")
	var major, minor, count int32
	if err := errors.Join(
		lib.call("nvrtcVersion", uintptr(unsafe.Pointer(&major)), uintptr(unsafe.Pointer(&minor))),
		lib.call("nvrtcGetNumSupportedArchs", uintptr(unsafe.Pointer(&count))),
	); err != nil {
		return Library{}, err
	}
	found, archs := Library{Path: path, Version: int(1000*major + 10*minor)}, make([]int32, count)
	err = lib.call("nvrtcGetSupportedArchs", uintptr(unsafe.Pointer(unsafe.SliceData(archs))))
	for _, arch := range archs {
		found.Archs = append(found.Archs, int(arch))
	}
	return found, err
}

// Source is a file of CUDA C++.
type Source struct{ Name, Text string }

// Compile gives a cubin, or PTX if the options name a virtual architecture,
// and the compiler's remarks.
func (c *Compiler) Compile(source Source, headers []Source, options []string) (image []byte, log string, err error) {
	names, texts, flags := make([]*byte, len(headers)), make([]*byte, len(headers)), make([]*byte, len(options))
	for i, header := range headers {
		names[i], texts[i] = cString(header.Name), cString(header.Text)
	}
	kind := "CUBIN"
	for i, option := range options {
		flags[i] = cString(option)
		if strings.HasPrefix(option, "-arch=compute_") {
			kind = "PTX"
		}
	}

	var program uintptr
	if err := c.lib.call("nvrtcCreateProgram", uintptr(unsafe.Pointer(&program)),
		uintptr(unsafe.Pointer(cString(source.Text))), uintptr(unsafe.Pointer(cString(source.Name))), uintptr(len(headers)),
		uintptr(unsafe.Pointer(unsafe.SliceData(texts))), uintptr(unsafe.Pointer(unsafe.SliceData(names)))); err != nil {
		return nil, "", err
	}
	defer func() { _ = c.lib.call("nvrtcDestroyProgram", uintptr(unsafe.Pointer(&program))) }()

	err = c.lib.call("nvrtcCompileProgram", program, uintptr(len(flags)), uintptr(unsafe.Pointer(unsafe.SliceData(flags))))
	remarks, _ := c.fetch("ProgramLog", program)
	log = strings.TrimSpace(unix.ByteSliceToString(remarks))
	if err != nil {
		return nil, log, fmt.Errorf("compiling %s: %w\n%s", source.Name, err, log)
	}
	image, err = c.fetch(kind, program)
	return image, log, err
}

func (c *Compiler) fetch(what string, program uintptr) ([]byte, error) {
	var size int
	if err := c.lib.call("nvrtcGet"+what+"Size", program, uintptr(unsafe.Pointer(&size))); err != nil {
		return nil, err
	}
	data := make([]byte, size)
	return data, c.lib.call("nvrtcGet"+what, program, uintptr(unsafe.Pointer(unsafe.SliceData(data))))
}
