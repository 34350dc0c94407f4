package dfa

import (
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/dlclark/regexp2/v2"
)

func TestOpeningLookaheadsMatchAsInABacktrackingEngine(t *testing.T) {
	const alphabet = "aa1.@)"
	random := rand.New(rand.NewPCG(1, 2))
	for _, pattern := range []string{
		`^(?!\.)(?!.*\.\.)([a1.]*)[a1]@(a|1)+$`, `^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$`, `^(?=.*\d)(?=(a|[|)]))(a|\))`, `^(?!a|\))`, `^(?=a$)`,
	} {
		d, err := Pattern(NewBudget(t.Context()), pattern)
		if err != nil {
			t.Fatalf("%s: %v", pattern, err)
		}
		reference, matches := regexp2.MustCompile(pattern, regexp2.ECMAScript), 0
		for range 3000 {
			text := make([]byte, random.IntN(7))
			for i := range text {
				text[i] = alphabet[random.IntN(len(alphabet))]
			}
			want, _ := reference.MatchString(string(text))
			if d.Matches(string(text)) != want {
				t.Fatalf("%s matches %q: %v", pattern, text, !want)
			}
			if want {
				matches++
			}
		}
		if matches == 0 {
			t.Errorf("%s matched no text", pattern)
		}
	}
}

func TestOtherLookaheadsAreRefused(t *testing.T) {
	for _, pattern := range []string{`(?=a)`, `^a(?=b)`, `^(?!a)b|c`, `^(?!a)?b`, `^(?:a)(?=b)`, `^(?=a(?!b))`, `^(?=a`, `^(?=a)b(?=c)`} {
		if _, err := Pattern(NewBudget(t.Context()), pattern); err == nil || !strings.Contains(err.Error(), "lookahead") {
			t.Errorf("%s gives %v", pattern, err)
		}
	}
}
