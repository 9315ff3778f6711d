// Package registry wraps a worker.Handler so that it receives and returns plain JSON, while the
// topics hold Avro, Protobuf or JSON Schema records of a Confluent-compatible schema registry.
package registry

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"go.uber.org/zap"

	"github.com/weirbridge/weir/internal/adapter/middleware"
	"github.com/weirbridge/weir/internal/adapter/registry"
	"github.com/weirbridge/weir/internal/cli/usage"
	"github.com/weirbridge/weir/pkg/worker"
)

// Config selects the registry and the schemas of results.
type Config struct {
	// URL is the registry's address, or several separated by commas. The value
	// "kafka-config" selects the schema.registry.url of KafkaConfig.
	URL string
	// KafkaConfig is a .properties file with the registry's credentials and TLS settings. Default: none.
	KafkaConfig string

	// SinkSchema is the subject whose latest version, at first use, encodes each result's value.
	// {topic} in it is replaced with the source topic. Default: values are not encoded.
	SinkSchema string
	// SinkKeySchema is the same for a key that the handler replaces. An inherited key keeps its bytes.
	SinkKeySchema string
	// SinkMessage names the Protobuf message of SinkSchema. Default: the first.
	SinkMessage string
	// RegisterSinkSchema and RegisterSinkKeySchema are .avsc, .proto or .json files to register
	// under those subjects, and to encode with. Default: nothing is registered.
	RegisterSinkSchema, RegisterSinkKeySchema string

	// Log defaults to a no-op logger.
	Log *zap.Logger
}

// Wrap returns a handler that decodes framed keys and values for inner, and encodes its results.
// It is a worker.BatchHandler if inner is one, and its Close method closes inner. Wrap performs
// no network I/O.
//
// A record that cannot be decoded, or whose result does not match the schema, is rejected. While
// a schema cannot be fetched, the outcome is worker.ErrUnavailable and inner is not called. The
// same holds, apart from probes, after five consecutive results that do not match.
func Wrap(inner worker.Handler, config Config) (worker.Handler, error) {
	switch {
	case config.SinkSchema == "" && (config.RegisterSinkSchema != "" || config.SinkMessage != ""):
		return nil, usage.Errorf("--register-sink-schema and --sink-message need --sink-schema SUBJECT")
	case config.SinkKeySchema == "" && config.RegisterSinkKeySchema != "":
		return nil, usage.Errorf("--register-sink-key-schema needs --sink-key-schema SUBJECT")
	}
	client, err := registry.Open(config.URL, config.KafkaConfig, config.Log)
	if err != nil {
		return nil, err
	}
	c := &converter{
		client:    client,
		keyTarget: registry.Target{Subject: config.SinkKeySchema}, valueTarget: registry.Target{Subject: config.SinkSchema, Message: config.SinkMessage},
	}
	if err := cmp.Or(c.readSchemaFile(&c.valueTarget, config.RegisterSinkSchema), c.readSchemaFile(&c.keyTarget, config.RegisterSinkKeySchema)); err != nil {
		client.Close()
		return nil, err
	}
	return middleware.Wrap(inner, middleware.Step[callState]{Before: c.decodeRecord, After: c.encodeReply, UsesExchange: true, Close: client.Close}), nil
}

type converter struct {
	client                 *registry.Client
	keyTarget, valueTarget registry.Target
	guard                  middleware.ResultGuard
}

// A callState is what encodeReply needs for one record. An encoder is nil if it has no subject.
type callState struct {
	decodedKey               []byte
	keyEncoder, valueEncoder *registry.Encoder
	isTrial                  bool
}

func (c *converter) readSchemaFile(target *registry.Target, path string) (err error) {
	if path == "" {
		return nil
	}
	if target.File, err = c.client.ReadSchemaFile(path, target.Message); err != nil {
		return usage.Errorf("schema file %s: %w", path, err)
	}
	return nil
}

func (c *converter) getEncoder(ctx context.Context, target registry.Target, topic string, isTrial bool) (*registry.Encoder, error) {
	switch {
	case target.Subject == "":
		return nil, nil
	case isTrial && target.File != nil:
		return target.File.Encoder, nil
	}
	target.Subject = strings.ReplaceAll(target.Subject, "{topic}", topic)
	return c.client.GetEncoder(ctx, target)
}

