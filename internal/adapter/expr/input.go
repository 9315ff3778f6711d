package expr

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirbridge/weir/internal/adapter/xmljson"
)

// An Input is the source of an expression's input object. It decodes a member when an
// expression first reads it, and caches the result, so it is not safe for concurrent use.
// After the first evaluation, change it only with SetReply and SetResult.
//
// Value and a reply's Body are decoded if they are JSON or XML. Key is decoded if it is a JSON
// object, array or string, so that the keys 123 and A23 have one type. Anything else is a string
// of the original bytes. If they are not UTF-8, Encode, a URL and @base64 preserve them,
// and other uses are errors.
type Input struct {
	Topic          string
	Partition      int32
	Offset         int64
	Timestamp      time.Time
	Key, Value     []byte
	Headers        []kgo.RecordHeader
	Attempt        int
	IdempotencyKey string
	// XMLArrays is xmljson.Options.Arrays.
	XMLArrays []string

	reply        *Reply
	result       []byte
	object       map[string]any
	loadedFields Field
	// valueSyntaxError and bodySyntaxError say why a document became a string.
	valueSyntaxError, bodySyntaxError error
}

// A Reply is the .reply member of the input object. A Status of 0 is null.
type Reply struct {
	Status int
	Header http.Header
	Body   []byte
	// IsScalarText makes Body a string unless it is an object, an array or XML, so that the status
	// codes 00 and 99 have the same type.
	IsScalarText bool
}

// SetReply sets or replaces .reply, and removes .result.
func (in *Input) SetReply(reply Reply) {
	in.reply, in.bodySyntaxError = &reply, nil
	in.loadedFields &^= FieldReply | FieldReplyBody
	in.SetResult(nil)
}

// SetResult sets or replaces .result, which is decoded like .value.
func (in *Input) SetResult(value []byte) {
	in.result = value
	in.loadedFields &^= FieldResult
	delete(in.object, "result")
}

// timestampLayout is RFC 3339 with Kafka's millisecond precision.
const timestampLayout = "2006-01-02T15:04:05.000Z"

// getObject returns the input object, with at least the members in fields.
func (in *Input) getObject(fields Field) (map[string]any, error) {
	if fields&fieldAll != 0 {
		fields = fieldAll - 1
	}
	if in.reply == nil {
		fields &^= FieldReply | FieldReplyBody
	}
	if in.result == nil {
		fields &^= FieldResult
	}
	missing := fields &^ in.loadedFields
	if missing&FieldReplyBody != 0 {
		missing |= FieldReply
	}
	if in.object == nil {
		in.object = map[string]any{}
	}
	for index, name := range fieldNames {
		if field := Field(1) << index; missing&field != 0 {
			value, err := in.loadField(field, missing&FieldReplyBody != 0)
			if err != nil {
				return nil, fmt.Errorf("cannot decode .%s: %w", name, err)
			}
			in.object[name] = value
		}
	}
	in.loadedFields |= missing
	return in.object, nil
}

func (in *Input) loadField(field Field, includesReplyBody bool) (any, error) {
	switch field {
	case FieldTopic:
		return in.Topic, nil
	case FieldPartition:
		return int(in.Partition), nil
	case FieldOffset:
		return int(in.Offset), nil
	case FieldTimestamp:
		return in.Timestamp.UTC().Format(timestampLayout), nil
	case FieldAttempt:
		return in.Attempt, nil
	case FieldIdempotencyKey:
		return in.IdempotencyKey, nil
	case FieldKey:
		if len(in.Key) > 0 && strings.IndexByte(`{["`, in.Key[0]) >= 0 {
			return in.decodeDocument(in.Key, "", new(error))
		}
		return convertBytes(in.Key), nil
	case FieldValue:
		return in.decodeDocument(in.Value, "", &in.valueSyntaxError)
	case FieldResult:
		return in.decodeDocument(in.result, "", new(error))
	case FieldHeaders:
		headers := make(map[string]any, len(in.Headers))
		for _, header := range in.Headers {
			headers[header.Key] = convertBytes(header.Value)
		}
		return headers, nil
	default:
		return in.loadReply(includesReplyBody)
	}
}

func (in *Input) loadReply(includesBody bool) (any, error) {
	headers := make(map[string]any, len(in.reply.Header))
	for name, values := range in.reply.Header {
		headers[strings.ToLower(name)] = strings.Join(values, ", ")
	}
	reply := map[string]any{"status": nil, "headers": headers}
	if in.reply.Status != 0 {
		reply["status"] = in.reply.Status
	}
	var err error
	if includesBody {
		var body []byte // An empty body is null.
		if len(in.reply.Body) > 0 {
			body = in.reply.Body
		}
		reply["body"], err = in.decodeDocument(body, in.reply.Header.Get("Content-Type"), &in.bodySyntaxError)
		switch reply["body"].(type) {
		case map[string]any, []any:
		default:
			if in.reply.IsScalarText {
				reply["body"] = convertBytes(body)
			}
		}
	}
	return reply, err
}

func convertBytes(data []byte) any {
	if data == nil {
		return nil
	}
	return string(data)
}

// decodeDocument decodes JSON or XML. Other data is a string, and the reason is stored in
// syntaxError. Exceeding a limit is an error.
func (in *Input) decodeDocument(data []byte, contentType string, syntaxError *error) (value any, err error) {
	switch {
	case data == nil:
		return nil, nil
	case len(data) > MaxValueBytes:
		return nil, fmt.Errorf("it has %d bytes; the limit is %d", len(data), MaxValueBytes)
	case xmljson.HasXMLPrefix(data):
		value, err = xmljson.Decode(data, xmljson.Options{Arrays: in.XMLArrays, Charset: xmljson.GetCharset(contentType)})
	default:
		value, err = decodeJSON(bytes.TrimPrefix(data, []byte(byteOrderMark)))
	}
	if err == nil || errors.Is(err, errJSONLimit) || errors.Is(err, xmljson.ErrLimitExceeded) {
		return value, err
	}
	*syntaxError = err
	return string(data), nil
}

// addHint appends to err the reason why a document in fields was not decoded.
func (in *Input) addHint(err error, fields Field) error {
	if err != nil && in.valueSyntaxError != nil && fields&FieldValue != 0 {
		err = fmt.Errorf("%w (.value is a string, since it is not valid JSON or XML: %w)", err, in.valueSyntaxError)
	}
	if err != nil && in.bodySyntaxError != nil && fields&FieldReplyBody != 0 {
		err = fmt.Errorf("%w (.reply.body is a string, since it is not valid JSON or XML: %w)", err, in.bodySyntaxError)
	}
	return err
}
