package consumer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"sync/atomic"
	"time"

	"github.com/cespare/xxhash/v2"
	"go.uber.org/zap"

	"github.com/weirbridge/weir/internal/adapter/expr"
	"github.com/weirbridge/weir/internal/adapter/registry"
	"github.com/weirbridge/weir/internal/cli/usage"
	"github.com/weirbridge/weir/internal/record"
	"github.com/weirbridge/weir/internal/stage/offsetmap"
	"github.com/weirbridge/weir/internal/stage/scheduler"
	"github.com/weirbridge/weir/internal/wire"
)

const (
	// registryWaitTime bounds how long a schema lookup delays the records of other partitions.
	registryWaitTime = 250 * time.Millisecond
	// registryRetryDelay is how long a partition waits after a failed schema lookup.
	registryRetryDelay = time.Second
	// tenantWarningDuration is how long the status reports an error of --fair-by.
	tenantWarningDuration = time.Minute
)

var (
	nullComparisonPattern = regexp.MustCompile(`\.value\s*[!=]=\s*null\b|\bnull\s*[!=]=\s*\.value($|[^.\[\w])`)
	clockFunctionPattern  = regexp.MustCompile(`(^|[^.\w"$])(now|localtime|strflocaltime)\b`)
)

// EvaluatorConfig holds the values of the flags that an Evaluator implements.
type EvaluatorConfig struct {
	Filter, FairBy              string
	SchemaRegistry, KafkaConfig string
	OrderByKey                  bool
	Log                         *zap.Logger
}

// An Evaluator evaluates --filter and --fair-by for fetched records. It is safe for concurrent
// use. It can block, so it must not be called with the scheduler lock held.
type Evaluator struct {
	filter, fairBy *expr.Expression // Either may be nil.
	registry       *registry.Client // registry is nil unless an expression needs --schema-registry, and it is set.
	log            *zap.Logger
	// filtersTombstones is true if filter compares .value with null, or does not read it.
	filtersTombstones bool
	tenantScheme      uint64

	lastRegistryError, lastTenantError atomic.Pointer[timedError]
}

type timedError struct {
	err error
	at  time.Time
}

// NewEvaluator returns nil if config has no expression. It does no network I/O.
func NewEvaluator(config EvaluatorConfig) (e *Evaluator, err error) {
	if config.Filter == "" && config.FairBy == "" {
		return nil, nil
	}
	e = &Evaluator{log: config.Log}
	if config.Filter != "" {
		if e.filter, err = compileStageExpression("--filter", config.Filter); err != nil {
			return nil, err
		}
		e.filtersTombstones = !e.filter.Reads(expr.FieldValue) || nullComparisonPattern.MatchString(config.Filter)
	}
	if config.FairBy != "" {
		if e.fairBy, err = compileStageExpression("--fair-by", config.FairBy); err != nil {
			return nil, err
		}
		if match := clockFunctionPattern.FindStringSubmatch(config.FairBy); match != nil {
			return nil, usage.Errorf("--fair-by cannot use %s, because a record must have the same tenant whenever it is read", match[2])
		}
		usesRegistry := config.SchemaRegistry != "" && e.fairBy.Reads(expr.FieldKey|expr.FieldValue)
		e.tenantScheme = offsetmap.NewTenantScheme(fmt.Sprintf("%t %t %s", config.OrderByKey, usesRegistry, config.FairBy))
	}
	if config.SchemaRegistry != "" && e.readsField(expr.FieldKey|expr.FieldValue) {
		if e.registry, err = registry.Open(config.SchemaRegistry, config.KafkaConfig, config.Log); err != nil {
			return nil, err
		}
	}
	return e, nil
}

func compileStageExpression(flag, source string) (*expr.Expression, error) {
	expression, err := expr.Compile(flag, source)
	if err != nil {
		return nil, usage.Errorf("%v", err)
	}
	if expression.Names(expr.FieldReply | expr.FieldAttempt) {
		return nil, usage.Errorf("%s is evaluated before any call, so it cannot read .reply or .attempt", flag)
	}
	return expression, nil
}

