package cobol

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/weirbridge/weir/internal/testutil/testtool"
	"github.com/weirbridge/weir/pkg/copybook"
	"github.com/weirbridge/weir/pkg/legacy"
	"github.com/weirbridge/weir/pkg/weirtest"
)

func TestInterestInOnceAndStreamModes(t *testing.T) {
	binary := filepath.Join(t.TempDir(), "interest")
	testtool.Run(t, "cobc", "-x", "-o", binary, "interest.cob")
	file, err := os.ReadFile("accounts.jsonl")
	if err != nil {
		t.Fatal(err)
	}
	accounts := slices.Insert(strings.Split(strings.TrimSpace(string(file)), "\n"), 2,
		`{"ACCOUNT-NUMBER": "", "BALANCE": 1, "YEARLY-RATE": 1}`,
		`{"ACCOUNT-NUMBER": "GB-9", "BALANCE": 1.005, "YEARLY-RATE": 1}`)
	expected := []string{
		`{"ACCOUNT-NUMBER":"GB-000000001001","INTEREST":5.00,"NEW-BALANCE":1205.00}`,
		`{"ACCOUNT-NUMBER":"GB-000000001002","INTEREST":67.71,"NEW-BALANCE":25068.21}`,
		`{"ACCOUNT-NUMBER":"GB-000000001003","INTEREST":-4.98,"NEW-BALANCE":-304.98}`,
		`{"ACCOUNT-NUMBER":"GB-000000001004","INTEREST":10000000.00,"NEW-BALANCE":1009999999.99}`,
	}
	for _, config := range []legacy.ProgramConfig{
		{Command: binary, Mode: legacy.Once, Binary: true},
		{Command: binary, Mode: legacy.Stream, Framing: "fixed:24:28", ReplyID: "0:15"},
	} {
		t.Run(string(config.Mode), func(t *testing.T) {
			t.Parallel()
			program, err := legacy.Program(config)
			if err != nil {
				t.Fatal(err)
			}
			handler, err := copybook.Wrap(program, copybook.Config{Request: "account.cpy", Reply: "posting.cpy"})
			if err != nil {
				t.Fatal(err)
			}
			output, err := weirtest.Run(t.Context(), handler, weirtest.Records(accounts...), weirtest.Config{})
			if err != nil || !slices.Equal(output.Values(), expected) {
				t.Errorf("got %q, %v; expected %q", output.Values(), err, expected)
			}
			reasons := map[int]string{2: "NUMBER IS BLANK", 3: "BALANCE: the number would be rounded"}
			for _, deadLetter := range output.DeadLetters {
				if strings.Contains(deadLetter.Error, reasons[deadLetter.Source]) {
					delete(reasons, deadLetter.Source)
				}
			}
			if len(reasons) != 0 {
				t.Errorf("the dead letters %+v lack %v", output.DeadLetters, reasons)
			}
		})
	}
}
