package try

import (
	"context"
	"errors"
	"fmt"

	"go.uber.org/zap"

	"github.com/weirbridge/weir/internal/adapter/expr"
	"github.com/weirbridge/weir/internal/adapter/registry"
	"github.com/weirbridge/weir/internal/cli/usage"
	"github.com/weirbridge/weir/pkg/worker"
)

// decodeSamples returns samples with registry-framed keys and values as JSON. One that cannot
// be decoded is unchanged, and the handler reports the cause.
func (c *Command) decodeSamples(ctx context.Context, samples []worker.Record, kafkaConfigFile string, log *zap.Logger) ([]worker.Record, error) {
	if c.SchemaRegistry == "" {
		return samples, nil
	}
	client, err := registry.Open(c.SchemaRegistry, kafkaConfigFile, log)
	if err != nil {
		return nil, err
	}
	defer client.Close()
	decoded := make([]worker.Record, len(samples))
	for i, sample := range samples {
		decoded[i] = sample
		key, keyErr := client.DecodeKey(ctx, sample.Topic, sample.Key, sample.Headers)
		value, valueErr := client.DecodeValue(ctx, sample.Value, sample.Headers)
		if err := errors.Join(keyErr, valueErr); errors.Is(err, worker.ErrUnavailable) {
			return nil, err
		} else if err == nil {
			decoded[i].Key, decoded[i].Value = key, value
		}
	}
	return decoded, nil
}

// filterSamples returns the indexes of the records that --filter keeps.
func (c *Command) filterSamples(decoded []worker.Record) (indexes []int, err error) {
	var filter *expr.Expression
	if c.Filter != "" {
		if filter, err = expr.Compile("--filter", c.Filter); err != nil {
			return nil, usage.Errorf("%w", err)
		}
	}
	for i, r := range decoded {
		keep := true
		if filter != nil {
			keep, err = filter.EvaluateCondition(&expr.Input{
				Topic: r.Topic, Partition: r.Partition, Offset: r.Offset, Timestamp: r.Timestamp, Key: r.Key, Value: r.Value, Headers: r.Headers,
			})
		}
		if err != nil {
			return nil, fmt.Errorf("sample %d: %w", i+1, err)
		}
		if keep {
			indexes = append(indexes, i)
		}
	}
	return indexes, nil
}
