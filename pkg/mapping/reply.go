package mapping

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/weirbridge/weir/internal/adapter/expr"
	"github.com/weirbridge/weir/internal/adapter/middleware"
	"github.com/weirbridge/weir/internal/record"
	"github.com/weirbridge/weir/internal/text"
	"github.com/weirbridge/weir/internal/tlsauth"
	"github.com/weirbridge/weir/pkg/worker"
)

// maxQuotedBytes limits the text of a reply in an error.
const maxQuotedBytes = 512

// A replyMapping converts a reply to an outcome and results. Any field may be nil.
type replyMapping struct {
	conditions  []condition
	result, key *expr.Expression
	headers     []headerTemplate
}

// A condition classifies the replies for which its expression is true.
type condition struct {
	flag       string
	expression *expr.Expression
	class      error
}

func (c *compiler) compileReply(config *Config) replyMapping {
	reply := replyMapping{
		result:  c.compileExpression("--result", config.Result, absentBeforeResult),
		key:     c.compileExpression("--result-key", config.ResultKey, 0),
		headers: c.compileHeaders("--result-header", config.ResultHeaders, expr.Text, tlsauth.ExpandSetting, 0),
	}
	addCondition := func(flag, source string, class error) {
		if expression := c.compileExpression(flag, source, absentBeforeResult); expression != nil {
			reply.conditions = append(reply.conditions, condition{flag, expression, class})
		}
	}
	addCondition("--unavailable-when", config.UnavailableWhen, worker.ErrUnavailable)
	addCondition("--reject-when", config.RejectWhen, worker.ErrRejected)
	for _, header := range reply.headers {
		if strings.HasPrefix(strings.ToLower(header.name), "weir-") {
			c.fail("--result-header: %s is reserved, like all names that start with weir-", header.name)
		}
	}
	return reply
}

// A call is the state of one record after the inner handler has returned.
type call struct {
	*mapper
	record   worker.Record
	input    *expr.Input
	exchange *middleware.Exchange
	// current is the input's .reply.
	current expr.Reply
	// outputBytes is the total size of the values, keys and headers that the mapping has produced.
	outputBytes int
	// hasMappedResult is false for a tombstone that skips the mapping, and for a call that is not done.
	hasMappedResult bool
}

func (m *mapper) mapReply(ctx context.Context, source worker.Record, input *expr.Input, reply worker.Reply) worker.Reply {
	c := call{mapper: m, record: source, input: input, exchange: middleware.GetExchange(ctx)}
	if !m.isBatch && c.exchange.HasReply {
		c.current = expr.Reply{Status: c.exchange.ReplyStatus, Header: c.exchange.ReplyHeader, Body: c.exchange.ReplyBody, IsScalarText: c.exchange.IsFramed}
	}
	input.SetReply(c.current)
	if reply = c.convertReply(reply); c.hasMappedResult {
		m.guard.ObserveResult(reply.Err)
	} else {
		m.guard.ObserveNoResult()
	}
	return reply
}

func (c *call) convertReply(reply worker.Reply) worker.Reply {
	if reply.Err != nil {
		return worker.Reply{Err: c.classifyError(reply.Err)}
	}
	if len(reply.Results) == 0 {
		if err := c.classifySuccess(); err != nil {
			return worker.Reply{Err: err}
		}
		if c.reply.result == nil || c.isUnmappedTombstone() {
			return reply
		}
		c.setReplyBody(nil) // The body of a 404 that counts as done is not data.
		return c.newReply(c.appendResults(nil, worker.Result{Value: []byte{}}))
	}
	var results []worker.Result
	for _, result := range reply.Results {
		c.setReplyBody(result.Value)
		if err := c.classifySuccess(); err != nil {
			return worker.Reply{Err: err}
		}
		var err error
		if results, err = c.appendResults(results, result); err != nil {
			return c.newReply(nil, err)
		}
	}
	return c.newReply(results, nil)
}

func (c *call) setReplyBody(body []byte) {
	c.current.Body = body
	c.input.SetReply(c.current)
}

// newReply rejects the record if err is set, since the call has had its effect and a retry would
// repeat it. OutcomeUnknown makes the rejection final, and gives a replay the same idempotency key.
func (c *call) newReply(results []worker.Result, err error) worker.Reply {
	c.hasMappedResult = err != nil || !c.isUnmappedTombstone()
	if err != nil {
		return worker.Reply{Err: worker.OutcomeUnknown(worker.Reject(fmt.Errorf("the call succeeded, but its result could not be mapped: %w", c.redactError(err))))}
	}
	return worker.Reply{Results: results}
}

// classifySuccess returns the error of the first condition that matches. A reply that a
// condition cannot read is a failure, like a truncated one, since it may come from an outage.
func (c *call) classifySuccess() error {
	for _, condition := range c.reply.conditions {
		isMatch, err := condition.expression.EvaluateCondition(c.input)
		if err != nil {
			return worker.OutcomeUnknown(c.redactError(err))
		} else if isMatch {
			return condition.newError(c.quoteReply(), nil)
		}
	}
	return nil
}

// classifyError tests an HTTP error response. Unless a condition reads the status, it cannot
// override a specific outcome: `.reply.body.code != 0` is also true of an outage's 503.
func (c *call) classifyError(original error) error {
	if c.current.Status == 0 {
		return original
	}
	isPlainFailure := len(c.current.Body) > 0
	for _, class := range []error{worker.ErrRejected, worker.ErrUnavailable, worker.ErrOutcomeUnknown, worker.ErrConflict} {
		isPlainFailure = isPlainFailure && !errors.Is(original, class)
	}
	for _, condition := range c.reply.conditions {
		if !isPlainFailure && !condition.expression.Names(expr.FieldReplyStatus) {
			continue
		}
		// An error response need not have the shape that the condition expects.
		if isMatch, _ := condition.expression.EvaluateCondition(c.input); isMatch {
			return condition.newError(original.Error(), original)
		}
	}
	return original
}

// newError keeps the delay and the ErrOutcomeUnknown marker of original, which may be nil.
func (c condition) newError(detail string, original error) error {
	err := fmt.Errorf("%s matched: %s", c.flag, detail)
	if errors.Is(original, worker.ErrOutcomeUnknown) {
		err = worker.OutcomeUnknown(err)
	}
	if errors.Is(c.class, worker.ErrRejected) {
		return worker.Reject(err)
	}
	return worker.RetryAfter(err, record.GetRetryAfter(original))
}

func (c *call) redactText(message string) string {
	if c.exchange.Redactor == nil {
		return message
	}
	return c.exchange.Redactor.Replace(message)
}

func (c *call) quoteReply() string {
	if len(c.current.Body) == 0 {
		return "the reply is empty"
	}
	return text.Sanitize(c.redactText(strings.TrimSpace(string(c.current.Body))), maxQuotedBytes)
}

// redactError hides credentials in an evaluation error. jq truncates the values that it quotes,
// so if the reply has a credential, the redacted reply replaces jq's message.
func (c *call) redactError(err error) error {
	if body := string(c.current.Body); c.redactText(body) != body {
		flag, _, _ := strings.Cut(err.Error(), ": ")
		return fmt.Errorf("%s: the evaluation failed for the reply %s", flag, c.quoteReply())
	}
	return errors.New(c.redactText(err.Error()))
}
