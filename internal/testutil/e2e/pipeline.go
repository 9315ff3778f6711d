package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirbridge/weir/internal/testutil/audit"
	"github.com/weirbridge/weir/internal/testutil/proc"
	"github.com/weirbridge/weir/internal/testutil/testkafka"
	"github.com/weirbridge/weir/internal/testutil/testtool"
)

// A Pipeline is a broker, topics and a legacy service, to which a test adds
// stages and workers. Set its options before starting those.
type Pipeline struct {
	Kafka   *testkafka.Broker
	Service *audit.Service
	// Source, Sink and DeadLetterTopic are topic names. The stage creates DeadLetterTopic on demand.
	Source, Sink, DeadLetterTopic, Group string

	// StageWrites passes --sink to the stages instead of the workers.
	StageWrites bool
	// NoRaceDetector runs commands with no race detector, for measuring memory.
	NoRaceDetector bool
	// LongSession gives stages that have no --kafka-config a session timeout of 60 s, so that a kfake
	// that is starved of CPU expires no lease. It is the default unless the long tests run, since only
	// those wait for a session to expire.
	LongSession bool
	// Released starts commands of ReleaseCommit instead of the working tree. Change
	// it between calls to mix versions. BuildReleasedCommand says when the test is skipped.
	Released bool
	// ExpectedResult sets audit.History.ExpectedResult, for workers that do not call the Service.
	// StartWorker sets it for --simulate.
	ExpectedResult func(value []byte) []byte

	t               testing.TB
	commitWatcher   *audit.CommitWatcher
	slots           map[string]int
	order           string
	discardsResults bool
	stageCount      int
	producedCount   int
}

// New creates a Pipeline on the Apache Kafka named by WEIR_TEST_BROKERS, or else on a new kfake.
// configs, such as "max.message.bytes=20000000", apply to the source and sink topics.
func New(t testing.TB, partitionCount int, configs ...string) *Pipeline {
	t.Helper()
	return NewWithBroker(t, testkafka.Start(t), partitionCount, configs...)
}

// NewWithBroker is like New, but uses the given broker, such as one from testkafka.StartFake.
func NewWithBroker(t testing.TB, kafka *testkafka.Broker, partitionCount int, configs ...string) *Pipeline {
	t.Helper()
	service, err := audit.NewService()
	requireNoError(t, err)
	t.Cleanup(service.Close)
	p := &Pipeline{
		Kafka: kafka, Service: service, Group: kafka.NewName(), t: t, slots: map[string]int{}, LongSession: !testtool.IsLong(),
		Source: kafka.NewTopic(partitionCount, configs...), Sink: kafka.NewTopic(partitionCount, configs...),
	}
	p.DeadLetterTopic = p.Source + "-dlt"
	return p
}

// Produce writes count records to Source, and returns them. Values are numbered from value-0
// across all calls. Keys are assigned round-robin from key-0, and are null if keyCount is 0.
func (p *Pipeline) Produce(count, keyCount int) []*kgo.Record {
	p.t.Helper()
	records := make([]*kgo.Record, count)
	for i := range records {
		records[i] = &kgo.Record{Value: fmt.Appendf(nil, "value-%d", p.producedCount)}
		if keyCount > 0 {
			records[i].Key = fmt.Appendf(nil, "key-%d", p.producedCount%keyCount)
		}
		p.producedCount++
	}
	p.Kafka.Produce(p.Source, records...)
	return records
}

// StartStage starts a processor1 on free ports, with short back-offs and a drain of
// 10 s, and waits until it listens. flags replace defaults of the same name.
func (p *Pipeline) StartStage(flags ...string) *Stage {
	p.t.Helper()
	p.order, _ = proc.LookupFlag(flags, "--order")
	if p.commitWatcher == nil {
		p.commitWatcher = audit.WatchCommits(p.Kafka.Admin, p.Group, p.Sink, p.DeadLetterTopic)
		p.t.Cleanup(p.commitWatcher.Close)
	}
	p.stageCount++
	defaults := []string{"--listen", FindFreeAddress(p.t), "--backoff", "50ms", "--backoff-max", "250ms", "--drain", "10s"}
	if p.LongSession {
		path := filepath.Join(p.t.TempDir(), "client.properties")
		requireNoError(p.t, os.WriteFile(path, []byte("session.timeout.ms=60000\n"), 0o600))
		defaults = append(defaults, "--kafka-config", path)
	}
	process := p.startProcess(p.getTopology().NewStageSpec(fmt.Sprint("stage-", p.stageCount), proc.MergeFlags(defaults, flags)...))
	addresses, err := process.WaitForAddresses(NewContext(p.t))
	requireNoError(p.t, err)
	return &Stage{Process: process, ListenAddress: addresses.Listen, AdminAddress: addresses.Admin, flags: flags}
}

