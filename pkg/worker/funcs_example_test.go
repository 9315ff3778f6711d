package worker_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/weirbridge/weir/pkg/weirtest"
	"github.com/weirbridge/weir/pkg/worker"
)

// runAndPrint runs handler with an in-process stage and broker, and prints the output.
func runAndPrint(handler worker.Handler, values ...string) {
	output, err := weirtest.Run(context.Background(), handler, weirtest.Records(values...), weirtest.Config{Concurrency: 4, Batch: 10})
	if err != nil {
		panic(err)
	}
	for _, value := range output.Values() {
		fmt.Println("result:", value)
	}
	for _, letter := range output.DeadLetters {
		fmt.Println("dead letter:", string(letter.Value))
	}
}

func ExampleFunc() {
	type Order struct{ Quantity, Cents int }
	type Invoice struct{ Total int }

	handler := worker.Func(func(_ context.Context, order Order) (Invoice, error) {
		if order.Quantity < 1 {
			return Invoice{}, worker.Reject(errors.New("nothing was ordered"))
		}
		return Invoice{Total: order.Quantity * order.Cents}, nil
	})

	runAndPrint(handler, `{"Quantity":3,"Cents":250}`, `{"Quantity":0}`, `not JSON`)
	// Output:
	// result: {"Total":750}
	// dead letter: {"Quantity":0}
	// dead letter: not JSON
}

func ExampleMany() {
	handler := worker.Many(func(_ context.Context, line string) ([]string, error) {
		return strings.Fields(line), nil
	})

	runAndPrint(handler, "two words", "")
	// Output:
	// result: two
	// result: words
}

func ExampleConsume() {
	handler := worker.Consume(func(_ context.Context, record worker.Record) error {
		fmt.Printf("saved %s from offset %d\n", record.Value, record.Offset)
		return nil
	})

	runAndPrint(handler, "a payment")
	// Output: saved a payment from offset 0
}

func ExampleBatch() {
	handler := worker.Batch(func(_ context.Context, numbers []int) ([]int, error) {
		squares := make([]int, len(numbers))
		for i, n := range numbers {
			squares[i] = n * n
		}
		return squares, nil
	})

	runAndPrint(handler, "2", "three", "4")
	// Output:
	// result: 4
	// result: 16
	// dead letter: three
}

func ExamplePerSlot() {
	handler, err := worker.PerSlot(func() (worker.Handler, error) {
		var scratch bytes.Buffer // scratch is not safe for concurrent use.
		return worker.Func(func(_ context.Context, name string) (string, error) {
			scratch.Reset()
			scratch.WriteString("Dear " + name)
			return scratch.String(), nil
		}), nil
	})
	if err != nil {
		panic(err)
	}

	runAndPrint(handler, "Ada", "Grace")
	// Output:
	// result: Dear Ada
	// result: Dear Grace
}
