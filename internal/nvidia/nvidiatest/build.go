package nvidiatest

import (
	"embed"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
)

//go:embed c
var sources embed.FS

// installDriver puts one library in dir under the names of four, so that they share their state.
func installDriver(t testing.TB, dir string) {
	write(t, filepath.Join(dir, "libcuda.so.1"), build(t, "driver.c", "virtual.c", "stream.c", "rules.c", "nccl.c", "cublas.c"))
	for _, name := range []string{"libnvidia-ml.so.1", "libcublas.so.12", "libnccl.so.2"} {
		if err := os.Symlink("libcuda.so.1", filepath.Join(dir, name)); err != nil {
			t.Fatal(err)
		}
	}
}

// installNVRTC puts a release in a folder of its own under dir, and gives that folder.
func installNVRTC(t testing.TB, dir string, release NVRTC) string {
	folder := filepath.Join(dir, fmt.Sprint("nvrtc-", release.Version))
	archs := strings.ReplaceAll(strings.Trim(fmt.Sprint(release.Archs), "[]"), " ", ",")
	library := build(t, "nvrtc.c", fmt.Sprint("-DVERSION=", release.Version), "-DARCHS="+archs)
	write(t, filepath.Join(folder, fmt.Sprint("libnvrtc.so.", release.Version/1000)), library)
	return folder
}

// builds holds a function for each list of arguments, which compiles only when it is first called.
var builds sync.Map

// build gives the library that cc makes of these arguments.
func build(t testing.TB, args ...string) []byte {
	if _, err := exec.LookPath("cc"); err != nil || runtime.GOOS != "linux" {
		t.Skip("the stand-in for NVIDIA's libraries needs Linux and a C compiler named cc")
	}
	once, _ := builds.LoadOrStore(fmt.Sprint(args), sync.OnceValues(func() ([]byte, error) { return compile(t.TempDir(), args) }))
	library, err := once.(func() ([]byte, error))()
	if err != nil {
		t.Fatal(err)
	}
	return library
}

func compile(dir string, args []string) ([]byte, error) {
	if err := os.CopyFS(dir, sources); err != nil {
		return nil, err
	}
	cc := exec.Command("cc", append([]string{"-shared", "-fPIC", "-pthread", "-O1", "-Wl,-Bsymbolic", "-o", "library"}, args...)...)
	cc.Dir = filepath.Join(dir, "c")
	if output, err := cc.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("building the stand-in: %w\n%s", err, output)
	}
	return os.ReadFile(filepath.Join(cc.Dir, "library"))
}

func write(t testing.TB, path string, data []byte) {
	err := os.MkdirAll(filepath.Dir(path), 0o755)
	if err == nil {
		err = os.WriteFile(path, data, 0o644)
	}
	if err != nil {
		t.Fatal(err)
	}
}
