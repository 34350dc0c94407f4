package batch

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"iter"
	"net/http"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/hotseat/hotseat/internal/anthropic"
	"github.com/hotseat/hotseat/internal/openai"
	"github.com/hotseat/hotseat/internal/openai/responses"
)

// line is a line of the input that isn't blank.
type line struct {
	number int
	size   int64  // In the input, with the blank lines before it.
	text   []byte // Without the space around it. Cut at openai.MaxBodyBytes.
	hash   uint64 // Of text. It is how a later run knows the line again.
}

func digest(text []byte) uint64 {
	sum := sha256.Sum256(text)
	return binary.BigEndian.Uint64(sum[:])
}

// decoded reads UTF-8, or UTF-16 with a byte-order mark.
func decoded(in io.Reader) io.Reader {
	return transform.NewReader(in, unicode.BOMOverride(transform.Nop))
}

const onePerLine = "a batch file has one request per line"

// CheckLayout refuses a file that is JSON, but not JSON Lines: each of its lines would be a failure of its own.
func CheckLayout(in io.Reader) error { return checkLayout(decoded(in)) }

// checkLayout reads no further than the first request. Any fault in that is left for its line's result.
func checkLayout(text io.Reader) error {
	const longest = 1 << 20
	var read bytes.Buffer
	decoder := json.NewDecoder(io.TeeReader(io.LimitReader(text, longest), &read))
	switch opening, _ := decoder.Token(); opening {
	case json.Delim('['):
		if next, _ := decoder.Token(); next == json.Delim('{') || next == json.Delim(']') {
			return errors.New("the input is a JSON array, but " + onePerLine + ": convert it with `jq -c '.[]'`")
		}
	case json.Delim('{'):
		start := decoder.InputOffset()
		var err error
		for err == nil && decoder.More() {
			if _, err = decoder.Token(); err == nil {
				err = decoder.Decode(new(json.RawMessage))
			}
		}
		if err == nil {
			_, err = decoder.Token()
		}
		if (err == nil || read.Len() == longest) && bytes.Contains(read.Bytes()[start:decoder.InputOffset()], []byte("\n")) {
			return errors.New("the input's first request is spread over several lines, but " + onePerLine + ": convert it with `jq -c .`")
		}
	}
	return nil
}

// lines yields the lines of an input. An error ends it.
func lines(in io.Reader) iter.Seq2[line, error] {
	return func(yield func(line, error) bool) {
		var start bytes.Buffer
		in := decoded(in)
		if err := checkLayout(io.TeeReader(in, &start)); err != nil {
			yield(line{}, err)
			return
		}
		reader := bufio.NewReaderSize(io.MultiReader(&start, in), 64<<10)
		var l line
		for {
			text, size, err := readLine(reader)
			if err != nil && !errors.Is(err, io.EOF) {
				yield(line{}, err)
				return
			}
			l.number, l.size, l.text = l.number+1, l.size+size, bytes.TrimSpace(text)
			if len(l.text) > 0 {
				l.hash = digest(l.text)
				if !yield(l, nil) {
					return
				}
				l.size = 0
			}
			if err != nil {
				return
			}
		}
	}
}

// readLine reads through the next newline, and keeps no more than a request can hold.
func readLine(reader *bufio.Reader) (text []byte, size int64, err error) {
	for {
		part, err := reader.ReadSlice('\n')
		text = append(text, part[:min(len(part), openai.MaxBodyBytes-len(text))]...)
		size += int64(len(part))
		if !errors.Is(err, bufio.ErrBufferFull) {
			return text, size, err
		}
	}
}

// routes are the values of a request's url.
var routes = append(
	[]string{"/v1/chat/completions", "/v1/completions", responses.Route, anthropic.Route, anthropic.CountRoute, "/tokenize", "/detokenize"},
	openai.PoolingRoutes...)

type request struct {
	CustomID json.RawMessage `json:"custom_id"`
	Method   string          `json:"method"`
	URL      string          `json:"url"`
	Body     json.RawMessage `json:"body"`

	model string
}

// parse checks a line's envelope. Even with an error, it gives as much as it could read.
func parse(l line) (*request, error) {
	if len(l.text) == openai.MaxBodyBytes {
		return salvage(l.text), openai.TooLarge()
	}
	r := new(request)
	if err := openai.Unmarshal(l.text, r); err != nil {
		if !utf8.Valid(l.text) {
			err = openai.Invalid("", "%v: save the file as UTF-8", err)
		} else if text := bytes.TrimPrefix(l.text, []byte("\ufeff")); !json.Valid(text) || text[0] != '{' {
			err = openai.Invalid("", "%v; %s", err, onePerLine)
		}
		return salvage(l.text), err
	}
	switch {
	case r.CustomID == nil || string(r.CustomID) == "null":
		return r, openai.Invalid("custom_id", "custom_id is missing: results come in any order, and it tells them apart")
	case r.Method != "" && !strings.EqualFold(r.Method, http.MethodPost):
		return r, openai.Invalid("method", "method must be POST, not %.20q", r.Method)
	case !slices.Contains(routes, r.URL):
		return r, openai.Invalid("url", "url must be one of %s, not %.50q", strings.Join(routes, ", "), r.URL)
	case !bytes.HasPrefix(r.Body, []byte("{")):
		return r, openai.Invalid("body", "body must be an object, with the request for %s", r.URL)
	}
	return r, r.readBody()
}

// salvage gives a broken line's custom_id, if that comes before the fault.
func salvage(text []byte) *request {
	decoder := json.NewDecoder(bytes.NewReader(text))
	for key, err := decoder.Token(); err == nil; key, err = decoder.Token() {
		var value json.RawMessage
		if _, isKey := key.(string); isKey && decoder.Decode(&value) == nil && key == "custom_id" && utf8.Valid(value) {
			return &request{CustomID: value}
		}
	}
	return new(request)
}

// readBody finds the model, and turns a streamed request into a plain one.
func (r *request) readBody() error {
	var body struct {
		Model  string `json:"model"`
		Stream bool   `json:"stream"`
	}
	if err := openai.Unmarshal(r.Body, &body); err != nil {
		return err
	}
	r.model = body.Model
	if body.Stream { // Of two fields with one name, the later counts.
		r.Body = append(r.Body[:len(r.Body)-1], `,"stream":false,"stream_options":null}`...)
	}
	return nil
}
