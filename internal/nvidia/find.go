package nvidia

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/hotseat/hotseat/internal/environ"
)

// LibraryPath names the variable that lists folders to search first. Each may
// hold libraries itself, or be a site-packages with NVIDIA's packages in it.
const LibraryPath = "HOTSEAT_LIBRARY_PATH"

// Libraries says where the libraries that don't come with the driver are.
type Libraries struct{ NVRTC, CuBLAS, NCCL Library }

// Find chooses the libraries for a driver's version of CUDA and for cards of these architectures.
func Find(env environ.Env, cuda int, archs []int) Libraries {
	describe := func(path string) (Library, error) { return describeNVRTC(path, CacheDir(env)) }
	return findIn(folders(env), cuda, archs, describe)
}

func findIn(folders []string, cuda int, archs []int, describe func(path string) (Library, error)) Libraries {
	var majors []int // A driver runs what older toolkits make, but not newer ones.
	for major := cuda / 1000; major >= 12; major-- {
		majors = append(majors, major)
	}
	archs = slices.DeleteFunc(slices.Clone(archs), func(arch int) bool { return arch < oldestArch })
	found := Libraries{
		NVRTC:  chooseNVRTC(copies(folders, "libnvrtc", majors...), cuda, archs, describe),
		CuBLAS: chooseCuBLAS(copies(folders, "libcublas", majors...), archs),
		NCCL:   Library{Name: "NCCL", Install: "pip install nvidia-nccl-cu12", Optional: true},
	}
	found.NVRTC.Name, found.NVRTC.Install = "NVRTC", "pip install nvidia-cuda-nvrtc-cu12"
	found.CuBLAS.Name, found.CuBLAS.Install = "cuBLAS", "pip install nvidia-cublas-cu12"
	if paths := copies(folders, "libnccl", 2); len(paths) > 0 {
		found.NCCL.Path = paths[0]
	}
	return found
}

// copies lists a library's files of these major versions, in the order of the folders.
func copies(folders []string, name string, majors ...int) (paths []string) {
	for _, folder := range folders {
		for _, major := range majors {
			path := filepath.Join(folder, fmt.Sprintf("%s.so.%d", name, major))
			if _, err := os.Stat(path); err == nil && !slices.Contains(paths, path) {
				paths = append(paths, path)
			}
		}
	}
	return paths
}

// Check reports a library that is needed and missing.
func (l Libraries) Check() error {
	switch {
	case l.NVRTC.Path == "" && l.NVRTC.Note != "":
		return fmt.Errorf("no copy of NVRTC here can compile for the GPUs (%s): run `%s --upgrade`, or name another's folder in %s",
			l.NVRTC.Note, l.NVRTC.Install, LibraryPath)
	case l.NVRTC.Path == "" && l.CuBLAS.Path == "":
		return Library{Name: "NVRTC and cuBLAS", Install: l.NVRTC.Install + " nvidia-cublas-cu12"}.missing()
	case l.NVRTC.Path == "":
		return l.NVRTC.missing()
	case l.CuBLAS.Path == "":
		return l.CuBLAS.missing()
	}
	return nil
}

func (l Library) missing() error {
	return fmt.Errorf("can't find NVIDIA's %s: run `%s`, or name the folder in %s", l.Name, l.Install, LibraryPath)
}

// CacheDir gives the folder for what is costly to make again, or "" if there is none.
func CacheDir(env environ.Env) string {
	switch {
	case env.Get("HOTSEAT_CACHE_DIR") != "":
		return env.Abs(env.Get("HOTSEAT_CACHE_DIR"))
	case env.Get("XDG_CACHE_HOME") != "":
		return filepath.Join(env.Abs(env.Get("XDG_CACHE_HOME")), "hotseat")
	case env.Get("HOME") != "":
		return env.Abs("~/.cache/hotseat")
	}
	return ""
}

// folders lists where to look, best first: what the user named, the Python
// environments within reach, toolkits, and the system.
func folders(env environ.Env) []string {
	var found []string
	add := func(root, pattern string) { // The root is no pattern, whatever its name holds.
		if filepath.IsAbs(root) {
			matches, _ := fs.Glob(os.DirFS(root), pattern)
			for _, match := range matches {
				found = append(found, filepath.Join(root, match))
			}
		}
	}
	const packages = "nvidia/*/lib"
	for _, folder := range filepath.SplitList(env.Get(LibraryPath)) {
		if folder != "" { // As $UNSET:/folder leaves it.
			found = append(found, env.Abs(folder))
			add(env.Abs(folder), packages)
		}
	}
	found = append(found, filepath.SplitList(env.Get("LD_LIBRARY_PATH"))...)

	prefixes := []string{env.Get("VIRTUAL_ENV"), env.Get("CONDA_PREFIX")}
	if self, err := os.Executable(); err == nil {
		prefixes = append(prefixes, filepath.Dir(filepath.Dir(self)))
	}
	for _, bin := range filepath.SplitList(env.Get("PATH")) {
		prefixes = append(prefixes, filepath.Dir(bin))
	}
	for _, prefix := range append(prefixes, env.Abs("~/.local")) {
		add(prefix, "lib/python3*/*-packages/"+packages)
		add(prefix, "lib64/python3*/*-packages/"+packages) // On Red Hat's systems.
		add(prefix, packages)                              // After pip install --target.
		add(prefix, "lib")
	}

	add(env.Get("CUDA_HOME"), "lib64")
	add(env.Get("CUDA_PATH"), "lib64")
	machine := map[string]string{"amd64": "x86_64", "arm64": "aarch64"}[runtime.GOARCH]
	for _, pattern := range []string{"usr/local/cuda*/lib64", "opt/cuda/lib64", "usr/lib/" + machine + "-linux-gnu", "usr/lib64", "usr/lib"} {
		add("/", pattern)
	}
	found = append(found, linkerFolders("libnvrtc.so.", "libcublas.so.", "libnccl.so.")...)
	// A relative folder would load code from wherever the program happens to run.
	return slices.DeleteFunc(found, func(folder string) bool { return !filepath.IsAbs(folder) })
}

// linkerFolders lists where dlopen would find the libraries whose names begin so. Asking dlopen
// would load them, so it reads the linker's cache, which holds each path as a C string.
func linkerFolders(names ...string) (found []string) {
	cache, _ := os.ReadFile("/etc/ld.so.cache")
	for path := range strings.SplitSeq(string(cache), "\x00") {
		folder, file := filepath.Split(path)
		if filepath.IsAbs(folder) && slices.ContainsFunc(names, func(name string) bool { return strings.HasPrefix(file, name) }) {
			found = append(found, folder)
		}
	}
	return found
}
