package main

import (
	"fmt"
	"io"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/weirbridge/weir/internal/cli"
	"github.com/weirbridge/weir/internal/text"
)

// reorderDelay is how long a line is buffered, so that earlier lines from other processes can
// precede it.
const reorderDelay = 150 * time.Millisecond

// colours maps a line's origin to its SGR code. Any other origin is a worker.
var colours = map[string]string{"": "1", "demo": "1", "broker": "2", "sourceproducer": "34", "processor1": "35"}

// A console merges lines from many processes in order of time. It is safe for
// concurrent use.
type console struct {
	out      io.Writer
	colour   bool
	started  time.Time
	closing  chan struct{}
	printing sync.WaitGroup

	mu      sync.Mutex
	pending []line
}

type line struct {
	timestamp    time.Time
	origin, text string // A heading has no origin.
}

func newConsole(out io.Writer) *console {
	c := &console{out: out, colour: cli.IsTerminal(out) && os.Getenv("NO_COLOR") == "", started: time.Now(), closing: make(chan struct{})}
	c.printing.Go(func() {
		for ticks := time.Tick(reorderDelay / 3); ; {
			select {
			case now := <-ticks:
				c.flush(now.Add(-reorderDelay))
			case <-c.closing:
				c.flush(time.Now())
				return
			}
		}
	})
	return c
}

func (c *console) close() {
	close(c.closing)
	c.printing.Wait()
}

func (c *console) addLine(timestamp time.Time, origin, text string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.pending = append(c.pending, line{timestamp, origin, text})
}

// printMessage prints a line from the demo itself.
func (c *console) printMessage(format string, a ...any) {
	c.addLine(time.Now(), "demo", fmt.Sprintf(format, a...))
}

// printHeading prints a blank line and then a heading.
func (c *console) printHeading(format string, a ...any) {
	c.addLine(time.Now(), "", fmt.Sprintf(format, a...))
}

// flush prints the lines up to until. It holds mu while writing, so a blocked terminal blocks
// addLine.
func (c *console) flush(until time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	slices.SortStableFunc(c.pending, func(a, b line) int { return a.timestamp.Compare(b.timestamp) })
	for ; len(c.pending) > 0 && !c.pending[0].timestamp.After(until); c.pending = c.pending[1:] {
		l := c.pending[0]
		message := text.Sanitize(l.text, 0)
		if l.origin == "" {
			fmt.Fprintf(c.out, "\n%s\n", c.colorize(l.origin, message))
			continue
		}
		if l.origin == "demo" {
			message = c.colorize(l.origin, message)
		}
		fmt.Fprintf(c.out, "%5.1fs %s %s\n", l.timestamp.Sub(c.started).Seconds(), c.colorize(l.origin, fmt.Sprintf("%-14s", l.origin)), message)
	}
}

func (c *console) colorize(origin, s string) string {
	if !c.colour {
		return s
	}
	code, known := colours[origin]
	if !known {
		code = "32"
	}
	return "\x1b[" + code + "m" + s + "\x1b[0m"
}
