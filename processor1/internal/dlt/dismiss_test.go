package dlt

import (
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirbridge/weir/internal/kafka/deadletter/letterstore"
	"github.com/weirbridge/weir/internal/testutil/testkafka"
)

func TestDismissingSupersededLettersUnblocksReplay(t *testing.T) {
	t.Parallel()
	f := newSourceFixture(t, testkafka.Start(t))
	records := f.produceSource("b1", "a1", "a2")
	f.produceLetters(records[0], records[1], records[1])
	f.expectError("`dlt dismiss --superseded`", "replay")

	f.expectOutput(`^RECORD.*\n.* a +superseded .*\nWould dismiss 1 dead letter\.`, "dismiss", "--superseded", "--dry-run")
	f.expectError("--superseded skip", "replay")
	f.expectOutput(`^Dismissed 1 dead letter\.`, "dismiss", "--superseded", "--limit=1")
	f.expectOutput(`^Dismissed 0 dead letters`, "dismiss", "--superseded")

	f.expectOutput(` b +pending .*\n.* a +dismissed .*\n.* a +dismissed `, "list")
	f.expectOutput(`"replayed":false,"dismissed":true`, "list", "--json", "--key=a")
	f.expectOutput(`^RECORD.*\n.* b +pending .*\n$`, "list", "--pending")
	f.expectOutput(`^Replayed 1 dead letter to \S+; 2 dismissed\.`, "replay")

	// A duplicate that is written after the dismissal is also dismissed.
	f.produceLetters(records[1])
	f.expectOutput(`^Replayed 0 dead letters`, "replay", "--superseded=replay")
	f.expectOutput(`^Dismissed 0 dead letters`, "dismiss", "--all")
	f.expectOutput(` b +replayed .*(\n.* a +dismissed .*){3}`, "list")
	f.expectValues(f.source, "b1", "a1", "a2", "b1")
}

func TestDismissRequiresFilterAndSingleGroup(t *testing.T) {
	t.Parallel()
	f := newFixture(t, testkafka.Start(t))
	f.expectOutput(`^Dismissed 0 dead letters`, "dismiss", "--all")
	letters := []*kgo.Record{f.buildLetterAtOffset(0, "0", "other", rejectedCause)}
	for offset := range int64(letterstore.MaxTransactionLetters + 2) {
		letters = append(letters, f.buildLetterAtOffset(offset, fmt.Sprint(offset), "g", rejectedCause))
	}
	f.Produce(f.dlt, letters...)

	for _, flag := range []string{"--dry-run", "--group=g", "--limit=5", "--error="} {
		f.expectError("add --all", "dismiss", flag)
	}
	f.expectError("choose one with --group", "dismiss", "--all")
	f.expectOutput(`^Dismissed 1 dead letter\.`, "dismiss", "--key=1")
	f.expectOutput(fmt.Sprintf(`^Dismissed %d dead letters`, letterstore.MaxTransactionLetters+1), "dismiss", "--all", "--group=g")
	f.expectOutput(`^RECORD.*\n.* other .* pending .*\n$`, "list", "--pending")
}
