package handlerflags

import (
	"strconv"
	"strings"
	"time"

	"github.com/weirbridge/weir/internal/cli/usage"
	"github.com/weirbridge/weir/pkg/legacy"
	"github.com/weirbridge/weir/pkg/mapping"
	"github.com/weirbridge/weir/pkg/worker"
)

// HTTPFlags are the options of --http.
type HTTPFlags struct {
	Header          []string `group:"With --http:" sep:"none" placeholder:"'NAME: VALUE'" help:"Add a request header; may be repeated. $${NAME} in it is read from the environment."`
	HeaderFile      string   `group:"With --http:" placeholder:"FILE" help:"Like --header, for each line of this file. It is reloaded after a 401 or 403."`
	HTTPMethod      string   `name:"http-method" group:"With --http:" placeholder:"${http_method}" help:"The request's method."`
	HTTPContentType string   `name:"http-content-type" group:"With --http:" placeholder:"${http_content_type}" help:"The request's Content-Type."`
	HTTPStatus      []string `name:"http-status" sep:"," group:"With --http:" placeholder:"CODE=OUTCOME" help:"Map a status code to done, rejected, unavailable or failed, as in 404=rejected,502=unavailable."`
	HTTPBatch       bool     `name:"http-batch" group:"With --http:" help:"Send up to --batch records in each request, as a JSON array."`
	HTTPCA          string   `name:"http-ca" group:"With --http:" placeholder:"FILE" help:"Trust only this PEM authority."`
	HTTPCert        string   `name:"http-cert" group:"With --http:" placeholder:"FILE" help:"Present this PEM client certificate."`
	HTTPKey         string   `name:"http-key" group:"With --http:" placeholder:"FILE" help:"The client certificate's PEM key."`

	HTTPLegacyTLS         bool          `name:"http-legacy-tls" group:"With --http:" help:"Also allow RSA key exchange, which has no forward secrecy, and TLS 1.0 and 1.1."`
	HTTPMaxConnectionAge  time.Duration `name:"http-max-connection-age" group:"With --http:" placeholder:"${http_max_connection_age}" help:"Replace a connection at this age, so that new replicas get calls."`
	HTTPIdempotencyFormat string        `name:"http-idempotency-format" group:"With --http:" placeholder:"FORMAT" help:"The Idempotency-Key syntax: plain, quoted, uuid or quoted-uuid. Default: ${http_idempotency_format}."`

	AuthFlags
	SOAPFlags
}

func (f *Flags) newHTTPHandler() (worker.Handler, error) {
	config := legacy.HTTPConfig{
		URL: f.HTTP, Method: f.HTTPMethod, ContentType: f.HTTPContentType, Headers: f.Header, HeaderFile: f.HeaderFile,
		CA: f.HTTPCA, Cert: f.HTTPCert, Key: f.HTTPKey, Statuses: map[int]legacy.Outcome{},
		MaxReply: int(f.MaxReply), OmitRecordHeaders: f.OmitRecordHeaders, Batch: f.HTTPBatch,
		LegacyTLS: f.HTTPLegacyTLS, MaxConnectionAge: f.HTTPMaxConnectionAge, IdempotencyFormat: legacy.IdempotencyFormat(f.HTTPIdempotencyFormat),
	}
	f.httpTemplates = mapping.Config{}
	if err := f.httpTemplates.ExtractTemplates(&config); err != nil {
		return nil, err
	}
	config.Method = strings.ToUpper(config.Method)
	for _, override := range f.HTTPStatus {
		code, outcome, found := strings.Cut(override, "=")
		status, err := strconv.Atoi(strings.TrimSpace(code))
		if !found || err != nil {
			return nil, usage.Errorf("--http-status: %q is not CODE=OUTCOME, as in 404=rejected", override)
		}
		config.Statuses[status] = legacy.Outcome(strings.TrimSpace(outcome))
	}
	if err := f.configureAuth(&config); err != nil {
		return nil, err
	}
	config.SOAP = f.newSOAPConfig()
	return legacy.HTTP(config)
}
