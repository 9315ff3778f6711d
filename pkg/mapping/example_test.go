package mapping_test

import (
	"context"
	"fmt"

	"github.com/weirbridge/weir/pkg/mapping"
	"github.com/weirbridge/weir/pkg/worker"
)

func ExampleWrap() {
	service := worker.HandlerFunc(func(_ context.Context, record worker.Record) ([]worker.Result, error) {
		fmt.Printf("request: %s\n", record.Value)
		return []worker.Result{{Value: []byte(`<risk><score>0.25</score></risk>`)}}, nil
	})
	handler, err := mapping.Wrap(service, mapping.Config{
		Request: `{cents: (.value.amount * 100)}`,
		Result:  `.value + {risk: (.reply.body.risk.score | tonumber)}`,
	})
	if err != nil {
		panic(err)
	}
	results, err := handler.Handle(context.Background(), worker.Record{Value: []byte(`{"amount":19.99}`)})
	fmt.Printf("result: %s %v\n", results[0].Value, err)
	// Output:
	// request: {"cents":1999}
	// result: {"amount":19.99,"risk":0.25} <nil>
}
