package registry

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"path/filepath"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/sr"

	"github.com/weirbridge/weir/internal/record"
	"github.com/weirbridge/weir/internal/tlsauth"
)

// A Target selects the schema to encode with.
type Target struct {
	Subject string
	// Message is a Protobuf message's name. Default: the first.
	Message string
	// File, if set, is registered under Subject. Otherwise the latest version is used.
	File *SchemaFile
}

// A SchemaFile is a valid schema that has no references.
type SchemaFile struct {
	definition sr.Schema
	// Encoder encodes with the schema id 0, for a trial that must register nothing.
	Encoder *Encoder
}

// ReadSchemaFile reads and compiles an .avsc, .proto or .json file.
func (c *Client) ReadSchemaFile(path, messageName string) (*SchemaFile, error) {
	types := map[string]sr.SchemaType{".avsc": sr.TypeAvro, ".proto": sr.TypeProtobuf, ".json": sr.TypeJSON}
	schemaType, isKnown := types[strings.ToLower(filepath.Ext(path))]
	if !isKnown {
		return nil, errors.New("the file's extension must be .avsc (Avro), .proto (Protobuf) or .json (JSON Schema)")
	}
	content, err := tlsauth.ReadText(path)
	if err != nil {
		return nil, err
	}
	if strings.TrimSpace(string(content)) == "" {
		return nil, errors.New("the file is empty")
	}
	file := &SchemaFile{definition: sr.Schema{Schema: string(content), Type: schemaType}}
	file.Encoder, err = c.newEncoder(c.lifetime, sr.SubjectSchema{Subject: filepath.Base(path), Schema: file.definition}, messageName)
	return file, err
}

// An Encoder converts JSON to framed bytes. It is safe for concurrent use.
type Encoder struct {
	subject string
	id      uint32
	schema  schema
	encode  encodeFunc
}

// GetEncoder resolves target at its first use, and keeps that schema. Every error is an outage,
// because none depends on a record.
func (c *Client) GetEncoder(ctx context.Context, target Target) (*Encoder, error) {
	return c.encoders.get(ctx, c, target, (*Client).loadEncoder)
}

// A subjectVersion adds the rules that sr omits.
type subjectVersion struct {
	sr.SubjectSchema
	RuleSet struct {
		DomainRules, EncodingRules []schemaRule
	} `json:"ruleSet"`
}

type schemaRule struct {
	Type     string
	Disabled bool
}

func (c *Client) loadEncoder(ctx context.Context, target Target) (*Encoder, error) {
	var version subjectVersion
	var err error
	if target.File != nil {
		version.Schema = target.File.definition
		if version.ID, err = c.api.RegisterSchema(ctx, target.Subject, version.Schema, -1, -1); err != nil {
			return nil, wrapRequestError("register the sink subject "+target.Subject, err)
		}
	} else if err := c.api.Do(ctx, http.MethodGet, "/subjects/"+url.PathEscape(target.Subject)+"/versions/latest", nil, &version); err != nil {
		return nil, wrapRequestError("fetch the sink subject "+target.Subject, err)
	}
	version.Subject = target.Subject
	encoder, err := c.newEncoder(ctx, version.SubjectSchema, target.Message)
	// Ignoring an encryption rule would write the protected fields in plaintext.
	if slices.ContainsFunc(slices.Concat(version.RuleSet.DomainRules, version.RuleSet.EncodingRules), func(rule schemaRule) bool {
		return strings.HasPrefix(rule.Type, "ENCRYPT") && !rule.Disabled
	}) {
		encoder, err = nil, errors.New("it has an encryption rule, which Weir cannot apply")
	}
	if err != nil && !errors.Is(err, record.ErrUnavailable) {
		err = markUnavailable(fmt.Errorf("cannot use the sink subject %s (%w)", target.Subject, err))
	}
	return encoder, err
}

func (c *Client) newEncoder(ctx context.Context, version sr.SubjectSchema, messageName string) (*Encoder, error) {
	compiled, err := c.compileSchema(ctx, version.Schema)
	if err != nil {
		return nil, err
	}
	encode, err := compiled.newEncodeFunc(messageName)
	if err != nil {
		return nil, err
	}
	return &Encoder{subject: version.Subject, id: uint32(version.ID), schema: compiled, encode: encode}, nil
}

func (e *Encoder) encodePart(partName string, source []byte) ([]byte, error) {
	s := scratchPool.Get().(*scratch)
	var encoded []byte
	err := parseDocument(&s.document, bytes.TrimPrefix(source, []byte("\ufeff")), maxDepth)
	if err == nil {
		encoded, err = s.release(e.encode(binary.BigEndian.AppendUint32(append(s.buffer, magicID), e.id), s.document.Root()))
	}
	if err != nil {
		return nil, markRejected(fmt.Errorf("the result's %s does not match %s: %w", partName, e.subject, err))
	}
	return encoded, nil
}

// EncodeValue returns the JSON value with a schema id prefix.
func (e *Encoder) EncodeValue(value []byte) ([]byte, error) { return e.encodePart("value", value) }

// EncodeKey is EncodeValue for a key, which may also be a string without quotes.
func (e *Encoder) EncodeKey(key []byte) ([]byte, error) {
	var quoted output
	if err := quoted.writeString(key); err != nil {
		return nil, markRejected(fmt.Errorf("the result's key does not match %s: %w", e.subject, err))
	}
	preferred, alternative := quoted.buffer, key
	if len(key) > 0 && (key[0] == '{' || key[0] == '[') {
		preferred, alternative = alternative, preferred
	}
	encoded, err := e.encodePart("key", preferred)
	if err != nil {
		if encoded, alternativeErr := e.encodePart("key", alternative); alternativeErr == nil {
			return encoded, nil
		}
	}
	return encoded, err
}

// Decode returns the JSON that a consumer would read from a result of e.
func (e *Encoder) Decode(encoded []byte) ([]byte, error) {
	return decodeFrame(e.schema, frame{payload: encoded[prefixSize:]})
}