// Close releases the registry client. e may be nil.
func (e *Evaluator) Close() {
	if e != nil && e.registry != nil {
		e.registry.Close()
	}
}

// GetTenantScheme returns scheduler.Config.TenantScheme. e may be nil.
func (e *Evaluator) GetTenantScheme() uint64 {
	if e == nil {
		return 0
	}
	return e.tenantScheme
}

// ListWarnings returns the status warnings at now. e may be nil.
func (e *Evaluator) ListWarnings(now time.Time) []string {
	if e == nil {
		return nil
	}
	if last := e.lastTenantError.Load(); last != nil && now.Sub(last.at) < tenantWarningDuration {
		return []string{fmt.Sprintf("Records for which --fair-by fails share one tenant. Last error: %v", last.err)}
	}
	return nil
}

func (e *Evaluator) readsField(field expr.Field) bool {
	return e.filter != nil && e.filter.Reads(field) || e.fairBy != nil && e.fairBy.Reads(field)
}

// newLookupContext returns the context for the schema lookups of one chunk of records.
func (e *Evaluator) newLookupContext() (context.Context, context.CancelFunc) {
	waitTime := registryWaitTime
	if e.findRecentRegistryError() != nil {
		waitTime = 0 // Otherwise each waiting partition would add registryWaitTime to a poll.
	}
	return context.WithTimeout(context.Background(), waitTime)
}

// findRecentRegistryError returns the error of a lookup in the current round of retries, or nil.
func (e *Evaluator) findRecentRegistryError() error {
	if last := e.lastRegistryError.Load(); last != nil && time.Since(last.at) < registryRetryDelay/2 {
		return last.err
	}
	return nil
}

// evaluateRecord sets the fields of result that depend on the expressions. result.Key must be
// set. An error is a registryError, and means that the record must be read again later.
func (e *Evaluator) evaluateRecord(ctx context.Context, source *scheduler.Source, content *wire.Content, result *scheduler.Record) error {
	input := expr.Input{
		Topic: source.Topic, Partition: source.Index, Offset: content.Offset, Timestamp: time.UnixMilli(content.TimestampMs),
		Key: content.Key, Value: content.Value, Headers: content.Headers,
	}
	if e.readsField(expr.FieldIdempotencyKey) {
		input.IdempotencyKey = content.ResolveIdempotencyKey(source.IdempotencyPrefix)
	}
	failedFields, decodeErr := e.decodeInput(ctx, &input)
	if errors.Is(decodeErr, record.ErrUnavailable) {
		if recent := e.findRecentRegistryError(); recent != nil {
			return registryError{recent}
		}
		e.lastRegistryError.Store(&timedError{decodeErr, time.Now()})
		return registryError{decodeErr}
	}

	switch {
	case e.filter == nil:
	case failedFields != 0 && e.filter.Reads(failedFields):
		result.FilterError = wire.Truncate("--filter: "+decodeErr.Error(), wire.MaxErrorBytes)
	default:
		isMatch, err := e.matchRecord(&input)
		if result.IsFiltered = !isMatch && err == nil; err != nil {
			result.FilterError = err.Error()
		}
	}
	switch {
	case e.fairBy == nil:
	case failedFields != 0 && e.fairBy.Reads(failedFields):
		result.Tenant = scheduler.UnknownTenant // The schema may be registered before the next read.
		e.reportTenantError(fmt.Errorf("--fair-by: %w", decodeErr))
	default:
		result.Tenant = e.computeTenant(&input, result.Key != scheduler.Unordered)
	}
	return nil
}

