//go:build linux && !race

package socket

import (
	"syscall"
	"unsafe"
)

// maxRawBytes limits the duration of a raw system call, which the scheduler can't preempt.
const maxRawBytes = 256 << 10

func readNonblocking(fd int, buffer []byte) (int, error) {
	return callRaw(syscall.SYS_READ, fd, buffer)
}

func writeNonblocking(fd int, data []byte) (int, error) {
	return callRaw(syscall.SYS_WRITE, fd, data)
}

// callRaw does not notify the scheduler, since the call can't block. In an idle process,
// syscall.Syscall wakes the runtime's monitor thread, which costs more than the call itself.
func callRaw(number uintptr, fd int, buffer []byte) (int, error) {
	count, _, errno := syscall.RawSyscall(number, uintptr(fd), uintptr(unsafe.Pointer(unsafe.SliceData(buffer))), uintptr(min(len(buffer), maxRawBytes)))
	if errno != 0 {
		return 0, errno
	}
	return int(count), nil
}
