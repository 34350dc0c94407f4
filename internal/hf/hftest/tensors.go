package hftest

import (
	"archive/zip"
	"bufio"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/hotseat/hotseat/internal/dtype"
	"github.com/hotseat/hotseat/internal/hf/arch"
)

// Tensor is a recipe for random values, so that a model of any size is written in little memory.
type Tensor struct {
	Name         string
	Shape        []int64
	DType        dtype.Type
	Seed         uint64
	Mean, Spread float32 // Values are uniform within Spread of Mean.
	ZeroRows     []int
	Place        *arch.Place // Of the first of the model's tensors that it holds. Nil for one that an Edit added.

	// If Data is set, it takes the place of the recipe. Only safetensors can hold it.
	Data []byte
	Type string // In safetensors' spelling.
}

// Places says where the model keeps each tensor of its config.
func (m Model) Places(config *arch.Config) []arch.Place {
	places := config.Places()
	for i, place := range places {
		if way := min(m.Way, len(place.Others)); way > 0 {
			places[i] = place.Others[way-1]
		}
	}
	return places
}

func (m Model) tensors(config *arch.Config) []Tensor {
	var tensors []Tensor
	for i, place := range m.Places(config) {
		if place.Part > 0 {
			continue
		}
		t := Tensor{Shape: place.Shape, Place: &place, DType: m.DType, Seed: uint64(m.Seed)<<20 + uint64(i)}
		switch {
		case place.Bias:
			t.Spread = 0.2
		case place.Role == arch.DecayLog: // So slow a decay that a state remembers tens of tokens.
			t.Mean, t.Spread = -4, 1
		case place.Vector:
			t.Mean, t.Spread = 1, 0.3
		default: // A product has about one and a half times its input's deviation.
			t.Spread = float32(2.6 / math.Sqrt(float64(place.Cols.Len())))
		}
		if place.Role == arch.Head {
			t.ZeroRows = []int{EOS}
		}
		for expert := range place.Copies() {
			t.Name, t.Seed = place.NameOf(expert), t.Seed+uint64(expert)<<40
			tensors = append(tensors, t)
		}
	}
	return tensors
}

func (t Tensor) count() int64 {
	count := int64(1)
	for _, n := range t.Shape {
		count *= n
	}
	return count
}

func (t Tensor) bytes() int64 {
	if t.Data != nil {
		return int64(len(t.Data))
	}
	return t.count() * int64(t.DType.Size())
}

// writeValues draws each row as a window on one pool of values, which is as fast as the disk.
func (t Tensor) writeValues(w io.Writer) error {
	if t.Data != nil {
		_, err := w.Write(t.Data)
		return err
	}
	random := rand.New(rand.NewPCG(t.Seed, 0))
	cols, size := 1, t.DType.Size()
	if len(t.Shape) > 0 {
		cols = int(t.Shape[len(t.Shape)-1])
	}
	rows := int(t.count()) / cols
	step := min(cols, 16) // Pool values per row.
	pool := make([]byte, (cols+rows*step)*size)
	for i := range len(pool) / size {
		t.DType.Put(pool, i, t.Mean+t.Spread*(2*random.Float32()-1))
	}
	for row, slot := range random.Perm(rows) { // No two rows start together, so no two logits are equal.
		values := pool[(slot*step+random.IntN(step))*size:][:cols*size]
		if slices.Contains(t.ZeroRows, row) {
			values = make([]byte, cols*size)
		}
		if _, err := w.Write(values); err != nil {
			return err
		}
	}
	return nil
}

func (m Model) writeShards(t testing.TB, dir string, tensors []Tensor) {
	t.Helper()
	whole, write := "model.safetensors", writeSafetensors
	if m.Bin {
		whole, write = "pytorch_model.bin", writeTorch
	}
	shards, owners := max(m.Shards, 1), map[string]string{}
	for i := range shards {
		name, part := whole, tensors[i*len(tensors)/shards:(i+1)*len(tensors)/shards]
		if shards > 1 {
			name = strings.Replace(whole, ".", fmt.Sprintf("-%05d-of-%05d.", i+1, shards), 1)
		}
		for _, tensor := range part {
			owners[tensor.Name] = name
		}
		file, err := os.Create(filepath.Join(dir, name))
		must(t, err)
		buffered := bufio.NewWriterSize(file, 1<<20)
		must(t, errors.Join(write(buffered, part), buffered.Flush(), file.Close()))
	}
	if shards > 1 {
		WriteJSON(t, filepath.Join(dir, whole+".index.json"), map[string]any{"metadata": struct{}{}, "weight_map": owners})
	}
}

func writeSafetensors(w io.Writer, tensors []Tensor) error {
	names := map[dtype.Type]string{dtype.Float32: "F32", dtype.Float16: "F16", dtype.BFloat16: "BF16"}
	entries := map[string]any{"__metadata__": map[string]string{"format": "pt"}}
	var offset int64
	for _, t := range tensors {
		entries[t.Name] = map[string]any{"dtype": cmp.Or(t.Type, names[t.DType]), "shape": append([]int64{}, t.Shape...), "data_offsets": []int64{offset, offset + t.bytes()}}
		offset += t.bytes()
	}
	header, err := json.Marshal(entries)
	if err != nil {
		return err
	}
	header = append(header, strings.Repeat(" ", -len(header)&7)...)
	_, err = w.Write(append(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header...))
	for _, t := range tensors {
		if err == nil {
			err = t.writeValues(w)
		}
	}
	return err
}

// writeTorch writes what torch.save does for a dict of tensors: a zip of a pickle and a file for each storage.
func writeTorch(w io.Writer, tensors []Tensor) error {
	storages := map[dtype.Type]string{dtype.Float32: "Float", dtype.Float16: "Half", dtype.BFloat16: "BFloat16"}
	text := func(s string) string { return "X" + string(binary.LittleEndian.AppendUint32(nil, uint32(len(s)))) + s }
	number := func(n int64) string { return "\x8a\x08" + string(binary.LittleEndian.AppendUint64(nil, uint64(n))) }
	pickle := []string{"\x80\x02}("}
	for i, t := range tensors {
		shape, strides, stride := "", "", t.count()
		for _, n := range t.Shape {
			stride /= n
			shape, strides = shape+number(n), strides+number(stride)
		}
		pickle = append(pickle, text(t.Name), "ctorch._utils\n_rebuild_tensor_v2\n((",
			text("storage"), "ctorch\n", storages[t.DType], "Storage\n", text(fmt.Sprint(i)), text("cpu"), number(t.count()), "tQ",
			number(0), "(", shape, "t(", strides, "t\x89ccollections\nOrderedDict\n)RtR")
	}

	archive := zip.NewWriter(w)
	var err error
	add := func(name string, write func(io.Writer) error) {
		var entry io.Writer
		if err == nil {
			entry, err = archive.CreateHeader(&zip.FileHeader{Name: "archive/" + name, Method: zip.Store})
		}
		if err == nil {
			err = write(entry)
		}
	}
	for _, file := range [][2]string{{"data.pkl", strings.Join(pickle, "") + "u."}, {"version", "3\n"}} {
		add(file[0], func(w io.Writer) error {
			_, err := io.WriteString(w, file[1])
			return err
		})
	}
	for i, t := range tensors {
		add(fmt.Sprint("data/", i), t.writeValues)
	}
	return errors.Join(err, archive.Close())
}
