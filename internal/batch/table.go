package batch

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"os"
)

// A table maps hashes to numbers. It lives in a nameless temporary file, so a run
// takes the same memory however many lines it has. A hash that is absent has 0.
type table struct {
	file        *os.File
	slots, used uint64 // It grows before it is half full, so a search ends.
}

// slot is a hash and its number. The number is stored plus one, so that zeros are an empty slot.
type slot [16]byte

func (s *slot) hash() uint64 { return binary.LittleEndian.Uint64(s[:]) }
func (s *slot) number() int  { return max(int(binary.LittleEndian.Uint64(s[8:]))-1, 0) }

// newTable makes a table with room for that many hashes.
func newTable(room int) (*table, error) {
	file, err := os.CreateTemp("", "hotseat-batch")
	if err != nil {
		return nil, tableError(err)
	}
	t := &table{file: file, slots: 2*uint64(room) + 1}
	if err = os.Remove(file.Name()); err == nil {
		err = file.Truncate(t.offset(t.slots))
	}
	if err != nil {
		t.close()
		return nil, tableError(err)
	}
	return t, nil
}

func tableError(err error) error {
	return fmt.Errorf("keeping track of the lines: %w; TMPDIR can name another place", err)
}

func (t *table) offset(i uint64) int64 { return int64(i) * int64(len(slot{})) }

func (t *table) close() { t.file.Close() }

// update replaces a hash's number with what change makes of it, and gives the one that it had.
func (t *table) update(hash uint64, change func(int) int) (before int, err error) {
	var s slot
	for i := hash % t.slots; ; i = (i + 1) % t.slots {
		if _, err := t.file.ReadAt(s[:], t.offset(i)); err != nil {
			return 0, tableError(err)
		}
		empty := s == slot{}
		if !empty && s.hash() != hash {
			continue
		}
		before = s.number()
		after := change(before)
		if after == before {
			return before, nil
		}
		binary.LittleEndian.PutUint64(s[:], hash)
		binary.LittleEndian.PutUint64(s[8:], uint64(after+1))
		if _, err := t.file.WriteAt(s[:], t.offset(i)); err != nil {
			return 0, tableError(err)
		}
		if empty {
			t.used++
		}
		if 2*t.used > t.slots {
			err = t.grow()
		}
		return before, err
	}
}

func (t *table) grow() error {
	larger, err := newTable(int(t.slots))
	if err != nil {
		return err
	}
	slots := bufio.NewReader(io.NewSectionReader(t.file, 0, t.offset(t.slots)))
	for i := uint64(0); i < t.slots && err == nil; i++ {
		var s slot
		if _, err = io.ReadFull(slots, s[:]); err == nil && s.number() > 0 {
			_, err = larger.update(s.hash(), func(int) int { return s.number() })
		}
	}
	if err == nil {
		*t, *larger = *larger, *t
	}
	larger.close()
	return err
}
