package nvidia

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Target is what a card's kernels are compiled for.
type Target struct {
	Arch int
	PTX  bool // Arch is older than the card, and the driver finishes the compiling.
}

// Target gives the best that this copy of NVRTC can do for a card. Its Arch is 0 if that is nothing.
func (l Library) Target(arch int) (best Target) {
	if slices.Contains(l.Archs, arch) {
		return Target{Arch: arch}
	}
	for _, known := range l.Archs {
		// Only the first of a generation will do, since the others' numbers aren't in order: 10.1 became 11.0.
		if known%10 == 0 && known >= oldestArch && known < arch {
			best = Target{Arch: max(best.Arch, known), PTX: true}
		}
	}
	return best
}

// chooseNVRTC takes the first copy that knows every card. Failing that, it takes the
// newest whose PTX the driver can read. It asks about as few copies as it can.
func chooseNVRTC(paths []string, cuda int, archs []int, describe func(path string) (Library, error)) (best Library) {
	var refusals []string
	for _, path := range paths {
		found, err := describe(path)
		if err == nil {
			found.Note, err = found.detour(cuda, archs)
		}
		switch {
		case err != nil:
			refusals = append(refusals, fmt.Sprintf("%s: %v", path, err))
		case found.Note == "":
			return found
		case found.Version > best.Version:
			best = found
		}
	}
	if best.Path == "" {
		best.Note = strings.Join(refusals, "; ")
	}
	return best
}

// detour says which card this copy of NVRTC reaches only through PTX, if any. It fails if that is closed too.
func (l Library) detour(cuda int, archs []int) (note string, err error) {
	for _, arch := range archs {
		target := l.Target(arch)
		unknown := fmt.Sprintf("version %s doesn't know compute capability %s", versionText(l.Version), archText(arch))
		switch {
		case target.Arch == 0:
			return "", errors.New(unknown)
		case target.PTX && l.Version > cuda:
			return "", fmt.Errorf("%s, and its PTX is too new for the driver's CUDA %s", unknown, versionText(cuda))
		case target.PTX:
			note = fmt.Sprintf("%s, so the kernels go through PTX for %s", unknown, archText(target.Arch))
		}
	}
	return note, nil
}

// firstCuBLAS gives the first version of cuBLAS with kernels for an architecture, or 0 if all have them.
func firstCuBLAS(arch int) int {
	switch {
	case arch <= 90:
		return 0
	case arch == 100 || arch == 101 || arch == 120:
		return 12080
	case arch == 103 || arch == 121:
		return 12090
	}
	return 13000
}

// chooseCuBLAS takes the first copy that is new enough for every card. Failing that,
// it takes one that may be, since its version is unknown, or else the newest.
func chooseCuBLAS(paths []string, archs []int) (best Library) {
	if len(paths) == 0 {
		return best
	}
	hardest := slices.MaxFunc(append([]int{0}, archs...), func(a, b int) int { return firstCuBLAS(a) - firstCuBLAS(b) })
	needed := firstCuBLAS(hardest)
	if needed == 0 {
		return Library{Path: paths[0]}
	}
	rank := func(l Library) int { return cmp.Or(l.Version, needed-1) }
	for _, path := range paths {
		found := Library{Path: path, Version: cuBLASVersion(path)}
		if found.Version >= needed {
			return found
		}
		if best.Path == "" || rank(found) > rank(best) {
			best = found
		}
	}
	if best.Version != 0 {
		best.Note = fmt.Sprintf("version %s has no kernels for compute capability %s, so it may be slow or fail: install %s or newer",
			versionText(best.Version), archText(hardest), versionText(needed))
	}
	return best
}

// cuBLASVersion gives a copy's version, or 0. It doesn't load the copy to ask, since the next one
// loaded would be tied to this one's libcublasLt. A toolkit's file is a link to one with the
// whole version in its name, and a Python package has the version in its header.
func cuBLASVersion(path string) int {
	target, _ := filepath.EvalSymlinks(path)
	match := regexp.MustCompile(`\.so\.(\d+)\.(\d+)`).FindStringSubmatch(filepath.Base(target))
	if match == nil {
		header, _ := os.ReadFile(filepath.Join(filepath.Dir(target), "../include/cublas_api.h"))
		match = regexp.MustCompile(`#define CUBLAS_VER_MAJOR (\d+)\s+#define CUBLAS_VER_MINOR (\d+)`).FindStringSubmatch(string(header))
	}
	if match == nil {
		return 0
	}
	major, _ := strconv.Atoi(match[1])
	minor, _ := strconv.Atoi(match[2])
	return 1000*major + 10*minor
}

func versionText(version int) string { return fmt.Sprintf("%d.%d", version/1000, version%1000/10) }

func archText(arch int) string { return fmt.Sprintf("%d.%d", arch/10, arch%10) }
