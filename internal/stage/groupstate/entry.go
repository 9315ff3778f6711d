// Package groupstate is the state that a group's stages share through commit metadata: the
// operator's controls, each stage's summary, and its claim on the group's limits.
//
// It is a state machine, with no goroutine, clock or socket, and is not safe for concurrent
// use. The caller commits a Member's Entry with each partition that the stage owns, and passes
// the group's commits to Observe.
package groupstate

import (
	"encoding/binary"
	"math"
	"strings"

	"github.com/weirbridge/weir/internal/stage/offsetmap"
)

const (
	controlsTag = 16
	claimTag    = 17
	summaryTag  = 18

	// MaxStageID keeps an encoded stage id within 6 bytes.
	MaxStageID = 1<<42 - 1

	// RequiredLength bounds the characters that an Entry without a Summary adds to a commit's
	// metadata, and MaxLength those of any Entry.
	RequiredLength = 96
	MaxLength      = 320

	maxStateBytes, maxNameBytes, maxURLBytes = 20, 48, 88
)

// An Entry is the group state in one commit.
type Entry struct {
	Controls Controls
	// StageID identifies one run of the stage that owns the partition. It is 0 after a
	// handover, and in the commits of other programs.
	StageID uint64
	// Sequence orders the entries of one stage. It grows at least every RenewalInterval.
	Sequence uint64
	Claim    Claim
	// Summary is zero in all but one of a stage's partitions.
	Summary Summary
}

// A Summary describes a stage to the other stages. Decoded text is not sanitized.
type Summary struct {
	Name, State, AdminURL  string
	WorkerCount, SlotCount int
	// These fields are those of status.Alerts. They use the bytes that the other text leaves.
	WorkerProblem, Worker, BlockedPartition string
}

// Encode returns e's trailer sections. required omits the Summary.
func (e Entry) Encode() (required, all []offsetmap.Section) {
	if e.Controls != (Controls{}) {
		var payload []byte
		for _, setting := range e.Controls {
			payload = appendNumbers(payload, setting.Version, setting.Value)
		}
		all = append(all, offsetmap.Section{Tag: controlsTag, Payload: payload})
	}
	if e.StageID != 0 {
		payload := appendNumbers(nil, e.StageID, e.Sequence)
		if c := e.Claim; c != (Claim{}) {
			payload = appendNumbers(payload, c.Ticket)
			for r := range resourceCount {
				payload = appendNumbers(payload, c.Limit[r], c.Held[r], c.Requested[r])
			}
		}
		all = append(all, offsetmap.Section{Tag: claimTag, Payload: payload})
	}
	required = all
	if s := e.Summary; s != (Summary{}) {
		if len(s.AdminURL) > maxURLBytes {
			s.AdminURL = "" // A truncated URL could name another host.
		}
		payload := appendNumbers(nil, s.WorkerCount, s.SlotCount)
		fields := []string{truncateText(s.Name, maxNameBytes), truncateText(s.State, maxStateBytes), s.AdminURL}
		for _, field := range append(fields, s.fitAlerts(maxNameBytes+maxStateBytes+maxURLBytes-len(strings.Join(fields, "")))...) {
			payload = append(appendNumbers(payload, len(field)), field...)
		}
		all = append(all, offsetmap.Section{Tag: summaryTag, Payload: payload})
	}
	return required, all
}

// fitAlerts returns the alert fields, shortened so that they and their lengths take at most maxBytes.
func (s Summary) fitAlerts(maxBytes int) []string {
	const lengthBytes, minTextBytes, maxTextBytes = 3, 16, 127
	available := min(maxBytes-lengthBytes-len(s.WorkerProblem), maxTextBytes)
	if available < minTextBytes || s.Worker == "" && s.BlockedPartition == "" {
		return nil
	}
	partition := truncateStart(s.BlockedPartition, max(available/2, available-len(s.Worker)))
	return []string{s.WorkerProblem, truncateStart(s.Worker, available-len(partition)), partition}
}

// truncateStart keeps the end of text, which distinguishes workers and partitions.
func truncateStart(text string, maxBytes int) string {
	const ellipsis = "…"
	if len(text) <= maxBytes {
		return text
	}
	return ellipsis + strings.ToValidUTF8(text[len(text)-maxBytes+len(ellipsis):], "")
}

func truncateText(text string, maxBytes int) string {
	return strings.ToValidUTF8(text[:min(len(text), maxBytes)], "")
}

func appendNumbers[N int | int64 | uint64](payload []byte, numbers ...N) []byte {
	for _, n := range numbers {
		payload = binary.AppendUvarint(payload, uint64(n))
	}
	return payload
}

// DecodeEntry reverses Entry.Encode. A field that is missing or invalid is zero, and unknown
// sections and trailing fields are ignored.
func DecodeEntry(sections []offsetmap.Section) (e Entry) {
	for _, section := range sections {
		reader := fieldReader(section.Payload)
		switch section.Tag {
		case controlsTag:
			for i := range e.Controls {
				e.Controls[i] = Setting{Version: reader.readNumber(), Value: reader.readNumber()}
			}
		case claimTag:
			e.StageID, e.Sequence, e.Claim.Ticket = uint64(reader.readNumber()), uint64(reader.readNumber()), reader.readNumber()
			for r := range resourceCount {
				e.Claim.Limit[r], e.Claim.Held[r], e.Claim.Requested[r] = reader.readNumber(), reader.readNumber(), reader.readNumber()
			}
		case summaryTag:
			s := &e.Summary
			s.WorkerCount, s.SlotCount = int(min(reader.readNumber(), math.MaxInt32)), int(min(reader.readNumber(), math.MaxInt32))
			s.Name, s.State, s.AdminURL = reader.readText(), reader.readText(), reader.readText()
			s.WorkerProblem, s.Worker, s.BlockedPartition = reader.readText(), reader.readText(), reader.readText()
		}
	}
	return e
}

// A fieldReader holds the unread part of a section's payload.
type fieldReader []byte

func (r *fieldReader) readNumber() int64 {
	const maxNumber = 1 << 48 // Sums over all stages cannot overflow.
	n, size := binary.Uvarint(*r)
	if size <= 0 || n > maxNumber {
		*r = nil
		return 0
	}
	*r = (*r)[size:]
	return int64(n)
}

func (r *fieldReader) readText() string {
	length := r.readNumber()
	if length > int64(len(*r)) {
		*r = nil
		return ""
	}
	text := string((*r)[:length])
	*r = (*r)[length:]
	return text
}
