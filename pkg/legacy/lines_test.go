package legacy

import (
	"bytes"
	"io"
	"slices"
	"testing"

	"github.com/weirbridge/weir/pkg/worker"
)

// FuzzReplies injects the faults in script into a program's output, and checks that each
// record gets either its own reply or an error.
func FuzzReplies(f *testing.F) {
	for _, script := range []string{"", "\x01", "\x02\x00\x01", "\x03\x04\x00", "\x05\x01", "\x00\x03\x00\x04\x01", "\x06\x06"} {
		f.Add([]byte(script), []byte("banner\r\n"), true)
		f.Add([]byte(script), []byte("\t\xff"), false)
	}
	f.Fuzz(func(t *testing.T, script, extraBytes []byte, echoID bool) {
		config := ProgramConfig{Command: "x", Mode: Stream, EchoID: echoID}
		if !echoID {
			config.Sentinel = "{id}"
		}
		if err := config.applyDefaultsAndValidate(); err != nil {
			t.Fatal(err)
		}
		batch := newRecords("<a>", "<b>", "<c>", "<d>")
		extraBytes = bytes.ReplaceAll(bytes.ReplaceAll(extraBytes, []byte("<"), nil), []byte("-"), nil) // extraBytes must contain no value or id.
		lines := config.newLineBatch(batch)
		input, requests := lines.input, lines.requests
		// A batch is written in one piece, so only ids can detect reordering in it.
		output := (&faultyProgram{script: script, extraBytes: extraBytes, reorders: echoID}).processInput(input)
		checkResults := func(i int, results []worker.Result) {
			for j, other := range batch {
				// A line that contains both this record's value and another's is not a
				// mismatch.
				if got := results[0].Value; j != i && bytes.Contains(got, other.Value) && !bytes.Contains(got, batch[i].Value) {
					t.Fatalf("%s got %q from %q", batch[i].Value, got, output)
				}
			}
		}

		err := lines.splitOutput(output)
		if err != nil && bytes.Equal(input, output) {
			t.Fatal(err)
		}
		for i := 0; err == nil && i < len(batch); i++ {
			checkResults(i, lines.replies[i].Results)
		}

		stream := faultyProgram{script: script, extraBytes: extraBytes, reorders: true}
		output = nil
		readLine := func() ([]byte, error) {
			n := bytes.IndexByte(output, '\n') + 1
			line := output[:n]
			if output = output[n:]; n == 0 {
				return nil, io.EOF
			}
			return line, nil
		}
		for i, request := range requests {
			output = append(output, stream.processInput(request.appendTo(nil))...)
			results, err := request.readReply(readLine)
			if err != nil {
				break // After an error, the handler replaces the process.
			}
			checkResults(i, results)
		}
	})
}

// A faultyProgram echoes lines. Each byte of script selects a fault for one line: drop,
// duplicate, delay, reorder, prefix with extraBytes, or truncate.
type faultyProgram struct {
	script, extraBytes []byte
	// reorders allows a line to be written before delayedLines.
	reorders     bool
	delayedLines []byte
}

func (p *faultyProgram) processInput(input []byte) (output []byte) {
	for line := range bytes.Lines(input) {
		var faultCode byte
		if len(p.script) > 0 {
			faultCode, p.script = p.script[0]%7, p.script[1:]
		}
		switch faultCode {
		case 1:
			continue
		case 2:
			line = slices.Concat(line, line)
		case 3:
			p.delayedLines = append(p.delayedLines, line...)
			continue
		case 4:
			if p.reorders {
				output = append(output, line...)
				continue
			}
		case 5:
			line = slices.Concat(p.extraBytes, line)
		case 6:
			line = line[:len(line)-1]
		}
		output, p.delayedLines = slices.Concat(output, p.delayedLines, line), nil
	}
	return output
}
