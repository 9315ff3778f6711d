package install

import (
	"net"
	"slices"
	"testing"

	"github.com/weirbridge/weir/internal/testutil/e2e"
	"github.com/weirbridge/weir/internal/testutil/testkafka"
)

func TestKubernetesWorkerHasMemoryAndATemporaryDirectory(t *testing.T) {
	t.Parallel()
	const documentedPeak = 150 << 20 // docs/operations.md states this peak memory.
	worker := readKubernetesContainers(t)["worker"]
	if worker.memoryLimit <= documentedPeak {
		t.Errorf("the worker's memory limit is %d bytes, below its documented peak of %d bytes", worker.memoryLimit, documentedPeak)
	}
	if !slices.Contains(worker.writableMounts, "/tmp") {
		t.Errorf("the writable mounts are %q, expected /tmp", worker.writableMounts)
	}
}

func TestWorkerRunsWithTheStagesAdminVariable(t *testing.T) {
	t.Parallel()
	broker := testkafka.StartFake(t)
	source, sink := broker.NewTopic(1), broker.NewTopic(1)
	brokers := "WEIR_BROKERS=" + broker.Address()
	stage := startProcess(t, t.TempDir(), buildCommand(t, "processor1"),
		[]string{"--topic", source, "--group", "billing", "--listen=127.0.0.1:0", "--admin=127.0.0.1:0"}, brokers)
	adminAddress := waitForAddress(t, stage, "admin")
	args := []string{"--simulate=0", "--sink", sink, "--stage", waitForAddress(t, stage, "link")}
	for index, value := range []string{adminAddress, "http://" + adminAddress} {
		worker := startProcess(t, t.TempDir(), buildCommand(t, "processor2"), args, brokers, "WEIR_ADMIN="+value)
		must(worker.WaitForLog(e2e.NewContext(t), "ignoring WEIR_ADMIN"))(t)
		broker.ProduceValues(source, "order")
		broker.WaitForRecords(sink, index+1)
	}

	// An occupied address in --admin is an error, because the flag is specific to this worker.
	worker := startProcess(t, t.TempDir(), buildCommand(t, "processor2"), append(args, "--admin", adminAddress), brokers, "WEIR_ADMIN="+adminAddress)
	must(worker.WaitForLog(e2e.NewContext(t), "cannot listen"))(t)

	// The worker listens on WEIR_ADMIN if the address is free.
	worker = startProcess(t, t.TempDir(), buildCommand(t, "processor2"), args, brokers, "WEIR_ADMIN=127.0.0.1:0")
	requireNoError(t, must(net.Dial("tcp", waitForAddress(t, worker, "admin")))(t).Close())
}
