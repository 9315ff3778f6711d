package try

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/weirbridge/weir/internal/adapter/middleware"
	"github.com/weirbridge/weir/internal/text"
	"github.com/weirbridge/weir/pkg/worker"
)

const maxDisplayBytes = 8000 // The limit for one value.

// A printer stores its first write error, so that callers can check it once.
type printer struct {
	w   io.Writer
	err error
	// redactor, if set, hides the credentials that the current call's reply may repeat.
	redactor *strings.Replacer
	// configRedactor, if set, hides the variables of --config, for any kind of handler.
	configRedactor *strings.Replacer
}

func (p *printer) printf(format string, args ...any) {
	if p.err == nil {
		_, p.err = fmt.Fprintf(p.w, format, args...)
	}
}

func (p *printer) printField(label, value string) {
	p.printf("   %-7s %s\n", label, text.Sanitize(value, maxDisplayBytes))
}

// printReply prints one sample. decoded is reply.record after registry decoding.
func (p *printer) printReply(sampleNumber int, decoded worker.Record, reply sampleReply, showsPosition bool) {
	if reply.isDryRun() {
		p.printf("%d: not called\n", sampleNumber)
	} else {
		p.printf("%d: %s in %s\n", sampleNumber, reply.getOutcome(), roundDuration(reply.duration))
	}
	if showsPosition {
		p.printField("record", fmt.Sprintf("%s:%d:%d", decoded.Topic, decoded.Partition, decoded.Offset))
	}
	if decoded.Key != nil {
		p.printField("key", formatValue(decoded.Key))
	}
	p.printField("value", formatValue(decoded.Value))
	if reply.exchange != nil {
		p.redactor = reply.exchange.Redactor
		p.printExchange(reply.exchange, decoded.Value, reply.Results)
	}
	switch {
	case reply.isDryRun():
	case reply.Err != nil:
		p.printf("   error   %s\n", text.Sanitize(redactValue(p.configRedactor, []byte(reply.Err.Error())), 0))
	case len(reply.Results) == 0:
		p.printField("result", "(none)")
	}
	for _, result := range reply.Results {
		p.printResult(result)
	}
}

// printExchange omits a request that is only the value, and a reply that is only the result.
func (p *printer) printExchange(exchange *middleware.Exchange, value []byte, results []worker.Result) {
	trace, label := exchange.Trace, "request"
	for _, line := range trace.RequestLines {
		p.printField(label, line)
		label = ""
	}
	if len(trace.RequestBody) > 0 && (len(trace.RequestLines) > 0 || !bytes.Equal(trace.RequestBody, value)) {
		p.printField(label, formatValue(redactValue(p.configRedactor, trace.RequestBody)))
	}
	label = "reply"
	if exchange.ReplyStatus != 0 {
		p.printField(label, fmt.Sprint(exchange.ReplyStatus, " ", http.StatusText(exchange.ReplyStatus)))
		label = ""
	}
	isResult := len(results) == 1 && bytes.Equal(bytes.TrimSuffix(trace.ReplyBody, []byte("\n")), results[0].Value)
	if len(trace.ReplyBody) > 0 && (exchange.ReplyStatus != 0 || !isResult) {
		p.printField(label, p.formatRedacted(trace.ReplyBody))
	}
}

func (p *printer) printResult(result worker.Result) {
	p.printField("result", p.formatRedacted(result.Value))
	if result.NullKey {
		p.printField("", "with no key")
	} else if result.Key != nil {
		p.printField("", "with key "+p.formatRedacted(result.Key))
	}
	for _, header := range result.Headers {
		p.printField("", "with header "+header.Key+": "+p.formatRedacted(header.Value))
	}
}

func (p *printer) formatRedacted(value []byte) string {
	return formatValue(redactValue(p.configRedactor, redactValue(p.redactor, value)))
}

func redactValue(redactor *strings.Replacer, value []byte) []byte {
	if redactor == nil || len(value) == 0 {
		return value
	}
	return []byte(redactor.Replace(string(value)))
}

func formatValue(value []byte) string {
	switch {
	case value == nil:
		return "(tombstone)"
	case len(value) == 0:
		return "(empty)"
	}
	return text.Sanitize(value, maxDisplayBytes)
}

// roundDuration rounds d to three significant digits.
func roundDuration(d time.Duration) time.Duration {
	unit := time.Nanosecond
	for d/unit >= 1000 {
		unit *= 10
	}
	return d.Round(unit)
}
