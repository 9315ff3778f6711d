package registry

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sr"

	"github.com/weirbridge/weir/internal/adapter/jsondoc"
	"github.com/weirbridge/weir/internal/kafka/sink"
	"github.com/weirbridge/weir/internal/record"
)

// A scratch holds the memory that conversions reuse.
type scratch struct {
	buffer   []byte
	document jsondoc.Document
}

var scratchPool = sync.Pool{New: func() any { return new(scratch) }}

// release returns a copy of converted, which was appended to s.buffer, and returns s to the pool.
func (s *scratch) release(converted []byte, err error) ([]byte, error) {
	const maxPooledBytes = 256 << 10
	if err == nil && len(converted) > maxOutputBytes {
		err = errOutputTooLarge
	}
	if err != nil {
		return nil, err
	}
	if cap(converted) > maxPooledBytes {
		return converted, nil
	}
	result := bytes.Clone(converted)
	s.buffer = converted[:0]
	s.document.Reset()
	scratchPool.Put(s)
	return result, nil
}

func decodeFrame(compiled schema, f frame) ([]byte, error) {
	s := scratchPool.Get().(*scratch)
	return s.release(compiled.appendJSON(s.buffer, f))
}

func (c *Client) decodePart(ctx context.Context, partName string, f frame) ([]byte, error) {
	compiled, err := c.schemas.get(ctx, c, f.id, (*Client).loadSchema)
	if errors.Is(err, record.ErrUnavailable) {
		return nil, err
	}
	var decoded []byte
	if err == nil {
		decoded, err = decodeFrame(compiled, f)
	}
	if err != nil {
		return nil, markRejected(fmt.Errorf("cannot decode the %s with schema %v: %w", partName, f.id, err))
	}
	return decoded, nil
}

// DecodeValue returns a framed value as JSON, and any other unchanged. It blocks only at the
// first use of a schema.
func (c *Client) DecodeValue(ctx context.Context, value []byte, headers []kgo.RecordHeader) ([]byte, error) {
	f, isFramed, err := parseFrame(value, headers, ValueSchemaHeader)
	switch {
	case err != nil:
		return nil, markRejected(err)
	case !isFramed:
		return value, nil
	}
	return c.decodePart(ctx, "value", f)
}

// DecodeKey is DecodeValue for a key of topic, but returns a string without quotes or escapes.
// Binary keys often start with a zero byte, so one that names no schema is returned unchanged.
func (c *Client) DecodeKey(ctx context.Context, topic string, key []byte, headers []kgo.RecordHeader) ([]byte, error) {
	f, isFramed, err := parseFrame(key, headers, KeySchemaHeader)
	if err != nil {
		return nil, markRejected(err)
	}
	if !isFramed || !f.hasPlausibleID() {
		return key, nil
	}
	// Each 64-bit integer from 2^24 to 2^48 has a plausible prefix, and may even decode.
	if len(key) == 8 && !f.isInHeader {
		isKeySchema, err := c.keySchemas.get(ctx, c, topicSchemaID{topic, f.id}, (*Client).loadIsKeySchema)
		if source := findSourceTopic(headers); err == nil && !isKeySchema && source != "" {
			isKeySchema, err = c.keySchemas.get(ctx, c, topicSchemaID{source, f.id}, (*Client).loadIsKeySchema)
		}
		if err != nil || !isKeySchema {
			return key, err
		}
	}
	decoded, err := c.decodePart(ctx, "key", f)
	switch {
	case errors.Is(err, errUnknownSchema) && !f.isInHeader:
		return key, nil
	case err == nil && decoded[0] == '"':
		var unquoted string
		err = json.Unmarshal(decoded, &unquoted)
		return append([]byte{}, unquoted...), err
	}
	return decoded, err
}

// findSourceTopic returns the topic from which one of Weir's results may have inherited its key, or "".
func findSourceTopic(headers []kgo.RecordHeader) string {
	for _, header := range headers {
		if header.Key == sink.SourceHeader {
			topic, _, _ := bytes.Cut(header.Value, []byte(":"))
			return string(topic)
		}
	}
	return ""
}

type topicSchemaID struct {
	topic string
	id    schemaID
}

// loadIsKeySchema reports whether a schema has a subject other than a value's or another topic's key's.
func (c *Client) loadIsKeySchema(ctx context.Context, key topicSchemaID) (bool, error) {
	var versions []sr.SubjectVersion
	err := c.api.Do(sr.WithParams(ctx, sr.ShowDeleted), http.MethodGet, "/schemas/ids/"+key.id.String()+"/versions", nil, &versions)
	if err != nil && !isUnknownSchema(err) {
		return false, wrapRequestError("list the subjects of schema "+key.id.String(), err)
	}
	return slices.ContainsFunc(versions, func(version sr.SubjectVersion) bool {
		subject := version.Subject[strings.LastIndexByte(version.Subject, ':')+1:] // Without its context.
		if topic, isKeySubject := strings.CutSuffix(subject, "-key"); isKeySubject {
			return strings.HasSuffix("."+key.topic, "."+topic) // MirrorMaker prefixes a topic with its cluster.
		}
		return !strings.HasSuffix(subject, "-value")
	}), nil
}
