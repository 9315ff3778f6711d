package main

import (
	"net/http"
	"slices"
	"time"
)

const latencyRate = 5000 // latencyRate is every contender's load in the latency row, in records per second.

var (
	noDelayLoad = load{recordCount: 3_000_000, valueSize: 200, keyCount: 1000, partitionCount: 4}

	httpFlags         = []string{"--http", "{service}"}
	batchFlags        = []string{"--simulate", "0", "--batch", "256"}
	singleRecordFlags = []string{"--simulate", "0"}

	// Both tables use these trials.
	copyLoopTrial = newRateTrial(newCopyLoop(), noDelayLoad)
	batchTrial    = newRateTrial(weir{workerFlags: batchFlags}.toContender(), noDelayLoad)
)

func modifyLoad(l load, change func(*load)) load {
	change(&l)
	return l
}

func newEfficiencyTrial(c contender, l load) *trial {
	return &trial{contender: c, load: l, measure: measureEfficiency}
}

func newRateTrial(c contender, l load) *trial {
	return &trial{contender: c, load: l, measure: measureRate}
}

func newLatencyTrial(c contender) *trial {
	return &trial{contender: c, load: modifyLoad(noDelayLoad, func(l *load) { l.recordCount = 0 }), measure: measureLatency}
}

func newStandalone(flags ...string) contender {
	return weir{isStandalone: true, workerFlags: flags}.toContender()
}

// newPeerRows returns the rows that compare Weir with its peers.
func newPeerRows() []row {
	return slices.Concat(newFailureRows(), newSlowServiceRows(), newFastPathRows())
}

// newFailureRows returns the rows in which some records fail, or one key has a backlog.
func newFailureRows() []row {
	hanging := failureScenario{recordCount: 8000, window: 6 * time.Second, getResponse: respondToShare(100, response{hangs: true})}
	unavailable := failureScenario{recordCount: 8000, window: 3 * time.Second, getResponse: respondToShare(20, response{status: http.StatusServiceUnavailable})}
	hotKey := failureScenario{
		recordCount: 101_500, window: 4 * time.Second, hasDeadline: true,
		isHotKey: func(index, recordCount int) bool { return index < recordCount*1000/1015 },
	}
	hotKeyTrials := hotKey.newTrials(200_000) // Parallel Consumer reaches the other keys only if it buffers the whole backlog.
	return []row{
		{"hanging", "1% of records hang until a 2 s timeout", rate, hanging.newTrials(4096)},
		{"unavailable", "5% of records always get 503", rate, unavailable.newTrials(4096)},
		{"hot-key", "1,500 keys behind 100,000 records of one key", completionTime, hotKeyTrials},
		{"hot-key", "", memory, hotKeyTrials},
	}
}

func newSlowServiceRows() []row {
	// Extra threads and a large buffer keep Parallel Consumer's slots full.
	contenders := []contender{
		newStandalone(httpFlags...), newBento("http.yaml", 20*time.Millisecond),
		parallelConsumer{threads: 2 * defaultSlots, buffer: 4096, http: true}.toContender(),
	}
	steadyLoad := load{
		recordCount: 3200, valueSize: 200, keyCount: 1000, partitionCount: 4,
		delay: delay{usual: 10 * time.Millisecond, slow: 50 * time.Millisecond, slowInterval: 5},
	}
	slowTailLoad := modifyLoad(steadyLoad, func(l *load) { l.recordCount, l.delay.slow, l.delay.slowInterval = 100_000, 2*time.Second, 200 })
	var steady, slowTail []*trial
	for _, c := range contenders {
		steady = append(steady, newEfficiencyTrial(c, steadyLoad))
		// The window covers one of Bento's batches, from its start until its last slow call ends.
		slowTail = append(slowTail, newSlotUsageTrial(c, slowTailLoad, min(c.warmUp, 2*time.Second), 7*time.Second))
	}
	return []row{
		{"slow-tail", "1 call in 200 takes 2 s, long backlog", slotUsage, slowTail},
		{"slow-tail", "", rate, slowTail},
		{"steady", "1 call in 5 takes 50 ms", efficiency, steady},
		{"steady", "", cpu, steady},
		{"steady", "", memory, steady},
	}
}

func newFastPathRows() []row {
	bentoCopy := newRateTrial(newBento("copy.yaml", 10*time.Millisecond), noDelayLoad)
	avroLoad := modifyLoad(noDelayLoad, func(l *load) { l.recordCount, l.format = 1_000_000, newAvroFormat() })
	avroFlags := slices.Concat(batchFlags, []string{"--schema-registry", "{registry}", "--request", orderMapping, "--sink-schema", invoiceSubject})
	return []row{
		{"instant", "Instant HTTP replies", rate, []*trial{
			newRateTrial(newStandalone(httpFlags...), noDelayLoad), newRateTrial(newBento("shards.yaml", 20*time.Millisecond), noDelayLoad),
		}},
		{"batch-standalone", "No-op handler, batches of 256", rate, []*trial{newRateTrial(newStandalone(batchFlags...), noDelayLoad), bentoCopy, copyLoopTrial}},
		{"batch", "The same, as two processes", rate, []*trial{batchTrial, bentoCopy, copyLoopTrial}},
		{"avro", "Avro to JSON, a mapping, and back", rate, []*trial{
			newRateTrial(newStandalone(avroFlags...), avroLoad), newRateTrial(newBento("avro.yaml", 10*time.Millisecond), avroLoad),
		}},
		{"latency", "No-op handler at 5,000/s", p99, []*trial{
			newLatencyTrial(newStandalone(singleRecordFlags...)),
			newLatencyTrial(newBento("copy.yaml", time.Millisecond)),
			newLatencyTrial(parallelConsumer{threads: 256, buffer: 20_000}.toContender()),
			newLatencyTrial(newCopyLoop("-flush")),
		}},
	}
}
