package checkpoint

import (
	"archive/zip"
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
)

// scripts/torch_files.py writes the same tensors to each of these.
var forms = []string{"model.safetensors", "zip.bin", "legacy.bin", "legacy4.bin", "trainer.pt"}

func fixture(t testing.TB, name string) []byte {
	t.Helper()
	data, err := os.ReadFile(filepath.Join("testdata", name))
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func read(data []byte) ([]Tensor, error) { return Read(bytes.NewReader(data), int64(len(data))) }

func values(data []byte, t Tensor, first int64, dim int) []float32 {
	if dim == len(t.Shape) {
		return []float32{t.DType.Get(data[t.Offset:], int(first))}
	}
	var all []float32
	for i := range t.Shape[dim] {
		all = append(all, values(data, t, first+i*t.Strides[dim], dim+1)...)
	}
	return all
}

func TestEveryFormMatchesTorch(t *testing.T) {
	var expected map[string]struct {
		Shape  []int64
		Values []float32
	}
	if err := json.Unmarshal(fixture(t, "expected.json"), &expected); err != nil {
		t.Fatal(err)
	}
	for _, form := range forms {
		data := fixture(t, form)
		tensors, err := read(data)
		if err != nil || len(tensors) != len(expected) {
			t.Fatalf("%s: %d tensors of %d: %v", form, len(tensors), len(expected), err)
		}
		for _, tensor := range tensors {
			var got []float32
			if tensor.DType != 0 {
				got = values(data, tensor, 0, 0)
			}
			if want := expected[tensor.Name]; !slices.Equal(tensor.Shape, want.Shape) || !slices.Equal(got, want.Values) {
				t.Errorf("%s: %s is %v %v, want %v", form, tensor.Name, tensor.Shape, got, want)
			}
		}
	}
}

func TestEveryTruncationIsRefused(t *testing.T) {
	for _, form := range forms {
		data := fixture(t, form)
		for n := range data {
			if _, err := read(data[:n]); err == nil || n > 32 && !strings.Contains(err.Error(), "cut short") {
				t.Fatalf("%s cut to %d bytes of %d gives %v", form, n, len(data), err)
			}
		}
	}
}

// safetensors gives a file with this header and 16 bytes of data.
func safetensors(header string) []byte {
	return slices.Concat(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), []byte(header), make([]byte, 16))
}

// archive gives a zip with this pickle, a storage "0" of 16 bytes, and more empty members.
func archive(pickle string, method uint16, more int) []byte {
	var file bytes.Buffer
	w := zip.NewWriter(&file)
	add := func(name, content string) {
		member, _ := w.CreateHeader(&zip.FileHeader{Name: "a/" + name, Method: method})
		_, _ = io.WriteString(member, content)
	}
	add("data.pkl", pickle)
	add("data/0", string(make([]byte, 16)))
	for i := range more {
		add(fmt.Sprintf("%01000d", i), "")
	}
	_ = w.Close()
	return file.Bytes()
}

// vector pickles a dict of one float32 vector, from the pickles of its numbers.
func vector(key, count, first, length, stride string) string {
	return "}U\x01wctorch._utils\n_rebuild_tensor_v2\n((U\x07storagectorch\nFloatStorage\nU\x01" + key + "U\x03cpu" + count + "tQ" +
		first + length + "\x85" + stride + "\x85tRs."
}