// decodeInput decodes the registry-framed fields that an expression reads. failedFields are
// those for which that returned an error.
func (e *Evaluator) decodeInput(ctx context.Context, input *expr.Input) (failedFields expr.Field, err error) {
	if e.registry == nil {
		return 0, nil
	}
	var keyErr, valueErr error
	if e.readsField(expr.FieldKey) {
		if input.Key, keyErr = e.registry.DecodeKey(ctx, input.Topic, input.Key, input.Headers); keyErr != nil {
			failedFields |= expr.FieldKey
		}
	}
	if e.readsField(expr.FieldValue) {
		var value []byte
		if value, valueErr = e.registry.DecodeValue(ctx, input.Value, input.Headers); valueErr != nil {
			failedFields |= expr.FieldValue
		} else {
			input.Value = value // After an error, a nil Value would look like a tombstone.
		}
	}
	if errors.Is(keyErr, record.ErrUnavailable) {
		return failedFields, keyErr
	}
	return failedFields, cmp.Or(valueErr, keyErr)
}

// readsFramedField reports whether expression reads a field that needs --schema-registry, which
// is not set.
func (e *Evaluator) readsFramedField(expression *expr.Expression, input *expr.Input) bool {
	return e.registry == nil && (expression.Reads(expr.FieldValue) && registry.IsFramed(input.Value, input.Headers) ||
		expression.Reads(expr.FieldKey) && registry.IsFramed(input.Key, nil))
}

func (e *Evaluator) matchRecord(input *expr.Input) (isMatch bool, err error) {
	isMatch, err = e.filter.EvaluateCondition(input)
	switch {
	case isMatch && err == nil:
		return true, nil
	case e.readsFramedField(e.filter, input):
		return false, errors.New("--filter cannot read the record: " + registry.Hint)
	case input.Value == nil && !e.filtersTombstones:
		return e.dependsOnValueField(input), nil
	}
	return false, err
}

// dependsOnValueField reports whether the filter's result for a tombstone depends on a field of
// the value. Such a tombstone may delete a record that matched, so it must be delivered.
//
// Selecting a field of null gives null, but selecting one of false is an error. "?" hides that
// error, so the test is that the filter has a definite negative result.
func (e *Evaluator) dependsOnValueField(tombstone *expr.Input) bool {
	output, err := e.filter.EvaluateAll(&expr.Input{
		Topic: tombstone.Topic, Partition: tombstone.Partition, Offset: tombstone.Offset, Timestamp: tombstone.Timestamp,
		Key: tombstone.Key, Value: []byte("false"), Headers: tombstone.Headers, IdempotencyKey: tombstone.IdempotencyKey,
	})
	return err != nil || len(output) != 1 || output[0] != false
}

// computeTenant returns a scheduler.Record.Tenant. Commits store it, so the hash must never change.
func (e *Evaluator) computeTenant(input *expr.Input, isOrdered bool) uint32 {
	var name []byte
	value, err := e.fairBy.Evaluate(input)
	if err == nil {
		name, err = expr.Encode(value)
	}
	switch {
	case input.Value == nil && (name == nil || e.fairBy.Reads(expr.FieldValue)) && isOrdered:
		return scheduler.NoTenant // A tombstone must not overtake the records that it deletes.
	case err != nil && e.readsFramedField(e.fairBy, input):
		e.reportTenantError(errors.New("--fair-by cannot read the record: " + registry.Hint))
	case err != nil:
		e.reportTenantError(err)
	}
	return max(uint32(xxhash.Sum64(name)), scheduler.MinTenant)
}

func (e *Evaluator) reportTenantError(err error) {
	// The log omits err, which may quote the record.
	if last := e.lastTenantError.Swap(&timedError{err, time.Now()}); last == nil || time.Since(last.at) > tenantWarningDuration {
		e.log.Warn("--fair-by failed for a record; `processor1 status` shows the error")
	}
}

// A registryError says that a partition waits for the schema registry.
type registryError struct{ cause error }

func (e registryError) Error() string {
	return "--filter or --fair-by needs the schema registry: " + e.cause.Error()
}
