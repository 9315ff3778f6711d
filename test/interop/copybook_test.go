package interop

import (
	"encoding/hex"
	"io"
	"net"
	"strings"
	"sync"
	"testing"

	"github.com/weirbridge/weir/internal/kafka/deadletter"
)

func TestRecipeSendsEBCDICRecordsOverTCP(t *testing.T) {
	t.Parallel()
	const account = "c7c260f140404040" // account is "GB-1" in code page 037.
	replies := map[string]string{
		"000d" + account + "000001250d": "000f" + account + "000008750c" + "d6d2",
		"000d" + account + "999999999c": "000f" + account + "000000001d" + "d5d6",
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	var goroutines sync.WaitGroup
	t.Cleanup(func() { _ = listener.Close(); goroutines.Wait() })
	serveConnection := func(connection net.Conn) {
		defer connection.Close()
		request := make([]byte, 15)
		for {
			if _, err := io.ReadFull(connection, request); err != nil {
				return
			}
			reply, _ := hex.DecodeString(replies[hex.EncodeToString(request)])
			if len(reply) == 0 {
				t.Errorf("unexpected request %x", request)
				return
			}
			_, _ = connection.Write(reply)
		}
	}
	goroutines.Go(func() {
		for connection, err := listener.Accept(); err == nil; connection, err = listener.Accept() {
			goroutines.Go(func() { serveConnection(connection) })
		}
	})

	r := loadRecipe(t, "An EBCDIC copybook over TCP", "127.0.0.1:3001", listener.Addr().String())
	r.Kafka.ProduceValues(r.Source, `{"ACCOUNT": "GB-1", "AMOUNT": -12.50}`, `{"ACCOUNT": "GB-1", "AMOUNT": 10000000}`, `{"ACCOUNT": "GB-1", "AMOUNT": "9999999.99"}`)
	r.requireResults(`{"ACCOUNT":"GB-1","BALANCE":-0.01,"OUTCOME":"NO"}`, `{"ACCOUNT":"GB-1","BALANCE":87.50,"OUTCOME":"OK"}`)
	records := r.Kafka.ReadAll(r.Source + "-dlt")
	if len(records) != 1 {
		t.Fatalf("there are %d dead letters; expected 1", len(records))
	}
	if letter, err := deadletter.Parse(records[0]); err != nil || !strings.Contains(letter.Cause.Message, "AMOUNT: the number is too large") {
		t.Errorf("the dead letter is %+v, %v; expected it to name AMOUNT", letter, err)
	}
}
