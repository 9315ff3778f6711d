package scheduler

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/weirbridge/weir/internal/stage/offsetmap"
)

// TestTranscripts runs the files in testdata. Each line is a command, a comment, or, after
// ">", an action that the preceding command is expected to produce.
//
// Records are named by their key and offset: a0, b1. Back-off has no jitter.
func TestTranscripts(t *testing.T) {
	files, err := filepath.Glob("testdata/*.txt")
	if err != nil || len(files) == 0 {
		t.Fatal("found no transcript files in testdata; Glob returned error", err)
	}
	for _, file := range files {
		t.Run(filepath.Base(file), func(t *testing.T) {
			text, err := os.ReadFile(file)
			if err != nil {
				t.Fatal(err)
			}
			p := newTranscriptRunner(t)
			for i, line := range strings.Split(string(text)+"end", "\n") {
				if expected, isOutput := strings.CutPrefix(line, "> "); isOutput {
					if len(p.output) == 0 || p.output[0] != expected {
						t.Fatalf("%s:%d: the actions are %q; expected %q first", file, i+1, p.output, expected)
					}
					p.output = p.output[1:]
				} else if fields := strings.Fields(line); len(fields) > 0 && fields[0] != "#" {
					if len(p.output) > 0 {
						t.Fatalf("%s:%d: unexpected actions before this line: %q", file, i+1, p.output)
					}
					p.runCommand(fields[0], fields[1:])
				}
			}
		})
	}
}

type transcriptRunner struct {
	*testing.T
	scheduler *Scheduler
	partition *Partition
	log       []Record
	workers   map[string]*Worker
	sent      map[string]sentRecord
	writes    []Write
	output    []string
}

type sentRecord struct {
	worker *Worker
	id     uint64
}

func newTranscriptRunner(t *testing.T) *transcriptRunner {
	p := &transcriptRunner{T: t, workers: map[string]*Worker{}, sent: map[string]sentRecord{}}
	p.scheduler = New(Config{
		Buffer: 1 << 20, Attempts: 3, Backoff: time.Second, BackoffMax: 10 * time.Second,
		StuckAfter: 5 * time.Minute, Drain: 70 * time.Second, Random: func() float64 { return 0 },
	}, time.Unix(1e9, 0))
	p.partition = p.scheduler.Assign(Source{Topic: "t"}, offsetmap.At(0))
	return p
}

var kindNames = map[string]Kind{"done": Done, "failed": Failed, "rejected": Rejected, "unavailable": Unavailable, "returned": Returned}

func (p *transcriptRunner) runCommand(command string, args []string) {
	switch command {
	case "fetch":
		for _, key := range args {
			p.log = append(p.log, Record{Offset: int64(len(p.log)), Key: uint64(key[0]), Body: fmt.Appendf(nil, "%s%d", key, len(p.log))})
		}
		p.scheduler.Add(p.partition, p.log, int64(len(p.log)))
	case "worker": // The arguments are NAME slots N batch N depth N.
		w := p.scheduler.Connect()
		w.Name, p.workers[args[0]] = args[0], w
		p.scheduler.Subscribe(w, SubscriptionOptions{Slots: parseIntArgument(args, "slots"), Batch: parseIntArgument(args, "batch"), MaxBytes: 1 << 20, Timeout: time.Minute})
		p.scheduler.SetDepth(w, parseIntArgument(args, "depth"))
	case "grant":
		p.scheduler.Grant(p.workers[args[0]], parseIntArgument(args, args[0]))
	case "done", "failed", "rejected", "unavailable", "returned", "batch-failed":
		name, wholeBatch := strings.CutPrefix(command, "batch-")
		for _, record := range args {
			p.scheduler.Settle(p.sent[record].worker, Outcome{ID: p.sent[record].id, Kind: kindNames[name], WholeBatch: wholeBatch})
		}
	case "crash":
		p.scheduler.Disconnect(p.workers[args[0]], false)
	case "sink-busy":
		p.scheduler.MarkSinkBusy(p.workers[args[0]])
	case "wait":
		d, _ := time.ParseDuration(args[0])
		p.scheduler.SetTime(p.scheduler.now.Add(d))
	case "check-timeouts":
		p.scheduler.CheckTimeouts()
	case "written":
		for _, write := range p.writes {
			p.scheduler.CompleteWrite(write)
		}
		p.writes = nil
	case "commit":
		m := p.partition.OffsetMap()
		p.appendOutput("commit %d, finished below %d except %v", m.Base, m.End, m.Unfinished)
	case "revoke":
		p.scheduler.Revoke(p.partition)
	case "reassign": // Commit, then reassign the partition to a new owner.
		commit := p.partition.OffsetMap()
		p.scheduler.Drop(p.partition)
		p.partition = p.scheduler.Assign(Source{Topic: "t"}, commit)
	case "end":
	default:
		p.Fatal("unknown command", command)
	}
	p.recordActions(p.scheduler.Advance())
}

// parseIntArgument returns the integer that follows name in args, or 1.
func parseIntArgument(args []string, name string) int {
	if i := slices.Index(args, name); i >= 0 {
		n, _ := strconv.Atoi(args[i+1])
		return n
	}
	return 1
}

func (p *transcriptRunner) recordActions(actions Actions) {
	for _, d := range actions.Deliveries {
		var names []string
		for _, item := range d.Items {
			name := string(item.Body)
			p.sent[name] = sentRecord{d.Worker, item.ID}
			for earlier, s := range p.sent {
				if s == (sentRecord{d.Worker, item.After}) {
					name += " after " + earlier
				}
			}
			names = append(names, name)
		}
		p.appendOutput("%s receives %s", d.Worker.Name, strings.Join(names, ", "))
	}
	for _, w := range actions.Recalls {
		p.appendOutput("recall %s", w.Name)
	}
	for _, c := range actions.Closes {
		p.appendOutput("close %s", c.Worker.Name)
	}
	for _, write := range actions.Writes {
		p.writes = append(p.writes, write)
		p.appendOutput("dead letter %s: %s", write.Body, write.DeadLetter.Cause)
	}
}

func (p *transcriptRunner) appendOutput(format string, a ...any) {
	p.output = append(p.output, fmt.Sprintf(format, a...))
}
