package main

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"unicode"
)

// table lines up columns. Nothing shows until Flush.
type table struct{ *tabwriter.Writer }

func newTable(out io.Writer, headings ...any) table {
	t := table{tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)}
	if len(headings) > 0 {
		t.row(headings...)
	}
	return t
}

// firstLine shortens a reason to fit a cell. The commands' --json has all of it.
func firstLine(text string) string {
	line := text
	if end := strings.IndexFunc(text, unicode.IsControl); end >= 0 {
		line = text[:end]
	}
	if line = fmt.Sprintf("%.100s", line); line != text {
		line += "..."
	}
	return line
}

func (t table) row(cells ...any) {
	texts := make([]string, len(cells))
	for i, cell := range cells {
		texts[i] = cmp.Or(fmt.Sprint(cell), "-")
	}
	fmt.Fprintln(t, strings.Join(texts, "\t"))
}
