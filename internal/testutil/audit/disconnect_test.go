package audit

import (
	"io"
	"net"
	"testing"
	"time"
)

func TestCallThatIsAbandonedBeforeItsStartOccupiesNoSlot(t *testing.T) {
	service, err := NewService()
	if err != nil {
		t.Fatal(err)
	}
	defer service.Close()
	connection, err := net.Dial("tcp", service.Address())
	if err != nil {
		t.Fatal(err)
	}
	service.mu.Lock() // The call starts only after the client has closed its connection.
	_, err = io.WriteString(connection, "POST /worker HTTP/1.1\r\nHost: service\r\nContent-Length: 0\r\n\r\n")
	_ = connection.Close()
	service.mu.Unlock()
	if err != nil {
		t.Fatal(err)
	}
	for service.CountCalls(func(call Call) bool { return !call.End.IsZero() }) == 0 {
		time.Sleep(time.Millisecond)
	}
	history := History{Calls: service.Calls()}
	if peak := history.PeakConcurrency()["worker"]; peak != 0 || !history.Calls[0].Abandoned {
		t.Errorf("the peak is %d, and Abandoned is %t; expected 0 and true", peak, history.Calls[0].Abandoned)
	}
}