func TestLiesAreRefusedInLittleMemory(t *testing.T) {
	tensor := func(shape, offsets string) string {
		return fmt.Sprintf(`{"dtype": "F32", "shape": [%s], "data_offsets": [%s]}`, shape, offsets)
	}
	one := func(shape, offsets string) []byte { return safetensors(`{"a": ` + tensor(shape, offsets) + `}`) }
	torch := func(pickle string) []byte { return archive(pickle, zip.Store, 0) }
	const huge = "\x8a\x08\x00\x00\x00\x00\x00\x00\x00\x40"
	if _, err := read(torch(vector("0", "K\x04", "K\x00", "K\x04", "K\x01"))); err != nil {
		t.Fatalf("the honest file that the others vary is refused: %v", err)
	}
	for _, test := range []struct {
		file []byte
		want string
	}{
		{[]byte("\xff\xff\xff\xff\xff\xff\xff\x7f{}"), "more than the limit"},
		{one("5", "0, 16"), "takes 20 bytes, but the header gives it 16"},
		{one("4611686018427387904, 4", "0, 0"), "the header gives it 0"},
		{one("-2, -2", "0, 16"), "impossible shape"},
		{one("4", "16, 0"), "not a range"},
		{one("4", "9223372036854775791, 9223372036854775807"), "cut short"},
		{one(strings.Repeat("1,", 4<<20)+"1", "0, 4"), "more than 8 numbers"},
		{safetensors(`{"a": ` + tensor("2", "0, 8") + `, "b": ` + tensor("2", "4, 12") + `}`), "a and b overlap"},
		{safetensors(`{"a": ` + tensor("2", "0, 8") + `, "a": ` + tensor("2", "8, 16") + `}`), "listed twice"},
		{safetensors(`{"__metadata__": ` + strings.Repeat("[", 8<<20)), "nest deeper"},

		{fixture(t, "object.pt"), `"argparse.Namespace", which is not part of a plain state dict`},
		{torch("cos\ngetcwd\n)R."), `"os.getcwd"`},
		{torch("U\x02osU\x06getcwd\x93)R."), `"os.getcwd"`},
		{torch("(ios\ngetcwd\n."), "opcode 0x69"},
		{torch("X\xff\xff\xff\xff"), "more than the limit"},
		{torch(")" + strings.Repeat("\x85", 4<<20)), "opcodes"},
		{torch(strings.Repeat("(", 4<<20)), "opcodes"},
		{torch("N" + strings.Repeat("\x94", 4<<20)), "opcodes"},
		{torch("}q\x00U\x05modelh\x00s."), "no state dict"}, // A dict that holds itself.
		{torch("h\x05."), "malformed"},
		{torch(vector("1", "K\x04", "K\x00", "K\x04", "K\x01")), `no "data/1"`},
		{torch(vector("0", huge, "K\x00", "K\x04", "K\x01")), "has 16 bytes"},
		{torch(vector("0", "K\x04", "K\x01", "K\x04", "K\x01")), "doesn't fit its storage"},
		{torch(vector("0", "K\x04", "K\x00", "K\x05", huge)), "doesn't fit its storage"},
		{torch(vector("0", "K\x04", "J\xff\xff\xff\xff", "K\x01", "K\x01")), "doesn't fit its storage"},
		{torch(vector("0", "K\x04", "K\x03", "K\x04", "J\xff\xff\xff\xff")), "malformed"},
		{archive("}.", zip.Deflate, 0), "compressed"},
		{archive("}.", zip.Store, 5000), "zip directory is longer"},
		{append(fixture(t, "legacy.bin"), 0), "its pickle describes"},
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := read(test.file)
		runtime.ReadMemStats(&after)
		if err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("got %v, want an error with %q", err, test.want)
		}
		if spent := after.TotalAlloc - before.TotalAlloc; spent > 96<<20 {
			t.Errorf("refusing with %q allocated %d MiB", test.want, spent>>20)
		}
	}
}

// checkWithin fails if a file is accepted with a tensor that reaches outside it.
func checkWithin(t *testing.T, data []byte) {
	tensors, _ := read(data)
	for _, tensor := range tensors {
		size, _ := element(tensor.Type)
		if tensor.Offset <= 0 || len(tensor.Shape) != len(tensor.Strides) || mulAdd(tensor.Extent(), size, tensor.Offset) > int64(len(data)) {
			t.Errorf("accepted %+v in a file of %d bytes", tensor, len(data))
		}
	}
}

func FuzzFile(f *testing.F) {
	for _, form := range forms {
		f.Add(fixture(f, form))
	}
	f.Fuzz(checkWithin)
}

// The next two put a sound container around the input, so that it always reaches the parser.

func FuzzSafetensors(f *testing.F) {
	f.Add(`{"__metadata__": {"format": "pt"}, "a": {"dtype": "F16", "shape": [2, 2], "data_offsets": [0, 8]}, "b": {"dtype": "I8", "shape": [8], "data_offsets": [8, 16]}}`)
	f.Fuzz(func(t *testing.T, header string) { checkWithin(t, safetensors(header)) })
}

func FuzzPickle(f *testing.F) {
	f.Add(vector("0", "K\x04", "K\x01", "K\x02", "K\x02"))
	f.Add("\x80\x04ccollections\nOrderedDict\n\x94)Rq\x01(U\x01a]Na\x88\x89u}b.")
	f.Fuzz(func(t *testing.T, pickle string) { checkWithin(t, archive(pickle, zip.Store, 0)) })
}
