package proc

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"
)

// minRetainedEntries bounds a process's log in memory. At twice this count, the older half is
// dropped.
const minRetainedEntries = 50_000

// An Entry is one line of a process's stderr. For a line that is not JSON, Message is the whole
// line, Time is when it was read, and Level and Fields are empty.
type Entry struct {
	Time    time.Time `json:"time"`
	Level   string    `json:"level"`
	Message string    `json:"msg"`

	Fields map[string]any `json:"-"` // Fields holds all fields except time, level and msg.
	Line   string         `json:"-"`
}

// Field returns a field as text, or "" if there is none.
func (e Entry) Field(name string) string {
	if value, ok := e.Fields[name]; ok {
		return fmt.Sprint(value)
	}
	return ""
}

func parseEntry(line []byte) Entry {
	e := Entry{Line: string(line)}
	decoder := json.NewDecoder(bytes.NewReader(line))
	decoder.UseNumber()
	if json.Unmarshal(line, &e) != nil || decoder.Decode(&e.Fields) != nil {
		return Entry{Time: time.Now(), Message: e.Line, Line: e.Line}
	}
	for _, name := range []string{"time", "level", "msg"} {
		delete(e.Fields, name)
	}
	return e
}

func (p *Process) writeStderr(b []byte) {
	p.partialLine = append(p.partialLine, b...)
	for {
		line, rest, isComplete := bytes.Cut(p.partialLine, []byte("\n"))
		if !isComplete {
			return
		}
		p.partialLine = rest
		entry := parseEntry(line)
		p.appendEntry(entry)
		if p.onLog != nil {
			p.onLog(entry)
		}
	}
}

func (p *Process) appendEntry(entry Entry) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.entries) == 2*minRetainedEntries {
		p.entries = slices.Clone(p.entries[minRetainedEntries:])
		p.droppedCount += minRetainedEntries
	}
	p.entries = append(p.entries, entry)
	p.hasDataRace = p.hasDataRace || entry.Line == "WARNING: DATA RACE"
	close(p.entryAdded)
	p.entryAdded = make(chan struct{})
}

// Logs returns the retained stderr lines that contain text. An empty text matches every line.
func (p *Process) Logs(text string) []Entry {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(p.entries), func(e Entry) bool { return !strings.Contains(e.Line, text) })
}

// HasDataRace reports whether the race detector has reported a race.
func (p *Process) HasDataRace() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.hasDataRace
}

// WaitForLog waits for a stderr line that contains text, and returns the first. Earlier lines
// count. It returns an error if the process exits without logging text.
func (p *Process) WaitForLog(ctx context.Context, text string) (Entry, error) {
	for scannedCount := 0; ; {
		hasExited := p.HasExited()
		p.mu.Lock()
		newEntries, entryAdded := p.entries[max(scannedCount-p.droppedCount, 0):], p.entryAdded
		scannedCount = p.droppedCount + len(p.entries)
		p.mu.Unlock()

		if i := slices.IndexFunc(newEntries, func(e Entry) bool { return strings.Contains(e.Line, text) }); i >= 0 {
			return newEntries[i], nil
		}
		if hasExited {
			return Entry{}, fmt.Errorf("%s terminated (%s) without logging %q", p.Name, p.cmd.ProcessState, text)
		}
		select {
		case <-entryAdded:
		case <-p.done:
		case <-ctx.Done():
			return Entry{}, fmt.Errorf("%s has not logged %q: %w", p.Name, text, ctx.Err())
		}
	}
}

// WaitForAddress waits for the process to log "listening", and returns that entry's
// field: "link" or "admin" for the stage, "address" for the broker.
func (p *Process) WaitForAddress(ctx context.Context, field string) (string, error) {
	entry, err := p.WaitForLog(ctx, listeningLogText)
	return entry.Field(field), err
}
