package main

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
)

// A metric is a measured quantity.
type metric struct {
	name, unit    string
	decimals      int
	lowerIsBetter bool
}

var (
	efficiency       = metric{name: "share of the limit", unit: "%", decimals: 1}
	slotUsage        = metric{name: "slots in use", unit: "%", decimals: 1}
	rate             = metric{name: "rate", unit: "/s"}
	replayRate       = metric{name: "replay rate", unit: "/s"}
	cpu              = metric{name: "CPU per record", unit: " µs", decimals: 1, lowerIsBetter: true}
	memory           = metric{name: "peak memory", unit: " MB", lowerIsBetter: true}
	p50              = metric{name: "p50", unit: " ms", decimals: 1, lowerIsBetter: true}
	p99              = metric{name: "p99", unit: " ms", decimals: 1, lowerIsBetter: true}
	completionTime   = metric{name: "completion time", unit: " s", decimals: 2, lowerIsBetter: true}
	finished         = metric{name: "finished"}
	unfinished       = metric{name: "unfinished"}
	deadLetters      = metric{name: "dead letters"}
	validDeadLetters = metric{name: "valid dead letters"}
	runTime          = metric{name: "run time", unit: " s", decimals: 1}

	allMetrics = []metric{completionTime, slotUsage, finished, unfinished, deadLetters, validDeadLetters, efficiency, p50, p99, rate, replayRate, cpu, memory, runTime}
)

// MarshalText makes a metric usable as a JSON object's key.
func (m metric) MarshalText() ([]byte, error) { return []byte(m.name), nil }

// UnmarshalText selects the metric with the given name.
func (m *metric) UnmarshalText(name []byte) error {
	index := slices.IndexFunc(allMetrics, func(known metric) bool { return known.name == string(name) })
	if index < 0 {
		return fmt.Errorf("unknown metric %q", name)
	}
	*m = allMetrics[index]
	return nil
}

func (m metric) formatNumber(value float64) string {
	if m.decimals == 0 {
		return humanize.Comma(int64(math.Round(value)))
	}
	return fmt.Sprintf("%.*f", m.decimals, value)
}

func (m metric) format(value float64) string { return m.formatNumber(value) + m.unit }

// computeRatio returns a value above 1 if weirValue is better than otherValue.
func (m metric) computeRatio(weirValue, otherValue float64) float64 {
	if m.lowerIsBetter {
		return otherValue / weirValue
	}
	return weirValue / otherValue
}

// A sample holds one run's value for each metric.
type sample map[metric]float64

func (s sample) String() string {
	var parts []string
	for _, m := range allMetrics {
		if value, ok := s[m]; ok {
			parts = append(parts, m.name+" "+m.format(value))
		}
	}
	return strings.Join(parts, ", ")
}

type summary struct{ median, low, high float64 }

func (s *store) summarize(t *trial, m metric) (summary, bool) {
	var values []float64
	for _, run := range s.runs[t.getID()] {
		if value, ok := run.Sample[m]; ok {
			values = append(values, value)
		}
	}
	if len(values) == 0 {
		return summary{}, false
	}
	return summary{computeQuantile(values, 0.5), slices.Min(values), slices.Max(values)}, true
}

// computeQuantile sorts values in place, and interpolates linearly between adjacent ones.
func computeQuantile(values []float64, q float64) float64 {
	slices.Sort(values)
	rank, fraction := math.Modf(q * float64(len(values)-1))
	below, above := values[int(rank)], values[min(int(rank)+1, len(values)-1)]
	return below + fraction*(above-below)
}
