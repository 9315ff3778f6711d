package main

import (
	"fmt"
	"io"

	"github.com/dustin/go-humanize"
	"github.com/schollz/progressbar/v3"
	"go.uber.org/zap"

	"github.com/weirbridge/weir/internal/cli"
)

const eraseLineSequence = "\r\x1b[K"

// A progressBar shows progress on a terminal's last line. Its total is --count if set,
// or else the file size. With neither, it is a spinner.
type progressBar struct {
	terminal        io.Writer
	renderer        *progressbar.ProgressBar
	computePosition func(recordCount, byteCount int64) int64
}

func newProgressBar(terminal io.Writer, count, fileSize int64) *progressBar {
	b := &progressBar{terminal: terminal, computePosition: func(recordCount, _ int64) int64 { return recordCount }}
	total := int64(-1)
	if count > 0 {
		total = count
	} else if fileSize > 0 {
		total = fileSize
		// Estimate from acknowledged bytes plus one newline per record. The read offset is
		// too far ahead of the acknowledgements to use.
		b.computePosition = func(recordCount, byteCount int64) int64 { return min(byteCount+recordCount, fileSize) }
	}
	b.renderer = progressbar.NewOptions64(total,
		progressbar.OptionSetWriter(terminal),
		progressbar.OptionSetWidth(30),
		progressbar.OptionSetSpinnerChangeInterval(0), // Render only in showProgress.
	)
	return b
}

func (b *progressBar) showProgress(recordCount, byteCount int64) {
	b.renderer.Describe(humanize.Comma(recordCount) + " records")
	_ = b.renderer.Set64(b.computePosition(recordCount, byteCount)) // A terminal write error must not stop the producer.
}

func (b *progressBar) clearLine() { fmt.Fprint(b.terminal, eraseLineSequence) }

// newLogger returns a logger that clears the bar before each line. showProgress redraws
// it.
func (b *progressBar) newLogger(common cli.CommonFlags) *zap.Logger {
	if common.LogFormat == "auto" {
		common.LogFormat = "text"
	}
	return common.NewLogger(b)
}

func (b *progressBar) Write(line []byte) (int, error) {
	if _, err := fmt.Fprintf(b.terminal, "%s%s", eraseLineSequence, line); err != nil {
		return 0, err
	}
	return len(line), nil
}
