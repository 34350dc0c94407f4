package devicetest

import "testing"

func (s suite) recur(t *testing.T) { t.Skip("unimplemented") }
