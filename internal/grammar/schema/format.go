package schema

import (
	"context"
	"sync"

	"github.com/hotseat/hotseat/internal/grammar/dfa"
)

// A format lies between two languages, since validators differ at its edges. They all accept the strings of inner, and
// none accepts a string outside outer. So inner is for writing the format, and outer is for avoiding it.
type format struct{ inner, outer func() (*dfa.DFA, error) }

func newFormat(inner, outer string) *format { return &format{shared(inner), shared("(?s)" + outer)} }

// formats holds the formats of the standard. One that is nil is refused, and any other name is an annotation.
var formats = map[string]*format{
	"date":      newFormat(date, `[\dW-]+`),
	"time":      newFormat(fullTime, `\d\d?:\d.*`),
	"date-time": newFormat(date+"T"+fullTime, `\d{4}-\d\d-\d\d[Tt ].*`),
	"duration":  newFormat(duration, `[+-]?[Pp].*`),

	"email":        newFormat(email, `.*@.*`),
	"idn-email":    newFormat(email, `.*@.*`),
	"hostname":     newFormat(hostname, `[^:/@ ]*`),
	"idn-hostname": newFormat(hostname, `[^:/@ ]*`),
	"ipv4":         newFormat(ipv4, `\d+(?:\.\d+){3}`),
	"ipv6":         newFormat(ipv6, `[0-9a-fA-F]*:[0-9a-fA-F]*:.*`),
	"uuid":         newFormat(`[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}`, `.{8}-.{4}-.{4}-.{4}-.{12,}`),

	"uri":                   newFormat(uri, scheme+`.*`),
	"iri":                   newFormat(uri, scheme+`.*`),
	"uri-reference":         newFormat(uri+"|"+relativeURI, `.*`),
	"iri-reference":         newFormat(uri+"|"+relativeURI, `.*`),
	"uri-template":          newFormat(uriTemplate, `.*`),
	"json-pointer":          newFormat(jsonPointer, `(?:/.*)?`),
	"relative-json-pointer": newFormat(`(?:0|[1-9]\d{0,8})(?:#|`+jsonPointer+`)`, `\d.*`),

	"regex": nil,
}

// shared compiles a pattern when it is first used, for all schemas.
func shared(pattern string) func() (*dfa.DFA, error) {
	return sync.OnceValues(func() (*dfa.DFA, error) { return dfa.Regexp(dfa.NewBudget(context.Background()), pattern) })
}

// These are the parts of the inner languages. They have no leap second and no year 0, and their host names are short
// enough for the limits on length to need no counting.
const (
	year     = `(?:[1-9]\d{3}|0[1-9]\d\d|00[1-9]\d|000[1-9])`
	byFour   = `(?:0[48]|[2468][048]|[13579][26])`
	monthDay = `(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1\d|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31)`
	date     = `(?:` + year + `-` + monthDay + `|(?:\d\d` + byFour + `|` + byFour + `00)-02-29)`
	clock    = `(?:[01]\d|2[0-3]):[0-5]\d`
	fullTime = clock + `:[0-5]\d(?:\.\d{1,9})?(?:Z|[+-]` + clock + `)`

	count        = `\d{1,9}`
	durationTime = `T(?:` + count + `H(?:` + count + `M(?:` + count + `S)?)?|` + count + `M(?:` + count + `S)?|` + count + `S)`
	durationDate = `(?:` + count + `Y(?:` + count + `M(?:` + count + `D)?)?|` + count + `M(?:` + count + `D)?|` + count + `D)`
	duration     = `P(?:` + durationDate + `(?:` + durationTime + `)?|` + durationTime + `|` + count + `W)`

	octet = `(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)`
	ipv4  = octet + `(?:\.` + octet + `){3}`
	h16   = `[0-9a-fA-F]{1,4}`
	ipv6  = `(?:(?:` + h16 + `:){7}` + h16 + `|(?:` + h16 + `:){1,7}:|:(?::` + h16 + `){1,7}|::|::(?:ffff:)?` + ipv4 +
		`|(?:` + h16 + `:){1,6}:` + h16 + `|(?:` + h16 + `:){1,5}(?::` + h16 + `){2}|(?:` + h16 + `:){1,4}(?::` + h16 + `){3}` +
		`|(?:` + h16 + `:){1,3}(?::` + h16 + `){4}|(?:` + h16 + `:){1,2}(?::` + h16 + `){5}|` + h16 + `:(?::` + h16 + `){6})`

	alnum    = `[0-9A-Za-z]`
	label    = alnum + `(?:[0-9A-Za-z-]{0,38}` + alnum + `)?`
	hostname = label + `(?:\.` + label + `){0,5}`
	email    = `[\w%+-]{1,20}(?:\.[\w%+-]{1,20}){0,2}@` + label + `(?:\.` + label + `){1,3}`

	subDelimiters = `\w.~!$&'()*+,;=`
	percent       = `%[0-9a-fA-F]{2}`
	pathChar      = `(?:[` + subDelimiters + `:@-]|` + percent + `)`
	authority     = `//(?:[` + subDelimiters + `:-]+@)?(?:[\w.~-]+|\[` + ipv6 + `\])(?::\d{1,5})?`
	segments      = `(?:/` + pathChar + `*)*`
	uriTail       = `(?:\?(?:` + pathChar + `|[/?])*)?(?:#(?:` + pathChar + `|[/?])*)?`
	scheme        = `[A-Za-z][0-9A-Za-z+.-]*:`
	uri           = scheme + `(?:` + authority + segments + `|///` + pathChar + `*` + segments + `|/?` + pathChar + `+` + segments + `)` + uriTail
	relativeURI   = `(?:` + authority + segments + `|/|(?:/` + pathChar + `+|(?:[` + subDelimiters + `@-]|` + percent + `)+)` + segments + `)?` + uriTail
	uriTemplate   = `(?:https?://[\w.-]+)?(?:/(?:[\w.~-]+|\{\w+\})+)*/?(?:\?(?:[\w.~=&-]|\{\w+\})*)?`
	jsonPointer   = `(?:/(?:[^~/]|~[01])*)*`
)
