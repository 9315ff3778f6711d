package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirbridge/weir/internal/kafka"
	"github.com/weirbridge/weir/internal/stage/offsetmap"
	"github.com/weirbridge/weir/internal/status"
	"github.com/weirbridge/weir/internal/testutil/audit"
	"github.com/weirbridge/weir/internal/testutil/proc"
)

// stopAndSummarize stops the pipeline, and prints record counts from the topics. If
// withGuaranteeChecks is set, it also checks concurrency, order and result values.
func (p *pipeline) stopAndSummarize(ctx context.Context, withGuaranteeChecks bool) error {
	if p.stageAddresses.Admin == "" {
		return nil // The demo was interrupted before the stage started.
	}
	ctx, cancel := context.WithTimeout(ctx, waitTimeout)
	defer cancel()
	p.out.printHeading("Stopping. Running calls finish first.")
	if err := p.stopProcesses(ctx, proc.ProducerPackage, proc.WorkerPackage, proc.StagePackage); err != nil {
		return err
	}
	h, err := p.readHistory(ctx)
	if err := errors.Join(err, p.stopProcesses(ctx, proc.BrokerPackage)); err != nil {
		return err
	}

	if withGuaranteeChecks {
		err = p.checkGuarantees(h)
	}
	counts := countRecords(h)
	p.out.printHeading("%s", counts)
	if counts.lost > 0 {
		return errors.Join(err, fmt.Errorf("%d committed records are in neither the sink nor the dead-letter topic", counts.lost))
	}
	return err
}

func (p *pipeline) checkGuarantees(h *audit.History) error {
	var errs []error
	for _, guarantee := range []struct {
		text string
		err  error
	}{
		{fmt.Sprintf("no worker made more than %d calls at once", tourSlots), h.CheckConcurrencyLimit()},
		{"each key's records reached the service in order", h.CheckCallOrder()},
		{"each key's results are in order in the sink", h.CheckSinkOrder()},
		{"each result is the service's response to its source record", h.CheckResultValues()},
	} {
		if errs = append(errs, guarantee.err); guarantee.err == nil {
			p.out.printMessage("Checked: %s.", guarantee.text)
		}
	}
	duplicates := h.CountDuplicates()
	p.out.printMessage("Repeated: %s and %s, of %s. Only a killed worker's unsettled records may run twice.",
		status.FormatCount(duplicates.Calls, "call"), status.FormatCount(duplicates.Results, "result"), status.FormatCount(len(h.Source), "record"))
	return errors.Join(errs...)
}

// readHistory reads the topics and the group's commits from the broker.
func (p *pipeline) readHistory(ctx context.Context) (*audit.History, error) {
	h := &audit.History{Calls: p.service.Calls(), Slots: p.slots}
	cluster, err := kafka.Open([]string{p.topology.Brokers}, "", nil)
	if err != nil {
		return nil, err
	}
	for topic, records := range map[string]*[]*kgo.Record{sourceTopic: &h.Source, sinkTopic: &h.Sink, deadLetterTopic: &h.DeadLetters} {
		if err := cluster.ReadTopic(ctx, topic, kafka.HighWatermark, func(r *kgo.Record) { *records = append(*records, r) }); err != nil {
			return nil, err
		}
	}

	client, err := cluster.NewClient()
	if err != nil {
		return nil, err
	}
	defer client.Close()
	commits := audit.WatchCommits(kadm.NewClient(client), group, sinkTopic, deadLetterTopic)
	defer commits.Close()
	h.Commits, err = commits.Commits(ctx)
	return h, err
}

// recordCounts counts the source records by outcome.
type recordCounts struct{ produced, inSink, deadLettered, pending, lost int }

// countRecords counts a record as lost if a commit covers it but it has no result and no dead
// letter.
func countRecords(h *audit.History) recordCounts {
	hasResult, deadLettered := map[audit.Position]bool{}, map[audit.Position]bool{}
	for _, result := range h.Sink {
		hasResult[audit.GetResultSource(result)] = true
	}
	for _, deadLetter := range h.DeadLetters {
		deadLettered[audit.GetDeadLetterSource(deadLetter)] = true
	}
	c := recordCounts{produced: len(h.Source)}
	for _, r := range h.Source {
		isCommittedBy := func(commit audit.Commit) bool {
			return commit.Partition.Index == r.Partition && commit.Map.IsFinished(r.Offset, offsetmap.HashKey(r.Key))
		}
		switch position := audit.GetPosition(r); {
		case hasResult[position]:
			c.inSink++
		case deadLettered[position]:
			c.deadLettered++
		case slices.ContainsFunc(h.Commits, isCommittedBy):
			c.lost++
		default:
			c.pending++
		}
	}
	return c
}

func (c recordCounts) String() string {
	deadLettered := ""
	if c.deadLettered > 0 {
		deadLettered = fmt.Sprintf(" %d dead-lettered,", c.deadLettered)
	}
	return fmt.Sprintf("Read back from the topics: %d produced, %d in the sink,%s %d still waiting, %d lost.", c.produced, c.inSink, deadLettered, c.pending, c.lost)
}
