package legacy_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"

	"github.com/weirbridge/weir/pkg/legacy"
	"github.com/weirbridge/weir/pkg/worker"
)

func ExampleHTTP() {
	service := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, "no such customer", http.StatusNotFound)
	}))
	defer service.Close()

	handler, err := legacy.HTTP(legacy.HTTPConfig{URL: service.URL, Statuses: map[int]legacy.Outcome{404: legacy.Rejected}})
	if err != nil {
		panic(err)
	}
	defer func() { _ = handler.Close() }() // worker.Run closes its handler itself

	_, err = handler.Handle(context.Background(), worker.Record{Value: []byte("order 7")})
	fmt.Println(err)
	// Output: HTTP 404 Not Found: no such customer
}

func ExampleProgram() {
	handler, err := legacy.Program(legacy.ProgramConfig{Command: "tr a-z A-Z"})
	if err != nil {
		panic(err)
	}
	defer func() { _ = handler.Close() }()

	results, err := handler.Handle(context.Background(), worker.Record{Value: []byte("hello")})
	fmt.Printf("%s %v\n", results[0].Value, err)
	// Output: HELLO <nil>
}
