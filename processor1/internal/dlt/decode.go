package dlt

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"

	"go.uber.org/zap"

	"github.com/weirbridge/weir/internal/adapter/registry"
	"github.com/weirbridge/weir/internal/kafka/deadletter"
	"github.com/weirbridge/weir/internal/record"
)

// A decodedLetter is a dead letter's key and value as a handler would receive them. Each is
// unset unless it is framed and valid.
type decodedLetter struct {
	Key   *string         `json:"key,omitempty"`
	Value json.RawMessage `json:"value,omitempty"`
	Error string          `json:"error,omitempty"`
}

// A letterDecoder stops using the registry after an outage, so that the listing continues.
type letterDecoder struct {
	client    *registry.Client
	log       *zap.Logger
	outageErr error
}

func (d *letterDecoder) decodeLetter(ctx context.Context, l deadletter.Letter) *decodedLetter {
	if d.outageErr != nil {
		return &decodedLetter{Error: d.outageErr.Error()}
	}
	var decoded decodedLetter
	key, keyErr := d.client.DecodeKey(ctx, l.Origin.Topic, l.Key, l.Record.Headers)
	if keyErr == nil && !bytes.Equal(key, l.Key) {
		decoded.Key = new(string(key))
	}
	value, valueErr := d.client.DecodeValue(ctx, l.Record.Value, l.Record.Headers)
	if valueErr == nil && registry.IsFramed(l.Record.Value, l.Record.Headers) {
		decoded.Value = value
	}
	if err := cmp.Or(valueErr, keyErr); err != nil {
		if decoded.Error = err.Error(); errors.Is(err, record.ErrUnavailable) {
			d.outageErr = err
			d.log.Warn("the remaining dead letters are not decoded", zap.Error(err))
		}
	}
	return &decoded
}
