package test

import (
	"slices"
	"strings"
	"testing"

	"github.com/weirbridge/weir/internal/status"
	"github.com/weirbridge/weir/internal/testutil/audit"
	"github.com/weirbridge/weir/internal/testutil/e2e"
	"github.com/weirbridge/weir/internal/testutil/proc"
)

// listWarningsAndErrors returns the process's log lines above level info.
func listWarningsAndErrors(process *e2e.Process) []string {
	var lines []string
	for _, entry := range process.Logs("") {
		if entry.Level != "info" && entry.Level != "debug" {
			lines = append(lines, entry.Line)
		}
	}
	return lines
}

func assertSingleWarning(t *testing.T, process *e2e.Process, substrings ...string) {
	t.Helper()
	lines := listWarningsAndErrors(process)
	if len(lines) != 1 || !containsAll(lines[0], substrings...) {
		t.Errorf("%s logged the warnings %q; expected one line with %q", process.Name, lines, substrings)
	}
}

func TestMissingDependencyIsLoggedOnceWithRemedy(t *testing.T) {
	t.Parallel()
	p := e2e.New(t, 1)
	unusedAddress, missing := e2e.FindFreeAddress(t), p.Kafka.NewName()
	cases := []struct {
		process    *e2e.Process
		substrings []string
	}{
		{p.StartWorker(nil, 1, "--stage", unusedAddress).Process, []string{unusedAddress, "start processor1", "--stage"}},
		{p.StartWorker(nil, 1, "--stage", unusedAddress, "--brokers", unusedAddress).Process, []string{unusedAddress, "--brokers"}},
		{p.StartProducer("--brokers", unusedAddress), []string{unusedAddress, "--brokers"}},
	}
	stageWithoutTopic, stageWithoutBroker := p.StartStage("--topic", missing), p.StartStage("--brokers", unusedAddress)
	for _, c := range cases {
		c.process.WaitForLogLine(unusedAddress)
	}
	// After 2 s, every process has retried several times.
	for _, stage := range []*e2e.Stage{stageWithoutTopic, stageWithoutBroker} {
		stage.WaitForStatus("2 s in the state kafka-down", func(r status.Report) bool { return r.State == status.KafkaDown && r.StateSeconds > 2 })
	}
	for _, c := range cases {
		assertSingleWarning(t, c.process, c.substrings...)
	}
	assertSingleWarning(t, stageWithoutTopic.Process, missing, "does not exist", "--create-topics")
	assertSingleWarning(t, stageWithoutBroker.Process, unusedAddress, "--brokers")
	stageWithoutTopic.Stop()
	stageWithoutBroker.Stop()
}

func TestConflictingSinksAreRejectedWithRemedy(t *testing.T) {
	t.Parallel()
	p := e2e.New(t, 1)
	stageWithoutSink, stageWithSink := p.StartStage(), p.StartStage("--sink", p.Sink, "--group", p.Kafka.NewName())
	assertRejected := func(stage *e2e.Stage, remedy string, flags ...string) {
		t.Helper()
		worker := e2e.Start(t, "processor2", append(flags, "--simulate", "0", "--brokers", p.Kafka.Address(), "--stage", stage.ListenAddress)...)
		if exitCode := worker.WaitForExit(); exitCode != 2 {
			t.Errorf("with %q the worker exited with %d; expected 2", flags, exitCode)
		}
		assertSingleWarning(t, worker, remedy)
	}
	assertRejected(stageWithSink, "start the worker without --sink", "--sink", p.Sink)
	assertRejected(stageWithSink, "start the worker without --sink or --discard-results", "--discard-results")
	assertRejected(stageWithoutSink, "give --sink to the worker or to the stage")
	assertRejected(stageWithoutSink, "is a topic that the stage consumes", "--sink", p.Source)

	p.StartWorker(stageWithoutSink, 1)
	stageWithoutSink.WaitForLogLine("worker connected")
	assertRejected(stageWithoutSink, "give every worker the same", "--sink", p.Kafka.NewTopic(1))
	assertRejected(stageWithoutSink, "give every worker the same", "--discard-results")
	p.Produce(5, 1)
	p.DrainAndCheckStrict()
}

func TestHealthyPipelineLogsNoWarnings(t *testing.T) {
	t.Parallel()
	p := e2e.New(t, 4)
	stage := p.StartStage()
	worker := p.StartWorker(stage, 4)
	stage.WaitForLogLine("worker connected")
	stage.WaitForState(status.Idle)
	p.Produce(200, 20)
	p.DrainAndCheckStrict()
	worker.Stop()
	stage.Stop()

	for _, process := range []*e2e.Process{stage.Process, worker.Process} {
		// A heavily loaded machine can cause a real stall, so log lines about stalls are excluded.
		stallLineCount := len(process.Logs(`"state":`))
		warnings := slices.DeleteFunc(listWarningsAndErrors(process), func(line string) bool { return strings.Contains(line, `"state":`) })
		if lines := len(process.Logs("")) - stallLineCount; len(warnings) > 0 || lines > 8 {
			t.Errorf("%s logged %d lines, with the warnings %q; expected at most 8 lines and no warning", process.Name, lines, warnings)
		}
	}
}

func TestLogsContainNoRecordValues(t *testing.T) {
	t.Parallel()
	forEachSinkOwner(t, 1, func(t *testing.T, p *e2e.Pipeline) {
		p.Service.SetHandler(audit.SelectHandler(matchOffsets(3), audit.RespondWith(400), handleWithTransientErrors))
		stage := p.StartStage("--log-level", "debug")
		worker := p.StartWorker(stage, 4, "--log-level", "debug")
		producer := e2e.StartSpec(t, proc.Spec{
			Name: "sourceproducer", Path: e2e.BuildCommand(t, "sourceproducer"), Stdin: strings.NewReader(strings.Repeat("confidential\n", 20)),
			Args: []string{"--brokers", p.Kafka.Address(), "--topic", p.Source, "--file", "-", "--log-level", "debug"},
		})
		producer.WaitForExit()
		if history := p.DrainAndCheck(); len(history.Sink) != 19 {
			t.Fatalf("%d results; expected 19", len(history.Sink))
		}
		worker.Stop()
		stage.Stop()
		for _, process := range []*e2e.Process{producer, stage.Process, worker.Process} {
			if leakedLines := process.Logs("confidential"); len(leakedLines) > 0 {
				t.Errorf("%s logged a record's value: %s", process.Name, leakedLines[0].Line)
			}
		}
	})
}

func TestDeadLetterLogCountsEveryDeadLetter(t *testing.T) {
	t.Parallel()
	p := e2e.New(t, 1)
	p.Produce(200, 0)
	stage := p.StartStage("--max-consecutive-rejections", "0")
	p.StartWorker(stage, 8, "--exec", "exit 65")
	p.WaitForZeroLag()
	stage.Stop()
	if lines := stage.Logs("dead letter"); len(lines) == 0 || len(lines) > 20 || !strings.Contains(lines[len(lines)-1].Line, `"total":200`) {
		t.Errorf("expected a few log lines that end with a total of 200, got %v", lines)
	}
}
