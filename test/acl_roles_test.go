package test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirbridge/weir/internal/testutil/audit"
	"github.com/weirbridge/weir/internal/testutil/e2e"
	"github.com/weirbridge/weir/internal/testutil/proc"
)

// The list*Grants functions repeat the ACL table of docs/kafka.md.

func listStageGrants(p *e2e.Pipeline) []grant {
	return slices.Concat(
		listTopicGrants(p.Source, kadm.OpRead, kadm.OpDescribeConfigs),
		listTopicGrants(p.DeadLetterTopic, kadm.OpWrite, kadm.OpDescribeConfigs, kadm.OpCreate),
		[]grant{{kadm.OpRead, kmsg.ACLResourceTypeGroup, p.Group}},
	)
}

func listSinkGrants(p *e2e.Pipeline) []grant {
	return listTopicGrants(p.Sink, kadm.OpWrite, kadm.OpDescribeConfigs)
}

func getTransactionGrant(p *e2e.Pipeline) grant {
	return grant{kadm.OpWrite, kmsg.ACLResourceTypeTransactionalId, "weir-" + p.Group + "-"}
}

func listDLTListGrants(p *e2e.Pipeline) []grant {
	return slices.Concat(
		listTopicGrants(p.DeadLetterTopic, kadm.OpRead),
		listTopicGrants(p.DeadLetterTopic+"-replayed", kadm.OpRead),
		listTopicGrants(p.Source, kadm.OpRead, kadm.OpDescribeConfigs),
	)
}

func listDLTReplayGrants(p *e2e.Pipeline) []grant {
	return slices.Concat(
		listDLTListGrants(p),
		listTopicGrants(p.DeadLetterTopic+"-replayed", kadm.OpWrite, kadm.OpDescribeConfigs, kadm.OpCreate),
		listTopicGrants(p.Source, kadm.OpWrite),
		[]grant{{kadm.OpWrite, kmsg.ACLResourceTypeTransactionalId, "weir-replay-" + p.DeadLetterTopic}, describeClusterGrant, describeGroupsGrant},
	)
}

var (
	describeClusterGrant = grant{kadm.OpDescribe, kmsg.ACLResourceTypeCluster, "kafka-cluster"}
	describeGroupsGrant  = grant{kadm.OpDescribe, kmsg.ACLResourceTypeGroup, "*"}
)

// A denialCase selects the grant to revoke.
type denialCase func(*e2e.Pipeline) grant

func selectTopicGrant(operation kadm.ACLOperation, getTopic func(*e2e.Pipeline) string) denialCase {
	return func(p *e2e.Pipeline) grant { return grant{operation, kmsg.ACLResourceTypeTopic, getTopic(p)} }
}

func getSource(p *e2e.Pipeline) string { return p.Source }

func getSink(p *e2e.Pipeline) string { return p.Sink }

func getDLT(p *e2e.Pipeline) string { return p.DeadLetterTopic }

func getReplayLog(p *e2e.Pipeline) string { return p.DeadLetterTopic + "-replayed" }

// runDenialCases runs each case with and without Describe on its resource. start
// starts the processes, with grants that it passes through filter.
func runDenialCases(t *testing.T, b *aclBroker, role string, cases map[string]denialCase,
	start func(t *testing.T, p *e2e.Pipeline, filter func([]grant) []grant) []*e2e.Process,
) {
	for name, selectGrant := range cases {
		for _, keepDescribe := range []bool{false, true} {
			b.runSubtest(t, fmt.Sprintf("%s without %s, Describe %t", role, name, keepDescribe), func(t *testing.T, p *e2e.Pipeline) {
				missing := selectGrant(p)
				waitForDenial(t, missing, start(t, p, func(grants []grant) []grant { return revokeGrant(grants, missing, keepDescribe) })...)
			})
		}
	}
}

