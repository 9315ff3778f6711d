// Package proxy provides a loopback TCP proxy that injects network faults.
package proxy

import (
	"net"
	"sync"
	"time"
)

type mode int

const (
	modeForward mode = iota
	modeDisconnect
	modeBlackHole
)

// A Proxy forwards connections to a target. It is safe for concurrent use.
type Proxy struct {
	listener   net.Listener
	goroutines sync.WaitGroup

	mu          sync.Mutex
	modeChanged *sync.Cond
	target      string
	mode        mode
	conns       map[net.Conn]bool // True for a connection to the target.
}

// Start runs a Proxy for target, a HOST:PORT. Close it when done.
func Start(target string) (*Proxy, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	p := &Proxy{listener: listener, target: target, conns: map[net.Conn]bool{}}
	p.modeChanged = sync.NewCond(&p.mu)
	p.goroutines.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			p.goroutines.Go(func() { p.serveConn(conn) })
		}
	})
	return p, nil
}

// Address returns the HOST:PORT to dial instead of the target.
func (p *Proxy) Address() string { return p.listener.Addr().String() }

// Retarget sets the target of subsequent connections.
func (p *Proxy) Retarget(target string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.target = target
}

// Disconnect closes every connection, and each new one, until Restore.
func (p *Proxy) Disconnect() { p.setMode(modeDisconnect) }

// BlackHole forwards no data and no close until Restore. As in a network partition, the data sent
// meanwhile is delivered afterwards.
func (p *Proxy) BlackHole() { p.setMode(modeBlackHole) }

// CloseTargetSide calls BlackHole and closes the connections to the target. Clients do not observe
// the close until Restore.
func (p *Proxy) CloseTargetSide() {
	p.BlackHole()
	p.mu.Lock()
	defer p.mu.Unlock()
	for conn, isTargetSide := range p.conns {
		if isTargetSide {
			_ = conn.Close()
		}
	}
}

// Restore resumes forwarding after Disconnect or BlackHole.
func (p *Proxy) Restore() { p.setMode(modeForward) }

// Close stops the Proxy and closes its connections.
func (p *Proxy) Close() {
	_ = p.listener.Close()
	p.Disconnect()
	p.goroutines.Wait()
}

func (p *Proxy) setMode(m mode) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.mode = m
	if m == modeDisconnect {
		for conn := range p.conns {
			_ = conn.Close()
		}
	}
	p.modeChanged.Broadcast()
}

// waitForNetwork blocks during modeBlackHole, and then reports whether the mode is modeForward.
func (p *Proxy) waitForNetwork() (target string, ok bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.mode == modeBlackHole {
		p.modeChanged.Wait()
	}
	return p.target, p.mode == modeForward
}

// trackConn registers conn so that Disconnect closes it, and returns a function that unregisters
// and closes it.
func (p *Proxy) trackConn(conn net.Conn, isTargetSide bool) func() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.conns[conn] = isTargetSide
	if p.mode == modeDisconnect {
		_ = conn.Close()
	}
	return func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.conns, conn)
		_ = conn.Close()
	}
}

func (p *Proxy) serveConn(client net.Conn) {
	defer p.trackConn(client, false)()
	target, ok := p.waitForNetwork()
	if !ok {
		return
	}
	server, err := net.DialTimeout("tcp", target, 5*time.Second)
	if err != nil {
		return
	}
	defer p.trackConn(server, true)()
	var copying sync.WaitGroup
	copying.Go(func() { p.copyStream(client, server) })
	p.copyStream(server, client)
	copying.Wait()
}

// copyStream copies one direction and then closes to, which also ends the opposite direction.
func (p *Proxy) copyStream(from, to net.Conn) {
	defer to.Close()
	buffer := make([]byte, 32<<10)
	for {
		n, readErr := from.Read(buffer)
		if _, ok := p.waitForNetwork(); !ok {
			return
		}
		if _, err := to.Write(buffer[:n]); err != nil || readErr != nil {
			return
		}
	}
}
