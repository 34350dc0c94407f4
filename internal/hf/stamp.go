package hf

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io/fs"
	"os"
)

// Stamp is a file as it was when a model was opened.
type Stamp struct {
	Path     string
	Size     int64 // -1 if there was no such file.
	Modified int64 // Unix nanoseconds.
}

func stampOf(path string) Stamp {
	info, _ := os.Stat(path) // Whoever reads the file reports why it isn't there.
	return newStamp(path, info)
}

func newStamp(path string, info fs.FileInfo) Stamp {
	if info == nil {
		return Stamp{Path: path, Size: -1}
	}
	return Stamp{Path: path, Size: info.Size(), Modified: info.ModTime().UnixNano()}
}

func fingerprint(stamps []Stamp, overrides string) string {
	sum := sha256.Sum256(fmt.Append(nil, stamps, overrides))
	return hex.EncodeToString(sum[:16])
}

// Watch makes Verify check one more file, which affects the output but lies outside the model's folder.
func (m *Manifest) Watch(path string) { m.Stamps = append(m.Stamps, stampOf(path)) }

// Verify checks, by their sizes and times, that the files are still the ones first opened.
func (m *Manifest) Verify() error {
	for _, then := range m.Stamps {
		now := stampOf(then.Path)
		what := "changed"
		switch {
		case now == then:
			continue
		case now.Size < 0:
			what = "disappeared"
		case then.Size < 0:
			what = "appeared"
		}
		return fmt.Errorf("%s has %s since the model was opened", then.Path, what)
	}
	return nil
}
