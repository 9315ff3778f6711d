package handlerflags

import (
	"github.com/weirbridge/weir/pkg/mapping"
	"github.com/weirbridge/weir/pkg/worker"
)

// MappingFlags convert records to requests and replies to results, for any handler.
type MappingFlags struct {
	Request         string   `group:"Mapping with jq:" placeholder:"JQ" help:"Send this expression's output in place of the value, as in '{id: .key, total: .value.amount}'."`
	RequestTemplate string   `group:"Mapping with jq:" placeholder:"FILE" help:"Send this JSON or XML file, with each \\(JQ) replaced. --http, --http-method and --header also accept \\(JQ)."`
	RejectWhen      string   `group:"Mapping with jq:" placeholder:"JQ" help:"Reject the record if the reply matches, as in '.reply.body.error != null'."`
	UnavailableWhen string   `group:"Mapping with jq:" placeholder:"JQ" help:"Treat a matching reply as an outage. It precedes --reject-when."`
	Result          string   `group:"Mapping with jq:" placeholder:"JQ" help:"Write each output of this expression in place of the reply, as in '.value + {risk: .reply.body.score}'."`
	ResultKey       string   `group:"Mapping with jq:" placeholder:"JQ" help:"The key of each result, as in .result.id."`
	ResultHeader    []string `group:"Mapping with jq:" sep:"none" placeholder:"'NAME: VALUE'" help:"Set a Kafka header on each result, with each \\(JQ) replaced; may be repeated."`
	MapTombstones   bool     `group:"Mapping with jq:" help:"Map tombstones too, and treat a null output as one."`

	// httpTemplates holds the templates that newHTTPHandler extracted.
	httpTemplates mapping.Config
}

func (f *Flags) newMappingConfig() mapping.Config {
	config := f.httpTemplates
	config.Request, config.RequestTemplateFile = f.Request, f.RequestTemplate
	config.RejectWhen, config.UnavailableWhen = f.RejectWhen, f.UnavailableWhen
	config.Result, config.ResultKey, config.ResultHeaders = f.Result, f.ResultKey, f.ResultHeader
	config.MapTombstones, config.XMLArrays = f.MapTombstones, f.XMLArray
	return config
}

func (f *Flags) wrapMapping(handler worker.Handler) (worker.Handler, error) {
	config := f.newMappingConfig()
	if config.IsEmpty() {
		return handler, nil
	}
	return mapping.Wrap(handler, config)
}
