package handlerflags

import (
	"context"
	"io"
	"sync"

	"go.uber.org/zap"

	framing "github.com/weirbridge/weir/internal/adapter/registry"
	"github.com/weirbridge/weir/internal/cli/usage"
	"github.com/weirbridge/weir/pkg/registry"
	"github.com/weirbridge/weir/pkg/worker"
)

// RegistryFlags configure the conversion of framed records.
type RegistryFlags struct {
	SchemaRegistry string `group:"Schema registry:" placeholder:"URL" help:"Decode Avro, Protobuf and JSON Schema records to JSON with this registry. The value kafka-config selects that file's schema.registry.url."`
	SinkSchemaFlags

	kafkaConfigFile string
	log             *zap.Logger
}

// SinkSchemaFlags are the options of --schema-registry.
type SinkSchemaFlags struct {
	SinkSchema            string `group:"Schema registry:" placeholder:"SUBJECT" help:"Encode each JSON result with this subject's latest schema. {topic} becomes the source topic."`
	SinkKeySchema         string `group:"Schema registry:" placeholder:"SUBJECT" help:"As --sink-schema, for a result's key if it replaces the record's."`
	SinkMessage           string `group:"Schema registry:" placeholder:"NAME" help:"The Protobuf message of --sink-schema. Default: the first."`
	RegisterSinkSchema    string `group:"Schema registry:" placeholder:"FILE" help:"Register this .avsc, .proto or .json schema under --sink-schema, and encode with it."`
	RegisterSinkKeySchema string `group:"Schema registry:" placeholder:"FILE" help:"As --register-sink-schema, for --sink-key-schema."`
}

// SetCommon supplies --kafka-config and the logger. Call it before Handler.
func (f *RegistryFlags) SetCommon(kafkaConfigFile string, log *zap.Logger) {
	f.kafkaConfigFile, f.log = kafkaConfigFile, log
}

func (f *RegistryFlags) wrapRegistry(inner worker.Handler) (worker.Handler, error) {
	switch {
	case f.SchemaRegistry != "":
		return registry.Wrap(inner, registry.Config{
			URL: f.SchemaRegistry, KafkaConfig: f.kafkaConfigFile, Log: f.log,
			SinkSchema: f.SinkSchema, SinkKeySchema: f.SinkKeySchema, SinkMessage: f.SinkMessage,
			RegisterSinkSchema: f.RegisterSinkSchema, RegisterSinkKeySchema: f.RegisterSinkKeySchema,
		})
	case f.SinkSchemaFlags != SinkSchemaFlags{}:
		return nil, usage.Errorf("--%s needs --schema-registry", findSetFlag(f.SinkSchemaFlags))
	case f.log == nil:
		return inner, nil
	}
	log := f.log
	hinter := &hintHandler{inner: inner, logHint: sync.OnceFunc(func() { log.Warn(framing.Hint) })}
	if batcher, ok := inner.(worker.BatchHandler); ok {
		return hintBatchHandler{hinter, batcher}, nil
	}
	return hinter, nil
}

// A hintHandler logs a hint at the first framed record. It is not a middleware.Step, which
// allocates for each batch.
type hintHandler struct {
	inner   worker.Handler
	logHint func()
}

func (h *hintHandler) Handle(ctx context.Context, record worker.Record) ([]worker.Result, error) {
	if framing.IsFramed(record.Value, record.Headers) {
		h.logHint()
	}
	return h.inner.Handle(ctx, record)
}

func (h *hintHandler) Close() error {
	if closer, ok := h.inner.(io.Closer); ok {
		return closer.Close()
	}
	return nil
}

type hintBatchHandler struct {
	*hintHandler
	batcher worker.BatchHandler
}

func (h hintBatchHandler) HandleBatch(ctx context.Context, records []worker.Record) ([]worker.Reply, error) {
	if len(records) > 0 && framing.IsFramed(records[0].Value, records[0].Headers) {
		h.logHint()
	}
	return h.batcher.HandleBatch(ctx, records)
}
