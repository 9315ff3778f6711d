package framing

import (
	"bytes"
	"errors"
	"strings"
)

// NormalizeHL7 returns an HL7 version 2 message with CR after each segment, as the standard
// requires, and its control id (MSH-10). Files usually have LF or CRLF instead.
func NormalizeHL7(value []byte) (message []byte, controlID string, err error) {
	message = bytes.TrimLeft(bytes.TrimPrefix(value, []byte("\ufeff")), " \t\r\n")
	// If the first segment ends with CR alone, a later LF is a field's content.
	if end := bytes.IndexAny(message, "\r\n"); end >= 0 && (message[end] == '\n' || bytes.HasPrefix(message[end:], []byte("\r\n"))) {
		message = bytes.ReplaceAll(bytes.ReplaceAll(message, []byte("\r\n"), []byte("\r")), []byte("\n"), []byte("\r"))
	}
	header, _, _ := bytes.Cut(message, []byte("\r"))
	if !bytes.HasPrefix(header, []byte("MSH")) {
		return nil, "", errors.New("the request is not an HL7 message, which starts with MSH")
	}
	// MSH-1 is the separator itself, so MSH-10 has index 9.
	if controlID = getField(string(header), 9); controlID == "" {
		return nil, "", errors.New("the HL7 message has no control id in MSH-10, so its acknowledgement can't be identified")
	}
	return message, controlID, nil
}

// An Acknowledgement holds the MSA and ERR segments of an HL7 reply.
type Acknowledgement struct {
	Code, ControlID string
	// Text is MSA-3, followed by each ERR segment.
	Text string
}

// ParseAcknowledgement returns an Acknowledgement with no Code if reply has no MSA segment.
func ParseAcknowledgement(reply []byte) (acknowledgement Acknowledgement) {
	var texts []string
	for segment := range strings.FieldsFuncSeq(string(reply), func(r rune) bool { return r == '\r' || r == '\n' }) {
		switch {
		case strings.HasPrefix(segment, "MSA") && acknowledgement.Code == "":
			acknowledgement.Code, acknowledgement.ControlID = getField(segment, 1), getField(segment, 2)
			texts = append(texts, getField(segment, 3))
		case strings.HasPrefix(segment, "ERR"):
			texts = append(texts, segment)
		}
	}
	acknowledgement.Text = strings.TrimSpace(strings.Join(texts, " "))
	return acknowledgement
}

// getField returns a field of segment, or "". The separator follows the segment's three-letter name.
func getField(segment string, index int) string {
	if len(segment) < 4 {
		return ""
	}
	if fields := strings.SplitN(segment[4:], segment[3:4], index+1); len(fields) >= index {
		return strings.TrimSpace(fields[index-1])
	}
	return ""
}
