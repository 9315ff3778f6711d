package sqlhandler

import (
	"errors"
	"fmt"

	"github.com/weirbridge/weir/internal/adapter/expr"
	"github.com/weirbridge/weir/internal/cli/usage"
	"github.com/weirbridge/weir/pkg/worker"
)

// compileParameters returns nil for an empty source.
func compileParameters(source string) (*expr.Expression, error) {
	if source == "" {
		return nil, nil
	}
	expression, err := expr.Compile("--sql-params", source)
	if err != nil {
		return nil, usage.Errorf("%v", err)
	}
	if expression.Names(expr.FieldReply) {
		return nil, usage.Errorf("--sql-params cannot read .reply, since it runs before the call")
	}
	return expression, nil
}

// evaluateParameters returns the values of record's placeholders. Its errors are deterministic.
func evaluateParameters(expression *expr.Expression, record worker.Record) ([]any, error) {
	if expression == nil {
		return nil, nil
	}
	output, err := expression.Evaluate(&expr.Input{
		Topic: record.Topic, Partition: record.Partition, Offset: record.Offset, Timestamp: record.Timestamp, Key: record.Key,
		Value: record.Value, Headers: record.Headers, Attempt: record.Attempt, IdempotencyKey: record.IdempotencyKey(),
	})
	if err != nil {
		return nil, err
	}
	parameters, isArray := output.([]any)
	if !isArray {
		return nil, errors.New("--sql-params must return an array, as in [.key, .value]")
	}
	for i, parameter := range parameters {
		if _, isString := parameter.(string); !isString {
			if _, err := expr.EncodeJSON(parameter); err != nil {
				return nil, fmt.Errorf("--sql-params, index %d: %w", i, err)
			}
		}
	}
	return parameters, nil
}

// formatParameters returns parameters for display.
func formatParameters(parameters []any) []byte {
	encoded, err := expr.EncodeJSON(parameters)
	if err != nil { // A string is not UTF-8.
		return fmt.Appendf(nil, "%#v", parameters)
	}
	return encoded
}
