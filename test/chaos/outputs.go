package main

import (
	"context"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirbridge/weir/internal/kafka"
	"github.com/weirbridge/weir/internal/testutil/audit"
)

// checkOutputs checks the read-committed records of the dead-letter and sink topics. It also returns
// each incident's count of valid records with a dead letter.
func (r *run) checkOutputs() (audit.SinkCounts, map[*incident]int) {
	policy := audit.AllowAnyDuplicates
	if r.ExactlyOnce {
		policy = audit.ForbidDuplicates
	}
	checker := audit.NewSinkChecker(r.records.getKeyLimit(), policy)
	hasDeadLetter := map[int]bool{}
	r.readOutputs(deadLetterTopic, func(id int) {
		hasDeadLetter[id] = true
		checker.AddDeadLetter(r.records[id].getID())
	})
	r.readOutputs(sinkTopic, func(id int) { checker.AddResult(r.records[id].getID()) })
	for _, record := range r.records {
		checker.RequireOutput(record.getID())
	}
	r.cancelOnError(checker.Check())
	return checker.Counts, r.service.checkDeadLetters(hasDeadLetter, r.faultIntervals)
}

// readOutputs checks the value of each record in topic, and passes its source index to add.
// It reads up to the high watermark, so it waits for any open transaction to end.
func (r *run) readOutputs(topic string, add func(id int)) {
	ctx, cancel := context.WithTimeout(r.ctx, 5*time.Minute)
	defer cancel()
	cluster, err := kafka.Open(strings.Split(r.topology.Brokers, ","), "", nil)
	if err != nil {
		r.cancelOnError(err)
		return
	}
	isDeadLetter := topic == deadLetterTopic
	r.cancelOnError(cluster.ReadTopic(ctx, topic, kafka.HighWatermark, func(output *kgo.Record) {
		value, isResult := strings.CutPrefix(string(output.Value), resultPrefix)
		id, isValid := r.records.parse(value)
		isExpected := isRejected(id) == isDeadLetter
		if !isExpected && isDeadLetter {
			r.service.withLock(func() { isExpected = r.service.incidentsByRecord[id] != nil })
		}
		if !isValid || isResult == isDeadLetter || !isExpected {
			r.reportViolation(audit.ResultValues, "%s has the value %q, which matches no handler response", audit.GetPosition(output), output.Value)
			return
		}
		add(id)
	}))
}
