package proc

import (
	"fmt"
	"math/rand/v2"
	"net"
	"sync"
	"syscall"
)

// These ports are below the kernel's ephemeral range, so a listener on port 0 never gets one.
const firstPort, blockSize, blockCount = 10_000, 100, 200

// portAllocator takes ports from blocks. A process reserves a block against other processes by
// listening on the block's first port until it exits.
var portAllocator struct {
	sync.Mutex
	reservations []net.Listener // The references keep the listeners from being finalized.
	lastPort     int
}

// FindFreeAddress returns a loopback address that nothing listens on, and that it has not returned
// to any running process. The kernel reuses ephemeral ports, which lets a worker that is
// reconnecting to a stopped stage reach another test's stage.
func FindFreeAddress() (string, error) {
	a := &portAllocator
	a.Lock()
	defer a.Unlock()
	// A child that is forked while the port is probed would hold the socket until its exec.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()

	var err error
	for range blockCount {
		port := a.lastPort + 1
		needsBlock := a.lastPort == 0 || port%blockSize == 0
		if needsBlock {
			port = firstPort + blockSize*rand.IntN(blockCount)
		}
		var listener net.Listener
		listener, err = net.Listen("tcp", fmt.Sprint("127.0.0.1:", port))
		switch {
		case !needsBlock && err == nil:
			a.lastPort = port
			return listener.Addr().String(), listener.Close()
		case !needsBlock:
			a.lastPort = port
		case err == nil:
			a.lastPort, a.reservations = port, append(a.reservations, listener)
		}
	}
	return "", err
}
