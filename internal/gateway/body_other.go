//go:build !linux

package gateway

func avoidHugePages([]byte) {}
