package handlerflags

import (
	"context"
	"math"
	"math/rand/v2"
	"strconv"
	"strings"
	"time"

	"github.com/weirbridge/weir/internal/cli/usage"
	"github.com/weirbridge/weir/pkg/worker"
)

// A simulator returns the record's value after a delay selected randomly by weight.
type simulator struct {
	delays      []weightedDelay
	totalWeight float64
}

type weightedDelay struct {
	duration time.Duration
	weight   float64
}

// parseSimulator parses a list such as "1s:80,5s:20". The default weight is 1.
func parseSimulator(spec string) (*simulator, error) {
	s := &simulator{}
	for part := range strings.SplitSeq(spec, ",") {
		durationText, weightText, hasWeight := strings.Cut(part, ":")
		duration, err := time.ParseDuration(strings.TrimSpace(durationText))
		if err != nil || duration < 0 {
			return nil, usage.Errorf("--simulate: %q is not a duration; write durations with a unit, as in 20ms or 1s:80,5s:20", durationText)
		}
		weight := 1.0
		if hasWeight {
			weight, err = strconv.ParseFloat(strings.TrimSpace(weightText), 64)
			if err != nil || !(weight >= 0) {
				return nil, usage.Errorf("--simulate: %q is not a weight; write a number, as in 1s:80,5s:20", weightText)
			}
		}
		s.delays = append(s.delays, weightedDelay{duration, weight})
		s.totalWeight += weight
	}
	if s.totalWeight == 0 || math.IsInf(s.totalWeight, 0) {
		return nil, usage.Errorf("--simulate: the weights must add up to a finite number above 0, as in 1s:80,5s:20")
	}
	return s, nil
}

// selectDelay maps a fraction in [0, 1) to a delay.
func (s *simulator) selectDelay(fraction float64) time.Duration {
	remainingWeight := fraction * s.totalWeight
	lastIndex := len(s.delays) - 1
	for _, d := range s.delays[:lastIndex] {
		if remainingWeight -= d.weight; remainingWeight < 0 {
			return d.duration
		}
	}
	return s.delays[lastIndex].duration
}

func (s *simulator) Handle(ctx context.Context, record worker.Record) ([]worker.Result, error) {
	if duration := s.selectDelay(rand.Float64()); duration > 0 {
		select {
		case <-time.After(duration):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return []worker.Result{{Value: record.Value}}, nil
}
