package main

import (
	"context"
	"math/rand/v2"
	"time"
)

const (
	failureCallTime = 10 * time.Millisecond
	// callTimeout is every contender's timeout for one call in the failure rows.
	callTimeout = 2 * time.Second
)

// A failureScenario is a backlog in one partition, and the service's responses to it. In its
// functions, index is a record's index in the backlog, and recordCount the backlog's length.
type failureScenario struct {
	recordCount int
	// window is the length of the measurement. If hasDeadline is set, the measurement ends earlier,
	// once every measured record has succeeded.
	window      time.Duration
	hasDeadline bool

	// getResponse returns the response to every call for a record. Default: success.
	getResponse func(index, recordCount int) response
	// isHotKey selects the records that share one key, and are not measured. Default: none.
	isHotKey func(index, recordCount int) bool
}

// respondToShare returns a getResponse that fails a fixed pseudorandom record in every interval.
func respondToShare(interval int, failure response) func(int, int) response {
	return func(index, _ int) response {
		if index%interval == rand.New(rand.NewPCG(uint64(index/interval), 3)).IntN(interval) {
			return failure
		}
		return response{}
	}
}

func (s failureScenario) newTrial(c contender) *trial {
	return &trial{
		contender: c,
		load:      load{recordCount: s.recordCount, valueSize: 200, partitionCount: 1, delay: delay{usual: failureCallTime}},
		measure:   func(ctx context.Context, r *run) (sample, error) { return measureFailures(ctx, r, s) },
	}
}

// newTrials returns trials of Weir, Bento, and Parallel Consumer with a buffer of bufferSize records.
func (s failureScenario) newTrials(bufferSize int) []*trial {
	return []*trial{
		s.newTrial(newStandalone("--http", "{service}", "--timeout", callTimeout.String())),
		s.newTrial(newBento("failures.yaml", 20*time.Millisecond)),
		s.newTrial(parallelConsumer{threads: 2 * defaultSlots, buffer: bufferSize, attempts: 7, http: true}.toContender()),
	}
}
