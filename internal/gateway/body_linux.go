package gateway

import "golang.org/x/sys/unix"

// avoidHugePages keeps a body's first byte from costing 2 MiB. It fails only where there are no huge pages.
func avoidHugePages(mapping []byte) { _ = unix.Madvise(mapping, unix.MADV_NOHUGEPAGE) }