// startPipelineWithGrants produces 10 records, of which the handler rejects one, and
// starts a stage and a worker with their documented grants, passed through filter.
func startPipelineWithGrants(t *testing.T, b *aclBroker, p *e2e.Pipeline, writer string, filter func([]grant) []grant) []*e2e.Process {
	p.Service.SetHandler(audit.SelectHandler(matchValues("value-3"), audit.RespondWith(422), audit.Echo))
	p.Produce(10, 10)
	p.StageWrites = writer != "worker"
	stageGrants := listStageGrants(p)
	var stageFlags, workerFlags []string
	if p.StageWrites {
		stageGrants = append(stageGrants, listSinkGrants(p)...)
		workerFlags = []string{"--brokers", e2e.FindFreeAddress(t)} // A worker without --sink needs no broker.
	} else {
		workerFlags = b.createUser(t, p, filter(listSinkGrants(p)))
	}
	if writer == "exactly-once" {
		stageGrants, stageFlags = append(stageGrants, getTransactionGrant(p)), []string{"--exactly-once"}
	}
	stage := p.StartStage(append(stageFlags, b.createUser(t, p, filter(stageGrants))...)...)
	return []*e2e.Process{stage.Process, p.StartWorker(stage, 2, workerFlags...).Process}
}

func runPipelineACLTests(t *testing.T, b *aclBroker) {
	for writer, cases := range map[string]map[string]denialCase{
		"worker": {
			"Read on the source": selectTopicGrant(kadm.OpRead, getSource),
			"Read on the group":  func(p *e2e.Pipeline) grant { return grant{kadm.OpRead, kmsg.ACLResourceTypeGroup, p.Group} },
			"Write on the DLT":   selectTopicGrant(kadm.OpWrite, getDLT),
			"Create on the DLT":  selectTopicGrant(kadm.OpCreate, getDLT),
			"Write on the sink":  selectTopicGrant(kadm.OpWrite, getSink),
		},
		"stage": nil,
		"exactly-once": {
			"Write on the sink":             selectTopicGrant(kadm.OpWrite, getSink),
			"Write on the transactional id": getTransactionGrant,
		},
	} {
		b.runSubtest(t, writer, func(t *testing.T, p *e2e.Pipeline) {
			processes := startPipelineWithGrants(t, b, p, writer, slices.Clone)
			assertDeadLetters(t, p.DrainAndCheck(), map[string]string{"value-3": "rejected"})
			for _, process := range slices.Backward(processes) {
				process.Stop()
				if denials := process.Logs("authori"); len(denials) > 0 {
					t.Errorf("%s was denied an operation: %s", process.Name, denials[0].Line)
				}
			}
		})
		runDenialCases(t, b, writer, cases, func(t *testing.T, p *e2e.Pipeline, filter func([]grant) []grant) []*e2e.Process {
			return startPipelineWithGrants(t, b, p, writer, filter)
		})
	}
}

func runProducerACLTests(t *testing.T, b *aclBroker) {
	start := func(t *testing.T, p *e2e.Pipeline, filter func([]grant) []grant) []*e2e.Process {
		p.Source = p.Kafka.NewName()
		grants := append(listTopicGrants(p.Source, kadm.OpWrite, kadm.OpDescribeConfigs, kadm.OpCreate), grant{kadm.OpDescribe, kmsg.ACLResourceTypeGroup, p.Group})
		args := append(b.createUser(t, p, filter(grants)), "--topic", p.Source, "--create-topics", "--max-lag", "100", "--group", p.Group, "--file", "-")
		return []*e2e.Process{e2e.StartSpec(t, proc.Spec{Name: "sourceproducer", Path: e2e.BuildCommand(t, "sourceproducer"), Args: args, Stdin: strings.NewReader("a\nb\n")})}
	}
	b.runSubtest(t, "sourceproducer", func(t *testing.T, p *e2e.Pipeline) {
		readCommandOutput(t, start(t, p, slices.Clone)[0])
		if recordCount := len(p.Kafka.ReadAll(p.Source)); recordCount != 2 {
			t.Errorf("topic has %d records, expected 2", recordCount)
		}
	})
	b.runSubtest(t, "sourceproducer without Write", func(t *testing.T, p *e2e.Pipeline) {
		var missing grant
		processes := start(t, p, func(grants []grant) []grant {
			missing = grants[0]
			return revokeGrant(grants, missing, true)
		})
		waitForDenial(t, missing, processes...)
	})
}

