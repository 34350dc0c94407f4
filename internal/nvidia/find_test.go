package nvidia

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/hotseat/hotseat/internal/environ"
)

func TestFind(t *testing.T) {
	root := t.TempDir()
	const (
		nvrtc12  = "venv/lib/python3.11/site-packages/nvidia/cuda_nvrtc/lib/libnvrtc.so.12"
		cublas12 = "venv/lib/python3.11/site-packages/nvidia/cublas/lib/libcublas.so.12"
		nvrtc13  = "site/nvidia/cu13/lib/libnvrtc.so.13"
		cublas13 = "toolkit/lib64/libcublas.so.13"
		oddName  = "[v2]/lib/python3.11/site-packages/nvidia/cuda_nvrtc/lib/libnvrtc.so.12"
		lib64    = "fedora/lib64/python3.11/site-packages/nvidia/cublas/lib/libcublas.so.12"
		stray    = "libnvrtc.so.12"
	)
	for _, file := range []string{nvrtc12, cublas12, nvrtc13, cublas13, oddName, lib64, stray} {
		path := filepath.Join(root, file)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, nil, 0o644); err != nil {
			t.Fatal(err)
		}
	}
	for _, c := range []struct {
		name, vars    string
		cuda          int
		nvrtc, cublas string
		advice        string
	}{
		{"an active environment", "VIRTUAL_ENV=@/venv", 13, nvrtc12, cublas12, ""},
		{"an environment on PATH", "PATH=/nowhere/bin:@/venv/bin", 12, nvrtc12, cublas12, ""},
		{"the named folder comes first", "HOTSEAT_LIBRARY_PATH=site VIRTUAL_ENV=@/venv", 13, nvrtc13, cublas12, ""},
		{"too new for the driver", "HOTSEAT_LIBRARY_PATH=site VIRTUAL_ENV=@/venv", 12, nvrtc12, cublas12, ""},
		{"brackets in a name, and lib64", "VIRTUAL_ENV=@/[v2] PATH=@/fedora/bin", 12, oddName, lib64, ""},
		{"pip's --target", "PATH=@/site/bin CUDA_HOME=@/toolkit", 13, nvrtc13, cublas13, ""},
		{"an empty entry isn't the working directory", "HOTSEAT_LIBRARY_PATH=:site VIRTUAL_ENV=@/venv", 12, nvrtc12, cublas12, ""},
		{"half a toolkit", "CUDA_HOME=@/toolkit", 13, "", cublas13, "`pip install nvidia-cuda-nvrtc-cu12`"},
		{"nothing", "", 13, "", "", "`pip install nvidia-cuda-nvrtc-cu12 nvidia-cublas-cu12`"},
	} {
		t.Run(c.name, func(t *testing.T) {
			env := environ.Env{Vars: strings.Fields(strings.ReplaceAll(c.vars, "@", root)), Dir: root}
			ours := slices.DeleteFunc(folders(env), func(folder string) bool { return !strings.HasPrefix(folder, root) })
			found := findIn(ours, 1000*c.cuda, []int{75, 90}, func(path string) (Library, error) { return Library{Path: path, Archs: []int{90}}, nil })
			nvrtc, cublas := strings.TrimPrefix(found.NVRTC.Path, root+"/"), strings.TrimPrefix(found.CuBLAS.Path, root+"/")
			if nvrtc != c.nvrtc || cublas != c.cublas {
				t.Errorf("found %q and %q, want %q and %q", nvrtc, cublas, c.nvrtc, c.cublas)
			}
			if err := found.Check(); (err == nil) != (c.advice == "") || err != nil && !strings.Contains(err.Error(), c.advice) {
				t.Errorf("Check gives %v, want advice %q", err, c.advice)
			}
		})
	}
}

func TestFindKnowsWhatTheLinkerDoes(t *testing.T) {
	listing, _ := exec.Command("/sbin/ldconfig", "-p").Output()
	var want []string
	for line := range strings.Lines(string(listing)) {
		if name, path, _ := strings.Cut(strings.TrimSpace(line), " => "); strings.HasPrefix(name, "libm.so.") {
			want = append(want, filepath.Dir(path)+"/")
		}
	}
	if want == nil {
		t.Skip("ldconfig lists no libm here")
	}
	got := linkerFolders("libm.so.")
	if slices.Sort(got); !slices.Equal(slices.Compact(got), slices.Compact(slices.Sorted(slices.Values(want)))) {
		t.Errorf("libm is in %q, and ldconfig says %q", got, want)
	}
}
