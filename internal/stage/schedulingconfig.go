package stage

import (
	"maps"
	"slices"

	"github.com/weirbridge/weir/internal/cli/usage"
	"github.com/weirbridge/weir/internal/stage/consumer"
)

// validateScheduling checks the fields that select which records run, and which run first.
func (c *Config) validateScheduling() error {
	for _, topic := range slices.Sorted(maps.Keys(c.Priorities)) {
		if !slices.Contains(c.Topics, topic) {
			return usage.Errorf("--priority names %q, which is not a --topic", topic)
		}
	}
	if c.LatestOnly && c.Order != OrderKey {
		return usage.Errorf("--latest-only needs --order key, not %s", c.Order)
	}
	if c.FairBy != "" && c.Order == OrderPartition {
		return usage.Errorf("--fair-by reorders a partition's records, so it needs --order key or none")
	}
	return nil
}

// newEvaluator returns nil if c has no expression.
func (c *Config) newEvaluator() (*consumer.Evaluator, error) {
	return consumer.NewEvaluator(consumer.EvaluatorConfig{
		Filter: c.Filter, FairBy: c.FairBy, SchemaRegistry: c.SchemaRegistry, KafkaConfig: c.KafkaConfig, OrderByKey: c.Order == OrderKey, Log: c.Log,
	})
}