func runDeadLetterACLTests(t *testing.T, b *aclBroker) {
	createDeadLetter := func(p *e2e.Pipeline) {
		p.Service.SetHandler(audit.RespondWith(422))
		p.Produce(1, 1)
		stage := p.StartStage()
		worker := p.StartWorker(stage, 1)
		p.WaitForZeroLag()
		worker.Stop()
		stage.Stop()
	}
	startDLT := func(t *testing.T, p *e2e.Pipeline, grants []grant, args ...string) *e2e.Process {
		return e2e.Start(t, "processor1", slices.Concat([]string{"dlt"}, args, []string{"--topic", p.Source}, b.createUser(t, p, grants))...)
	}
	expectListState := func(t *testing.T, p *e2e.Pipeline, grants []grant, state string) {
		t.Helper()
		if output := readCommandOutput(t, startDLT(t, p, grants, "list")); !strings.Contains(output, state) {
			t.Errorf("dlt list printed %q, expected a dead letter in state %s", output, state)
		}
	}

	b.runSubtest(t, "dlt", func(t *testing.T, p *e2e.Pipeline) {
		createDeadLetter(p)
		expectListState(t, p, listDLTListGrants(p), "pending")
		expectListState(t, p, revokeGrant(listDLTListGrants(p), selectTopicGrant(kadm.OpRead, getSource)(p), false), "pending")
		readCommandOutput(t, startDLT(t, p, listDLTReplayGrants(p), "replay"))
		p.Kafka.WaitForRecords(p.Source, 2)
		p.Kafka.WaitForRecords(getReplayLog(p), 1)
		expectListState(t, p, listDLTListGrants(p), "replayed")
	})
	for name, c := range map[string]struct {
		selectGrant denialCase
		// flags make the grant unnecessary. The error must name flags[0].
		flags []string
	}{
		"Describe on the cluster": {func(*e2e.Pipeline) grant { return describeClusterGrant }, []string{"--allow-other-groups"}},
		"Describe on every group": {func(*e2e.Pipeline) grant { return describeGroupsGrant }, []string{"--allow-other-groups"}},
		"Read on the source":      {selectTopicGrant(kadm.OpRead, getSource), []string{"--superseded", "replay"}},
	} {
		b.runSubtest(t, "replay without "+name, func(t *testing.T, p *e2e.Pipeline) {
			createDeadLetter(p)
			p.Kafka.Commit(p.Kafka.NewName(), p.Sink, 0, 0, "") // This commit creates a second group, on another topic.
			missing := c.selectGrant(p)
			grants := revokeGrant(listDLTReplayGrants(p), missing, false)
			denied := startDLT(t, p, grants, "replay")
			if denied.WaitForExit() == 0 || len(denied.Logs(c.flags[0])) == 0 || len(p.Kafka.ReadAll(p.Source)) != 1 {
				t.Fatalf("expected dlt replay to write no record, and to fail with an error that names %s", c.flags[0])
			}
			waitForDenial(t, missing, denied)
			readCommandOutput(t, startDLT(t, p, grants, append([]string{"replay"}, c.flags...)...))
			p.Kafka.WaitForRecords(p.Source, 2)
		})
	}
	runDenialCases(t, b, "replay", map[string]denialCase{
		"Read on the DLT":          selectTopicGrant(kadm.OpRead, getDLT),
		"Create on the replay log": selectTopicGrant(kadm.OpCreate, getReplayLog),
		"Write on the replay log":  selectTopicGrant(kadm.OpWrite, getReplayLog),
		"Write on the target":      selectTopicGrant(kadm.OpWrite, getSource),
		"Write on the transactional id": func(p *e2e.Pipeline) grant {
			return grant{kadm.OpWrite, kmsg.ACLResourceTypeTransactionalId, "weir-replay-" + p.DeadLetterTopic}
		},
	}, func(t *testing.T, p *e2e.Pipeline, filter func([]grant) []grant) []*e2e.Process {
		createDeadLetter(p)
		return []*e2e.Process{startDLT(t, p, filter(listDLTReplayGrants(p)), "replay")}
	})
}
