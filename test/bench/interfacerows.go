package main

import (
	"slices"
	"time"
)

// newInterfaceRows returns the rows that compare Weir with a baseline, which is a row's second trial.
func newInterfaceRows() []row {
	return slices.Concat(newSlotUsageRows(), newHandlerRows(), newFeatureRows(), newShapeRows(), newSchedulingRows())
}

func newSlotUsageRows() []row {
	newRow := func(name, title string, w weir, keyCount int, callTime time.Duration) row {
		w.workerFlags = httpFlags
		c := w.toContender()
		parallelism := min(c.slots, keyCount)
		l := load{recordCount: parallelism * int(10*time.Second/callTime), valueSize: 200, keyCount: keyCount, partitionCount: 4, delay: delay{usual: callTime}}
		warmUp := goWarmUp + 5*callTime
		return row{name, title, slotUsage, []*trial{newSlotUsageTrial(c, l, warmUp, rateWindow), newDirectCallTrial(parallelism, l, warmUp)}}
	}
	const manyKeys = 20_000
	return []row{
		newRow("slots-100", "HTTP, 10 ms", weir{slots: 100}, manyKeys, 10*time.Millisecond),
		newRow("slots-1000", "HTTP, 100 ms", weir{slots: 1000}, manyKeys, 100*time.Millisecond),
		newRow("workers-8", "HTTP, 5 ms", weir{workerCount: 8}, manyKeys, 5*time.Millisecond),
		newRow("one-slot", "HTTP, 5 ms", weir{slots: 1}, manyKeys, 5*time.Millisecond),
		newRow("one-key", "HTTP, 2 ms", weir{}, 1, 2*time.Millisecond),
	}
}

func newRateRow(name, title string, w weir, l load, baseline *trial) row {
	return row{name, title, rate, []*trial{newRateTrial(w.toContender(), l), baseline}}
}

func newJSONLoad(isMapped bool) load {
	return modifyLoad(noDelayLoad, func(l *load) { l.recordCount, l.format = 1_000_000, newJSONFormat(isMapped) })
}

func newHandlerRows() []row {
	newRow := func(name, title string, baseline *trial, flags ...string) row {
		return newRateRow(name, title, weir{workerFlags: flags}, noDelayLoad, baseline)
	}
	httpRow := newRow("http", "Instant replies", newDirectCallTrial(defaultSlots, noDelayLoad, goWarmUp), httpFlags...)
	soap := weir{workerFlags: []string{
		"--http", "{service}/soap", "--soap-action", "order", "--request-template", testdataDirectory + "/order.xml",
		"--result", ".reply.body.order | .QUANTITY |= tonumber | .PRICE |= tonumber",
	}}
	directCat := &trial{contender: contender{kind: kindBaseline, name: directCallsName, slots: defaultSlots}, measure: measureDirectCat}
	return []row{
		newRow("single", "No-op handler, no batches", copyLoopTrial, singleRecordFlags...),
		httpRow,
		newRow("http-batch", "256 per request", copyLoopTrial, "--http", "{service}/batch", "--http-batch", "--batch", "256"),
		newRateRow("soap", "Template and result mapping", soap, newJSONLoad(false), httpRow.trials[0]),
		newRow("tcp", "Line framing", httpRow.trials[0], "--tcp", "{tcp}", "--framing", "line"),
		newRow("exec-once", "`cat`", directCat, "--exec", "cat"),
		newRow("exec-batch", "`cat`, 256 per process", copyLoopTrial, "--exec", "cat", "--exec-mode", "batch", "--batch", "256"),
		newRow("exec-stream", "`cat`, echoed ids", copyLoopTrial, "--exec", "cat", "--exec-mode", "stream", "--exec-echo-id"),
		newRow("exec-stream-batch", "The same, `--batch 256`", copyLoopTrial, "--exec", "cat", "--exec-mode", "stream", "--exec-echo-id", "--batch", "256"),
	}
}

var exactlyOnce = weir{workerFlags: batchFlags, stageSink: true, stageFlags: []string{"--exactly-once"}}

// newFeatureRows returns the rows that add one feature to batchTrial, and those for dead letters.
func newFeatureRows() []row {
	withStageFlags := func(flags ...string) weir { return weir{workerFlags: batchFlags, stageFlags: flags} }
	withWorkerFlags := func(flags ...string) weir { return weir{workerFlags: slices.Concat(batchFlags, flags)} }
	const copybook = testdataDirectory + "/order.cpy"
	rejecting := weir{rejectsRecords: true, stageFlags: []string{"--dlt", "{sink}", "--max-consecutive-rejections", "0"}}
	deadLetterTrials := []*trial{
		{contender: rejecting.toContender(), load: modifyLoad(noDelayLoad, func(l *load) { l.recordCount = 300_000 }), measure: measureDeadLettersAndReplay},
		copyLoopTrial,
	}
	return []row{
		newRateRow("mapping", "JSON, five fields", withWorkerFlags("--result", orderMapping), newJSONLoad(true), batchTrial),
		newRateRow("copybook", "JSON to EBCDIC and back", withWorkerFlags("--copybook", copybook, "--reply-copybook", copybook, "--charset", "ibm037"), newJSONLoad(false), batchTrial),
		newRateRow("fair-by", "Ten tenants", withStageFlags("--fair-by", ".key[-1:]"), noDelayLoad, batchTrial),
		newRateRow("group-limits", "Set, never reached", withStageFlags("--group-rate", "10000000", "--group-max-in-flight", "100000"), noDelayLoad, batchTrial),
		newRateRow("tls", "Mutual, worker to stage", weir{workerFlags: batchFlags, tls: true}, noDelayLoad, batchTrial),
		newRateRow("stage-sink", "At least once", weir{workerFlags: batchFlags, stageSink: true}, noDelayLoad, batchTrial),
		newRateRow("exactly-once", "", exactlyOnce, noDelayLoad, batchTrial),
		{"dead-letters", "Every record rejected", rate, deadLetterTrials},
		{"replay", "300,000 dead letters, start to exit", replayRate, deadLetterTrials},
	}
}

func newShapeRows() []row {
	newRow := func(name, title string, change func(*load)) row {
		l := modifyLoad(noDelayLoad, change)
		return newRateRow(name, title, weir{workerFlags: batchFlags}, l, newRateTrial(newCopyLoop(), l))
	}
	return []row{
		newRow("10-kb", "Values", func(l *load) { l.valueSize, l.recordCount = 10_000, 60_000 }),
		newRow("1-mb", "Values", func(l *load) { l.valueSize, l.recordCount = 1_000_000, 600 }),
		newRow("500-partitions", "", func(l *load) { l.partitionCount, l.recordCount = 500, 1_500_000 }),
	}
}
