package options

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/hotseat/hotseat/internal/bytesize"
)

// readString gives a scalar as it was written. The other readers start from that,
// so a value means the same from a flag as from any decoder, quoted or not.
func readString(value any) (string, error) {
	switch v := value.(type) {
	case float64:
		return strconv.FormatFloat(v, 'f', -1, 64), nil
	case string, bool, int, int64, uint64, fmt.Stringer:
		return fmt.Sprint(v), nil
	}
	return "", errors.New("want a single value, not a list or a mapping")
}

// parse reads a scalar with a function that reports whether it could.
func parse[T any](value any, want string, read func(string) (T, bool)) (T, error) {
	text, err := readString(value)
	v, ok := read(strings.TrimSpace(text))
	if err == nil && !ok {
		err = fmt.Errorf("%q is not %s", text, want)
	}
	return v, err
}

// readToken takes true, as Hugging Face's libraries do, to mean the saved login.
func readToken(value any) (string, error) {
	if _, ok := value.(bool); ok {
		return "", nil
	}
	return readString(value)
}

// readList reads comma-separated text, or a list to join so.
func readList(value any) (string, error) {
	list, ok := value.([]any)
	if !ok {
		return readString(value)
	}
	items := make([]string, len(list))
	for i, item := range list {
		var err error
		if items[i], err = readString(item); err != nil {
			return "", err
		}
	}
	return strings.Join(items, ","), nil
}

func readBool(value any) (bool, error) {
	return parse(value, "true or false", func(text string) (bool, bool) {
		switch strings.ToLower(text) {
		case "true", "yes", "on", "1":
			return true, true
		case "false", "no", "off", "0":
			return false, true
		}
		return false, false
	})
}

func readNegated(value any) (bool, error) {
	on, err := readBool(value)
	return !on, err
}

func readInt(value any) (int64, error) {
	return parse(value, "a whole number", func(text string) (int64, bool) {
		n, err := strconv.ParseInt(text, 10, 64)
		return n, err == nil
	})
}

// readCount reads a whole number above 0, in which 8k is 8000 and 8K is 8192.
func readCount(value any) (int, error) {
	return parse(value, "a whole number above 0", func(text string) (int, bool) {
		n, err := bytesize.Parse(text)
		plain, notPlain := strconv.ParseFloat(text, 64)
		return int(n), err == nil && n > 0 && n <= math.MaxInt32 && (notPlain != nil || plain == float64(n))
	})
}

func orAuto(read func(any) (int, error)) func(any) (int, error) {
	return func(value any) (int, error) {
		if text, _ := readString(value); strings.EqualFold(text, "auto") || text == "-1" {
			return Auto, nil
		}
		n, err := read(value)
		if err != nil {
			err = fmt.Errorf("%w, or auto", err)
		}
		return n, err
	}
}

func readFloat(value any) (float64, error) {
	return parse(value, "a number", func(text string) (float64, bool) {
		x, err := strconv.ParseFloat(text, 64)
		return x, err == nil && !math.IsNaN(x) && !math.IsInf(x, 0)
	})
}

// readShare refuses 0, which in Options would mean unset.
func readShare(value any) (float64, error) {
	return parse(value, "a share above 0 and at most 1, such as 0.9", func(text string) (float64, bool) {
		x, err := strconv.ParseFloat(text, 64)
		return x, err == nil && x > 0 && x <= 1
	})
}

func readSize(value any) (int64, error) {
	return parse(value, "a size above 0, such as 512MiB, 4GiB or 1000000", func(text string) (int64, bool) {
		n, err := bytesize.Parse(text)
		return n, err == nil && n > 0
	})
}

// ReadDuration reads a number of seconds, or text such as 90s or 1h30m.
func ReadDuration(value any) (time.Duration, error) {
	return parse(value, "a duration, such as 30s or 10m", func(text string) (time.Duration, bool) {
		if _, err := strconv.ParseFloat(text, 64); err == nil {
			text += "s"
		}
		d, err := time.ParseDuration(text)
		return d, err == nil && d >= 0
	})
}
