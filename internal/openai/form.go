package openai

import (
	"bytes"
	"mime"
	"strings"
)

const (
	// maxFormParts and maxPartHeader bound the search of a form. A transcription's has about ten parts, with two short lines before each.
	maxFormParts  = 1000
	maxPartHeader = 4 << 10
)

// FormField finds a field's value in a multipart form, as body[start:end], and reports whether there is one.
// Unlike mime/multipart it gives the place, so that a caller can replace one value and leave an upload as it is.
func FormField(contentType string, body []byte, name string) (start, end int, found bool) {
	kind, params, _ := mime.ParseMediaType(contentType)
	if kind != "multipart/form-data" || params["boundary"] == "" {
		return 0, 0, false
	}
	delimiter := []byte("\r\n--" + params["boundary"])
	_, rest, _ := bytes.Cut(body, delimiter[2:]) // The first needs no line before it.
	for range maxFormParts {
		part, after, closed := bytes.Cut(rest, delimiter)
		if !closed {
			break
		}
		header, _, ok := bytes.Cut(part[:min(len(part), maxPartHeader)], []byte("\r\n\r\n"))
		if at := len(body) - len(rest); ok && namesField(string(header), name) {
			return at + len(header) + len("\r\n\r\n"), at + len(part), true
		}
		rest = after
	}
	return 0, 0, false
}

// namesField reports whether a part's header is that of a plain field, and not a file, with this name.
func namesField(header, name string) bool {
	for line := range strings.Lines(header) {
		if key, value, _ := strings.Cut(line, ":"); strings.EqualFold(key, "Content-Disposition") {
			_, params, _ := mime.ParseMediaType(value)
			return params["name"] == name && params["filename"] == ""
		}
	}
	return false
}
