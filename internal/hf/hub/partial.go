package hub

import (
	"encoding/binary"
	"errors"
	"io/fs"
	"os"
	"strings"
	"sync"
)

// The endings of a blob's unfinished files. huggingface_hub knows them all as leftovers by the last word.
const (
	// prefixEnding is a file that holds the start of the blob, as other programs write it. They
	// would take any holes in it for content, so a file that is written in pieces has another name.
	prefixEnding = ".incomplete"
	piecesEnding = ".pieces.incomplete"
	// countsEnding is a file of little-endian 64-bit numbers: how much of the start of each piece has arrived.
	countsEnding = ".counts.incomplete"
)

// pieceSize divides a blob so that it keeps every connection busy. Pieces are no larger than they
// need be, since the hash has to wait for the earliest, and no smaller, since each costs a request.
func pieceSize(size int64) int64 {
	const least, most, mostPieces = 1 << 20, 64 << 20, 1 << 16
	return max(least, min((size+connections-1)/connections, most), size/mostPieces)
}

// A partial is an unfinished blob on disk. Its pieces fill at once, each from its start and by one goroutine.
//
// A count is written after the bytes that it counts, so a program that is killed loses nothing.
// If the machine itself stops, a count may reach the disk first: the blob's hash catches that.
type partial struct {
	data, counts *os.File
	size, piece  int64

	mu      sync.Mutex // Guards the two below.
	arrived []int64    // by piece
	total   int64
}

// openPartial opens the files that start with stem, and takes over what earlier runs left there.
func openPartial(stem string, size int64) (_ *partial, err error) {
	p := &partial{size: size, piece: pieceSize(size)}
	p.arrived = make([]int64, (size+p.piece-1)/p.piece)
	counts := readCounts(stem + countsEnding)
	if info, err := os.Stat(stem + prefixEnding); err == nil {
		if info.Size() < sum(counts) || info.Size() > size {
			_ = os.Remove(stem + prefixEnding) // If it stays, it only takes space.
		} else if os.Rename(stem+prefixEnding, stem+piecesEnding) == nil {
			counts = make([]int64, len(p.arrived))
			for i := range counts {
				counts[i] = p.piece // The file's length bounds them below.
			}
		}
	}
	defer func() {
		if err != nil {
			p.close()
		}
	}()
	if p.data, err = os.OpenFile(stem+piecesEnding, os.O_RDWR|os.O_CREATE, 0o666); err != nil {
		return nil, err
	}
	if p.counts, err = os.OpenFile(stem+countsEnding, os.O_RDWR|os.O_CREATE, 0o666); err != nil {
		return nil, err
	}
	info, err := p.data.Stat()
	if err != nil {
		return nil, err
	}
	if info.Size() > size {
		return p, p.clear()
	}
	var table []byte
	for i := range min(len(counts), len(p.arrived)) {
		p.arrived[i] = max(min(counts[i], p.piece, info.Size()-int64(i)*p.piece), 0)
		table = binary.LittleEndian.AppendUint64(table, uint64(p.arrived[i]))
	}
	p.total = sum(p.arrived)
	_, err = p.counts.WriteAt(table, 0)
	return p, err
}

func readCounts(path string) (counts []int64) {
	table, _ := os.ReadFile(path) // Without it, nothing counts as arrived.
	for ; len(table) >= 8; table = table[8:] {
		counts = append(counts, int64(binary.LittleEndian.Uint64(table)))
	}
	return counts
}

func sum(counts []int64) (total int64) {
	for _, count := range counts {
		total += count
	}
	return total
}

// missing gives the bytes that a piece still lacks. They are none if from equals to.
func (p *partial) missing(piece int) (from, to int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	start := int64(piece) * p.piece
	return start + p.arrived[piece], min(start+p.piece, p.size)
}

// extend adds the next bytes of a piece, and gives how much of the blob has arrived.
func (p *partial) extend(piece int, data []byte) (total int64, err error) {
	from, _ := p.missing(piece)
	if _, err := p.data.WriteAt(data, from); err != nil {
		return 0, err
	}
	p.mu.Lock()
	p.arrived[piece] += int64(len(data))
	p.total += int64(len(data))
	count, total := p.arrived[piece], p.total
	p.mu.Unlock()
	_, err = p.counts.WriteAt(binary.LittleEndian.AppendUint64(nil, uint64(count)), 8*int64(piece))
	return total, err
}

// clear forgets all that has arrived. Nothing else may be running.
func (p *partial) clear() error {
	clear(p.arrived)
	p.total = 0
	return errors.Join(p.counts.Truncate(0), p.data.Truncate(0))
}

// finish gives the blob its name. A blob is trusted by that name, so its bytes must reach the disk first.
func (p *partial) finish(path string) error {
	if err := p.data.Sync(); err != nil {
		return err
	}
	if err := os.Rename(p.data.Name(), path); err != nil {
		return err
	}
	_ = os.Remove(p.counts.Name()) // If it stays, it only takes space.
	return nil
}

func (p *partial) close() {
	p.data.Close()
	p.counts.Close()
}

// arrived is how much of a blob anyone has downloaded. Each program's unfinished files start with the blob's name.
func (s *Snapshot) arrived(b blob) (size int64) {
	names, _ := fs.Glob(os.DirFS(s.path("blobs")), b.id()+"*")
	for _, name := range names {
		path := s.path("blobs", name)
		if strings.HasSuffix(name, countsEnding) {
			size = max(size, sum(readCounts(path)))
		} else if info, err := os.Stat(path); err == nil && !strings.HasSuffix(name, piecesEnding) {
			size = max(size, info.Size())
		}
	}
	return size
}
