package nvidia

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestChooseNVRTC(t *testing.T) {
	releases := map[string]Library{
		"12.1":    {Version: 12010, Archs: []int{75, 80, 86, 87, 89, 90}},
		"12.6":    {Version: 12060, Archs: []int{75, 80, 86, 87, 89, 90}},
		"12.8":    {Version: 12080, Archs: []int{75, 80, 86, 87, 89, 90, 100, 101, 120}},
		"future":  {Version: 14000, Archs: []int{90, 100, 120}},
		"ancient": {Version: 12000, Archs: []int{70, 75}},
	}
	describe := func(path string) (Library, error) {
		found, known := releases[path]
		if found.Path = path; !known {
			return Library{}, errors.New("file too short")
		}
		return found, nil
	}
	for _, c := range []struct {
		name, copies string
		cuda         int
		archs        []int
		want         string
		target       Target // For the last card.
		note         string
	}{
		{"the first will do", "12.1 12.8", 12080, []int{90}, "12.1", Target{90, false}, ""},
		{"a later one knows the card", "12.1 12.8", 12080, []int{120}, "12.8", Target{120, false}, ""},
		{"it must know every card", "12.1 12.8", 12080, []int{120, 86}, "12.8", Target{86, false}, ""},
		{"a cubin may be newer than the driver", "12.8", 12020, []int{89}, "12.8", Target{89, false}, ""},
		{"a damaged copy", "damaged 12.1", 12080, []int{80}, "12.1", Target{80, false}, ""},
		{"PTX", "12.1", 12080, []int{100}, "12.1", Target{90, true}, "PTX for 9.0"},
		{"the newest PTX", "12.1 12.8 12.6", 13000, []int{121}, "12.8", Target{120, true}, "PTX for 12.0"},
		{"not the PTX of 10.1", "12.8", 13000, []int{103}, "12.8", Target{100, true}, "PTX for 10.0"},
		{"PTX that the driver can read", "12.6 12.1", 12040, []int{100}, "12.1", Target{90, true}, "PTX for 9.0"},
		{"PTX that it can't", "12.6", 12040, []int{100}, "", Target{}, "too new for the driver's CUDA 12.4"},
		{"a card that was dropped", "future", 14000, []int{80}, "", Target{}, "doesn't know compute capability 8.0"},
		{"every refusal is told", "damaged ancient", 13000, []int{80}, "", Target{}, "damaged: file too short; ancient: version 12.0"},
	} {
		got := chooseNVRTC(strings.Fields(c.copies), c.cuda, c.archs, describe)
		target := got.Target(c.archs[len(c.archs)-1])
		if got.Path != c.want || target != c.target || (got.Note == "") != (c.note == "") || !strings.Contains(got.Note, c.note) {
			t.Errorf("%s: got %q for %v, noting %q; want %q for %v, noting %q", c.name, got.Path, target, got.Note, c.want, c.target, c.note)
		}
	}
}

func TestChooseCuBLAS(t *testing.T) {
	root := t.TempDir()
	for file, text := range map[string]string{
		"toolkit/lib/libcublas.so.12.1.3.1": "",
		"pip/lib/libcublas.so.12":           "",
		"pip/include/cublas_api.h":          "#define CUBLAS_VER_MAJOR 12\n#define CUBLAS_VER_MINOR 8\n#define CUBLAS_VER_PATCH 4\n",
		"bare/lib/libcublas.so.12":          "",
	} {
		path := filepath.Join(root, file)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o644)); err != nil {
			t.Fatal(err)
		}
	}
	pathOf := func(folder string) string { return filepath.Join(root, folder, "lib/libcublas.so.12") }
	if err := os.Symlink("libcublas.so.12.1.3.1", pathOf("toolkit")); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		copies     string
		archs      []int
		want, note string
	}{
		{"toolkit pip", []int{90}, "toolkit", ""},
		{"toolkit bare pip", []int{86, 120}, "pip", ""},
		{"toolkit bare", []int{100}, "bare", ""},
		{"toolkit", []int{100}, "toolkit", "version 12.1 has no kernels for compute capability 10.0"},
		{"toolkit pip", []int{121}, "pip", "install 12.9 or newer"},
	} {
		var paths []string
		for folder := range strings.FieldsSeq(c.copies) {
			paths = append(paths, pathOf(folder))
		}
		if got := chooseCuBLAS(paths, c.archs); got.Path != pathOf(c.want) || (got.Note == "") != (c.note == "") || !strings.Contains(got.Note, c.note) {
			t.Errorf("of %s for %v, got %s, noting %q; want %s, noting %q", c.copies, c.archs, got.Path, got.Note, c.want, c.note)
		}
	}
}
