//go:build !linux || race

package socket

import "syscall"

// Only Linux has stable system call numbers, and the race detector needs the annotations in package syscall.
var readNonblocking, writeNonblocking = syscall.Read, syscall.Write
