//go:build !linux

package guest

import (
	"errors"
	"os"
)

func startKeeper(_, _ []string, _ *os.File, _ *output) (ended func() string, err error) {
	return nil, errors.New("guest engines need Linux, which alone lets a process adopt its descendants")
}

// RunKeeper is the whole life of a keeper. None is started here.
func RunKeeper() { os.Exit(1) }
