// Package registry converts Avro, Protobuf and JSON Schema records to and from plain JSON, with
// the schemas of a Confluent-compatible registry.
//
// Its errors match record.ErrUnavailable if the registry is unreachable or misconfigured, and
// otherwise record.ErrRejected.
package registry

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/sr"
	"go.uber.org/zap"

	"github.com/weirbridge/weir/internal/adapter/jsondoc"
	"github.com/weirbridge/weir/internal/cli/usage"
	"github.com/weirbridge/weir/internal/kafka/clientconfig"
	"github.com/weirbridge/weir/internal/record"
	"github.com/weirbridge/weir/internal/text"
)

const (
	// loadTimeout covers a schema with its references, and requestTimeout one server's response.
	loadTimeout, requestTimeout = 10 * time.Second, 4 * time.Second
	maxReferenceCount           = 500
)

// A Client is safe for concurrent use.
type Client struct {
	api        *sr.Client
	httpClient *http.Client

	lifetime context.Context // lifetime ends at Close.
	cancel   context.CancelFunc
	loads    sync.WaitGroup

	schemas    cache[schemaID, schema]
	keySchemas cache[topicSchemaID, bool]
	encoders   cache[Target, *Encoder]
}

// Open returns a client for urls, which are separated by commas. The value "kafka-config"
// selects the schema.registry.url of kafkaConfigFile, which may otherwise be empty. Open performs
// no network I/O, and its errors are usage errors. log may be nil.
func Open(urls, kafkaConfigFile string, log *zap.Logger) (*Client, error) {
	if log == nil {
		log = zap.NewNop()
	}
	config, err := clientconfig.LoadRegistry(urls, kafkaConfigFile, log)
	if err != nil {
		return nil, usage.Errorf("--schema-registry: %w", err)
	}
	c := &Client{httpClient: config.HTTPClient}
	c.httpClient.Timeout = requestTimeout
	if c.api, err = sr.NewClient(sr.URLs(config.URLs...), sr.HTTPClient(c.httpClient), sr.PreReq(config.Authorize), sr.UserAgent("weir")); err != nil {
		return nil, err
	}
	c.lifetime, c.cancel = context.WithCancel(context.Background())
	return c, nil
}

// Close cancels requests and waits for them. It must not run concurrently with other methods.
func (c *Client) Close() {
	c.cancel()
	c.loads.Wait()
	c.httpClient.CloseIdleConnections()
}

type classifiedError struct {
	error
	class error
}

func (e classifiedError) Is(target error) bool { return target == e.class }
func (e classifiedError) Unwrap() error        { return e.error }

func markUnavailable(err error) error { return classifiedError{err, record.ErrUnavailable} }
func markRejected(err error) error    { return classifiedError{err, record.ErrRejected} }

var errUnknownSchema = errors.New("the registry has no such schema")

// isUnknownSchema distinguishes a registry's 404 from that of a proxy or a wrong path.
func isUnknownSchema(err error) bool {
	response, ok := errors.AsType[*sr.ResponseError](err)
	return ok && response.StatusCode == http.StatusNotFound && response.ErrorCode == sr.ErrSchemaNotFound.Code
}

// wrapRequestError marks err as an outage. Only the first clause of a handler's error is logged,
// so that clause has the cause.
func wrapRequestError(operation string, err error) error {
	response, ok := errors.AsType[*sr.ResponseError](err)
	if !ok {
		if transportErr, ok := errors.AsType[*url.Error](err); ok {
			err = transportErr.Err
		}
		return markUnavailable(fmt.Errorf("cannot reach the schema registry (%s) to %s", strings.ReplaceAll(err.Error(), ": ", ", "), operation))
	}
	remedy := text.Sanitize(response.Message, 300)
	switch {
	case response.StatusCode == http.StatusUnauthorized || response.StatusCode == http.StatusForbidden:
		remedy = "check basic.auth.user.info or the bearer.auth settings in --kafka-config"
	case response.StatusCode == http.StatusNotFound && response.ErrorCode/100 != http.StatusNotFound:
		remedy = "check the path in --schema-registry"
	}
	return markUnavailable(fmt.Errorf("cannot %s (HTTP %d from the schema registry); %s", operation, response.StatusCode, remedy))
}

// A schema is compiled, immutable and safe for concurrent use.
type schema interface {
	// appendJSON decodes f.
	appendJSON(buffer []byte, f frame) ([]byte, error)
	// newEncodeFunc selects a Protobuf message, or the first if messageName is empty.
	newEncodeFunc(messageName string) (encodeFunc, error)
}

// An encodeFunc appends what follows the schema id in a framed key or value.
type encodeFunc func(buffer []byte, root jsondoc.Value) ([]byte, error)

var errNotProtobuf = errors.New("a message name applies only to Protobuf")

// A schemaSource is a schema's text, with the name by which another refers to it.
type schemaSource struct{ name, text string }

func (c *Client) loadSchema(ctx context.Context, id schemaID) (schema, error) {
	path := "/schemas/ids/"
	if id.number == 0 && id != (schemaID{}) {
		path = "/schemas/guids/"
	}
	var definition sr.Schema
	if err := c.api.Do(ctx, http.MethodGet, path+id.String(), nil, &definition); isUnknownSchema(err) {
		return nil, errUnknownSchema
	} else if err != nil {
		return nil, wrapRequestError("fetch schema "+id.String(), err)
	}
	return c.compileSchema(ctx, definition)
}

// compileSchema fetches the references of definition, and compiles it.
func (c *Client) compileSchema(ctx context.Context, definition sr.Schema) (compiled schema, err error) {
	if definition.Schema == "" {
		return nil, markUnavailable(errors.New("the schema registry's response contains no schema; check --schema-registry"))
	}
	sources, err := c.appendReferences(ctx, nil, definition.References, map[string]bool{})
	if err != nil {
		return nil, err
	}
	sources = append(sources, schemaSource{text: definition.Schema})
	switch definition.Type {
	case sr.TypeProtobuf:
		compiled, err = compileProtobuf(sources)
	case sr.TypeJSON:
		compiled = jsonSchema(sources)
	default:
		compiled, err = compileAvro(sources)
	}
	if err != nil {
		return nil, fmt.Errorf("the %v schema is invalid: %s", definition.Type, text.Sanitize(err.Error(), 500))
	}
	return compiled, nil
}

// appendReferences appends each transitive reference once, after its own references.
func (c *Client) appendReferences(ctx context.Context, sources []schemaSource, references []sr.SchemaReference, visitedNames map[string]bool) ([]schemaSource, error) {
	for _, reference := range references {
		if visitedNames[reference.Name] {
			continue
		}
		if visitedNames[reference.Name] = true; len(visitedNames) > maxReferenceCount {
			return nil, fmt.Errorf("the schema has more than %d references", maxReferenceCount)
		}
		// A soft-deleted version is still needed to read old records.
		referenced, err := c.api.SchemaByVersion(sr.WithParams(ctx, sr.ShowDeleted), reference.Subject, reference.Version)
		if err != nil {
			return nil, wrapRequestError("fetch the referenced subject "+text.Sanitize(reference.Subject, 200), err)
		}
		if sources, err = c.appendReferences(ctx, sources, referenced.References, visitedNames); err != nil {
			return nil, err
		}
		sources = append(sources, schemaSource{reference.Name, referenced.Schema.Schema})
	}
	return sources, nil
}