// RestartStage starts a stage with the flags and listen address of previous, which must have
// exited.
func (p *Pipeline) RestartStage(previous *Stage) *Stage {
	p.t.Helper()
	return p.StartStage(append(slices.Clone(previous.flags), "--listen", previous.ListenAddress)...)
}

// StartWorker starts a processor2 with this --concurrency, and doesn't wait for it. It
// calls the Service unless flags name another handler. flags replace defaults of
// the same name, so stage may be nil if they have --stage.
func (p *Pipeline) StartWorker(stage *Stage, concurrency int, flags ...string) *Worker {
	p.t.Helper()
	name := fmt.Sprint("worker-", len(p.slots)+1)
	p.slots[name] = concurrency
	defaults := []string{"--name", name, "--drain", "10s"}
	if stage != nil {
		defaults = append(defaults, "--stage", stage.ListenAddress)
	}
	if proc.HasFlag(flags, "--simulate") {
		p.ExpectedResult = func(value []byte) []byte { return value }
	} else if !slices.ContainsFunc([]string{"--exec", "--tcp", "--sql"}, func(name string) bool { return proc.HasFlag(flags, name) }) {
		defaults = append(defaults, "--http", p.Service.URL(name))
	}
	if proc.HasFlag(flags, "--discard-results") {
		p.discardsResults = true
	}
	return &Worker{p.startProcess(p.getTopology().NewWorkerSpec(name, concurrency, proc.MergeFlags(defaults, flags)...)), p.Service}
}

// StartProducer starts a sourceproducer that writes to Source.
func (p *Pipeline) StartProducer(flags ...string) *Process {
	p.t.Helper()
	return p.startProcess(p.getTopology().NewProducerSpec(flags...))
}

func (p *Pipeline) getTopology() proc.Topology {
	return proc.Topology{Brokers: p.Kafka.Address(), Source: p.Source, Sink: p.Sink, Group: p.Group, StageWrites: p.StageWrites}
}

func (p *Pipeline) startProcess(spec proc.Spec) *Process {
	p.t.Helper()
	builder := defaultBuilder
	switch {
	case p.Released:
		builder = getReleaseBuilder(p.t)
	case p.NoRaceDetector:
		builder = nonRaceBuilder
	}
	spec.Path = buildExecutable(p.t, builder, spec.Package)
	return StartSpec(p.t, spec)
}

// WaitForCalls waits until at least count calls to the Service have started.
func (p *Pipeline) WaitForCalls(count int) {
	p.t.Helper()
	WaitUntil(p.t, fmt.Sprint(count, " calls"), func() bool { return p.Service.CountCalls(nil) >= count })
}

// WaitForZeroLag waits until the group has committed all of Source.
func (p *Pipeline) WaitForZeroLag() {
	p.t.Helper()
	WaitUntil(p.t, "the lag to reach 0", func() bool { return p.Kafka.FetchLag(p.Group, p.Source) == 0 })
}

// ReadHistory returns the topics' records, the calls and the commits so far.
func (p *Pipeline) ReadHistory() *audit.History {
	p.t.Helper()
	h := &audit.History{Slots: p.slots, Order: p.order, ExpectedResult: p.ExpectedResult, DiscardResults: p.discardsResults}
	if p.commitWatcher != nil {
		h.Commits, _ = p.commitWatcher.Commits(NewContext(p.t)) // On an error, Commits still returns the earlier samples.
	}
	h.Sink, h.DeadLetters, h.Source = p.Kafka.ReadAll(p.Sink), p.Kafka.ReadAll(p.DeadLetterTopic), p.Kafka.ReadAll(p.Source)
	h.Calls = p.Service.Calls()
	return h
}

// DrainAndCheck waits for zero lag, and fails the test if the history violates a guarantee. It
// does not check for duplicates or dead letters.
func (p *Pipeline) DrainAndCheck() *audit.History {
	p.t.Helper()
	p.WaitForZeroLag()
	h := p.ReadHistory()
	if err := h.Check(); err != nil {
		p.t.Error(err)
	}
	return h
}

// DrainAndCheckStrict is like DrainAndCheck, but also fails on any duplicate or dead letter.
func (p *Pipeline) DrainAndCheckStrict() *audit.History {
	p.t.Helper()
	h := p.DrainAndCheck()
	if duplicates := h.CountDuplicates(); duplicates != (audit.Duplicates{}) || len(h.DeadLetters) > 0 {
		p.t.Errorf("got duplicates %+v and %d dead letters, expected none", duplicates, len(h.DeadLetters))
	}
	return h
}
