package legacy

import (
	"flag"
	"log"
	"testing"
)

func TestMain(m *testing.M) {
	// These tests mostly wait for sockets and processes, so parallelism can exceed the core count.
	if err := flag.Set("test.parallel", "8"); err != nil {
		log.Fatal(err)
	}
	m.Run()
}
