package lease

import (
	"bytes"
	"context"
	"encoding/json"

	"github.com/hotseat/hotseat/internal/plan"
)

// Shrink lowers a lease to what a plan for the same devices books. It can't fail: while
// the folder can't be locked, others see the larger booking, and the lease keeps trying.
func (l *Lease) Shrink(ctx context.Context, p plan.Plan) {
	_ = l.folder.Check() // If the folder can't be made again, it can't be locked.
	dir, err := l.folder.lock(ctx)
	if err == nil {
		defer unlock(dir)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	record := l.record
	record.describe(p)
	if l.setRecord(record); err != nil {
		l.outdated = true
	} else if !l.released {
		l.rewrite()
	}
}

// setRecord changes what the file should say. Spaces pad that to its former length, so one write replaces all of it. It needs mu held.
func (l *Lease) setRecord(record Record) {
	line, _ := json.Marshal(record) // A record that newLease could encode has changed only in its text and sizes.
	padding := bytes.Repeat([]byte{' '}, max(len(l.contents)-len(line)-1, 0))
	l.record, l.contents = record, append(append(line, padding...), '\n')
}

// rewrite overwrites the file in place. To append would be simpler, but every version reads only maxRecordBytes,
// and a cache is resized without end. It needs mu held, and the folder locked, so that no reader sees half of it.
func (l *Lease) rewrite() { l.writeAt(l.contents, 0) }

// writeAt writes to the lease's files. One that is left short is written again. It needs mu held.
func (l *Lease) writeAt(data []byte, offset int) {
	_, _ = l.file.WriteAt(data, int64(offset))
	if l.file != l.inherited {
		_, _ = l.inherited.WriteAt(data, int64(offset)) // Others may still find this one, through the replica.
	}
}
