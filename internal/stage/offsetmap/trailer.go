package offsetmap

import (
	"bytes"
	"encoding/binary"
	"math"
)

// The trailer is a sequence of sections, each with a tag, a length and a payload. A decoder
// ignores the sections that it does not know, so omitting one must never skip a record.
const (
	truncationTag = 1
	keyOrderedTag = 2
	cursorTag     = 3
)

// appendTrailer appends the parts of m that the list of prefixMap, which is
// m.withoutCursors, does not encode.
func (m Map) appendTrailer(raw []byte, prefixMap Map) []byte {
	if m.Truncation.Count > 0 {
		raw = appendSection(raw, truncationTag, binary.AppendUvarint(binary.AppendUvarint(nil, m.Truncation.Count), uint64(m.Truncation.Offset)))
	}
	if m.KeyOrdered {
		raw = appendSection(raw, keyOrderedTag, nil)
	}
	if len(m.Cursors) > 0 && m.End-m.Base < 1<<(8*cursorOffsetBytes) {
		raw = appendSection(raw, cursorTag, m.encodeCursorSection(prefixMap))
	}
	return raw
}

func appendSection(raw []byte, tag byte, payload []byte) []byte {
	return append(binary.AppendUvarint(append(raw, tag), uint64(len(payload))), payload...)
}

// A Section is one part of the trailer. Tags from 16 up belong to package groupstate.
type Section struct {
	Tag     byte
	Payload []byte
}

// AppendSections appends the encoding of sections to raw.
func AppendSections(raw []byte, sections []Section) []byte {
	for _, section := range sections {
		raw = appendSection(raw, section.Tag, section.Payload)
	}
	return raw
}

// ParseSections reverses AppendSections. It stops at the first incomplete section.
func ParseSections(raw []byte) (sections []Section) {
	for len(raw) > 0 {
		length, size := binary.Uvarint(raw[1:])
		if size <= 0 || length > uint64(len(raw)-1-size) {
			break
		}
		sections = append(sections, Section{raw[0], raw[1+size:][:length]})
		raw = raw[1+size+int(length):]
	}
	return sections
}

// DecodeSections returns the sections of a commit's metadata, or nil if it is invalid.
func DecodeSections(metadata string) []Section {
	raw, err := unwrapMetadata(metadata)
	if err != nil {
		return nil
	}
	_, trailer, _ := parseList(raw[topicIDBytes:])
	return ParseSections(trailer)
}

func (m *Map) parseTrailer(raw []byte) {
	for _, section := range ParseSections(raw) {
		switch payload := section.Payload; section.Tag {
		case truncationTag:
			m.Truncation = parseTruncation(payload)
		case keyOrderedTag:
			m.KeyOrdered = true
		case cursorTag:
			m.parseCursorSection(payload)
		}
	}
}

func parseTruncation(payload []byte) Truncation {
	reader := bytes.NewReader(payload)
	count, _ := binary.ReadUvarint(reader)
	offset, err := binary.ReadUvarint(reader)
	if err != nil || count == 0 || offset > math.MaxInt64 {
		return Truncation{}
	}
	return Truncation{count, int64(offset)}
}
