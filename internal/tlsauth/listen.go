package tlsauth

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"syscall"

	"github.com/weirbridge/weir/internal/cli/usage"
)

// IsLoopback reports whether host:port can only be reached from this machine.
// It performs no DNS lookup, so localhost is the only host name that it accepts.
func IsLoopback(address string) bool {
	host, _, err := net.SplitHostPort(address)
	if err != nil {
		return false
	}
	ip, err := netip.ParseAddr(host)
	return err == nil && ip.IsLoopback() || strings.EqualFold(host, "localhost")
}

// Listen listens on a TCP address that came from flag, such as "--admin". A
// malformed address is a usage error.
func Listen(flag, address string) (net.Listener, error) {
	flag = "--" + strings.TrimLeft(flag, "-")
	_, port, _ := net.SplitHostPort(address)
	if _, err := strconv.ParseUint(port, 10, 16); err != nil {
		return nil, usage.Errorf("%s %q is not an address; write HOST:PORT, such as 127.0.0.1:7000", flag, address)
	}
	listener, err := net.Listen("tcp", address)
	if err == nil {
		return listener, nil
	}
	remedy := "give " + flag + " an address of this machine"
	switch {
	case errors.Is(err, syscall.EADDRINUSE):
		remedy = "stop the process that uses the port, or choose another port with " + flag
	case errors.Is(err, syscall.EACCES):
		remedy = "choose a port above 1023 with " + flag
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		err = errno
	}
	return nil, fmt.Errorf("cannot listen on %s: %w; %s", address, err, remedy)
}