func isSchemaHeader(header worker.Header) bool {
	return header.Key == registry.KeySchemaHeader || header.Key == registry.ValueSchemaHeader
}

// decodeRecord also resolves the encoders, so that an outage cannot waste the handler's call.
func (c *converter) decodeRecord(ctx context.Context, record worker.Record) (request worker.Record, state callState, err error) {
	exchange := middleware.GetExchange(ctx)
	request, state.isTrial = record, exchange.IsTraced()
	if state.valueEncoder, err = c.getEncoder(ctx, c.valueTarget, record.Topic, state.isTrial); err != nil {
		return request, state, err
	}
	if state.keyEncoder, err = c.getEncoder(ctx, c.keyTarget, record.Topic, state.isTrial); err != nil {
		return request, state, err
	}
	if request.Value, err = c.client.DecodeValue(ctx, record.Value, record.Headers); err != nil {
		return request, state, err
	}
	if request.Key, err = c.client.DecodeKey(ctx, record.Topic, record.Key, record.Headers); err != nil {
		return request, state, err
	}
	state.decodedKey = request.Key
	if registry.IsFramed(record.Value, record.Headers) {
		exchange.ContentType = "application/json"
	}
	if slices.ContainsFunc(record.Headers, isSchemaHeader) {
		request.Headers = slices.DeleteFunc(slices.Clone(record.Headers), isSchemaHeader)
	}
	return request, state, c.guard.AdmitCall(exchange)
}

func (c *converter) encodeReply(_ context.Context, record worker.Record, state callState, reply worker.Reply) worker.Reply {
	if reply.Err != nil {
		c.guard.ObserveNoResult()
		return reply
	}
	results := slices.Clone(reply.Results)
	for i := range results {
		if err := state.encodeResult(record, &results[i]); err != nil {
			c.guard.ObserveResult(err)
			// The call has taken effect, so a replay must have the same idempotency key.
			return worker.Reply{Err: worker.OutcomeUnknown(err)}
		}
	}
	if slices.ContainsFunc(results, func(result worker.Result) bool { return result.Value != nil }) {
		c.guard.ObserveResult(nil)
	} else {
		c.guard.ObserveNoResult()
	}
	return worker.Reply{Results: results}
}

func (s callState) encodeResult(record worker.Record, result *worker.Result) error {
	var keyErr, valueErr error
	switch {
	case result.NullKey || result.Key == nil:
	case s.keyEncoder != nil:
		if result.Key, keyErr = s.keyEncoder.EncodeKey(result.Key); keyErr == nil && s.isTrial {
			result.Key, keyErr = s.keyEncoder.Decode(result.Key)
		}
	case s.decodedKey != nil && bytes.Equal(result.Key, s.decodedKey):
		result.Key = nil // The handler returned the record's key, which keeps its original bytes.
	}
	if s.valueEncoder != nil && result.Value != nil {
		if result.Value, valueErr = s.valueEncoder.EncodeValue(result.Value); valueErr == nil && s.isTrial {
			result.Value, valueErr = s.valueEncoder.Decode(result.Value)
		}
	}
	// If Headers is nil, the sink's writer drops the schema headers that no longer apply.
	if result.Headers != nil {
		result.Headers = s.replaceSchemaHeaders(record, result)
	}
	return errors.Join(keyErr, valueErr)
}

// replaceSchemaHeaders returns result's headers with the record's schema header for an inherited
// key, and none for a key or value that has a prefix.
func (s callState) replaceSchemaHeaders(record worker.Record, result *worker.Result) []worker.Header {
	inheritsKey := result.Key == nil && !result.NullKey
	headers := slices.DeleteFunc(slices.Clone(result.Headers), func(header worker.Header) bool {
		return header.Key == registry.ValueSchemaHeader && s.valueEncoder != nil ||
			header.Key == registry.KeySchemaHeader && (inheritsKey || s.keyEncoder != nil)
	})
	for _, header := range record.Headers {
		if inheritsKey && header.Key == registry.KeySchemaHeader {
			headers = append(headers, header)
		}
	}
	return headers
}
