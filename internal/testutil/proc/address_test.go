package proc

import (
	"fmt"
	"net"
	"net/netip"
	"testing"
)

func TestFreeAddressesAreUniqueAndInReservedBlocks(t *testing.T) {
	isReturned := map[string]bool{}
	for range 3 * blockSize {
		address, err := FindFreeAddress()
		if err != nil || isReturned[address] {
			t.Fatalf("FindFreeAddress returned %s and error %v; expected a new address", address, err)
		}
		isReturned[address] = true
		port := netip.MustParseAddrPort(address).Port()
		if listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port-port%blockSize)); err == nil {
			_ = listener.Close()
			t.Fatalf("the block of %s is not reserved", address)
		}
	}
}
