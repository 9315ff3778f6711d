package mapping

import (
	"errors"
	"fmt"
	"slices"

	"github.com/weirbridge/weir/internal/adapter/expr"
	"github.com/weirbridge/weir/internal/kafka/sink"
	"github.com/weirbridge/weir/internal/wire"
	"github.com/weirbridge/weir/pkg/worker"
)

var errOutputTooLarge = fmt.Errorf("--result: the values, keys and headers total more than %d bytes", expr.MaxValueBytes)

func (c *call) isUnmappedTombstone() bool { return c.record.Value == nil && !c.mapsTombstones }

// appendResults appends the results that replace original, whose value is the input's .reply.body.
func (c *call) appendResults(results []worker.Result, original worker.Result) ([]worker.Result, error) {
	values, err := c.evaluateValues(original.Value)
	if err != nil {
		return nil, err
	}
	for _, value := range values {
		result := original
		result.Value = value
		c.input.SetResult(value)
		if c.reply.key != nil {
			if result.Key, err = c.evaluateKey(); err != nil {
				return nil, err
			}
			result.NullKey = false
		}
		if result.Headers, err = c.renderHeaders(original, result); err != nil {
			return nil, err
		}
		if c.outputBytes > expr.MaxValueBytes {
			return nil, errOutputTooLarge
		}
		results = append(results, result)
	}
	return results, nil
}

func (c *call) evaluateValues(replyBody []byte) ([][]byte, error) {
	switch {
	case c.reply.result == nil:
		return [][]byte{replyBody}, nil
	case c.isUnmappedTombstone(), replyBody == nil && !c.mapsTombstones:
		return [][]byte{nil}, nil
	}
	outputs, err := c.reply.result.EvaluateAll(c.input)
	values := make([][]byte, len(outputs))
	for i := 0; err == nil && i < len(outputs); i++ {
		values[i], err = c.encodeOutput("--result", outputs[i])
		if c.outputBytes += len(values[i]); c.outputBytes > expr.MaxValueBytes {
			return nil, errOutputTooLarge
		}
	}
	return values, err
}

func (c *call) evaluateKey() ([]byte, error) {
	output, err := c.reply.key.Evaluate(c.input)
	if err != nil {
		return nil, err
	} else if output == nil {
		return nil, errors.New("--result-key: the output is null; to keep the record's key, append // .key")
	}
	key, err := expr.Encode(output)
	if err != nil {
		return nil, fmt.Errorf("--result-key: %w", err)
	}
	c.outputBytes += len(key)
	return key, nil
}

// renderHeaders returns result's headers, without those that describe a replaced key or value,
// such as content-type. Nil leaves that to the sink's writer.
func (c *call) renderHeaders(original, result worker.Result) ([]worker.Header, error) {
	templates := c.reply.headers
	if result.Value == nil && !c.mapsTombstones {
		templates = nil
	}
	source := wire.Content{Key: original.Key, Value: original.Value, Headers: original.Headers}
	if original.Headers == nil {
		if len(templates) == 0 {
			return nil, nil
		}
		source = wire.Content{Key: c.record.Key, Value: c.record.Value, Headers: c.record.Headers}
	}
	inherited := sink.InheritHeaders(&source, &wire.Result{Key: result.Key, Value: result.Value, NullKey: result.NullKey})
	headers := slices.DeleteFunc(append([]worker.Header{}, inherited...), func(header worker.Header) bool {
		return slices.ContainsFunc(templates, func(template headerTemplate) bool { return template.name == header.Key })
	})
	for _, template := range templates {
		value, err := template.value.Render(c.input)
		if err != nil {
			return nil, err
		}
		c.outputBytes += len(value)
		headers = append(headers, worker.Header{Key: template.name, Value: []byte(value)})
	}
	return headers, nil
}
