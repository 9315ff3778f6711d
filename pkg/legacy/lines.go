package legacy

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"

	"github.com/weirbridge/weir/pkg/worker"
)

const idPlaceholder = "{id}"

var newline = []byte{'\n'}

// These errors omit the line, which may contain a record's value.
var (
	errLineBreak   = errors.New("the value has a line break, so the program would read it as two requests; use --exec-mode once, or stream with --framing")
	errWrongID     = errors.New("the program's line doesn't start with this record's id and a tab: it printed a banner, an extra line or a delayed line, or doesn't echo ids")
	errMissingLine = errors.New("the program replied to the sentinel but not to the record: a line is missing or delayed")
	errExtraLine   = errors.New("the program printed an extra line, such as a banner, before the reply to the sentinel, or that reply doesn't match --exec-sentinel-reply")
)

// A lineRequest is the request for one record in Batch or Stream mode. Its id and
// sentinel verify that a reply belongs to that record.
type lineRequest struct {
	record *worker.Record
	// index is the record's index in its batch.
	index int
	// id and a tab are the prefix of both the request and the reply. It is empty without EchoID.
	id string
	sentinel
}

// A sentinel is a line to send, and a substring that identifies its reply. The zero
// value means no sentinel.
type sentinel struct{ line, replyMarker string }

func (c *ProgramConfig) newSentinel() sentinel {
	if c.Sentinel == "" {
		return sentinel{}
	}
	// Most filters leave digits unchanged, and a float64 JSON number holds 15 exactly.
	id := strconv.FormatInt(1e14+rand.Int64N(9e14), 10)
	return sentinel{strings.ReplaceAll(c.Sentinel, idPlaceholder, id), strings.ReplaceAll(c.SentinelReply, idPlaceholder, id)}
}

func (s sentinel) matchesReply(line []byte) bool {
	return s.replyMarker != "" && bytes.Contains(line, []byte(s.replyMarker))
}

func (c *ProgramConfig) newLineRequest(record *worker.Record) (lineRequest, error) {
	// Line readers such as Java's also treat a single CR as a line ending.
	content := bytes.TrimSuffix(bytes.TrimSuffix(record.Value, newline), []byte{'\r'})
	if bytes.IndexByte(content, '\n') >= 0 || bytes.IndexByte(content, '\r') >= 0 {
		return lineRequest{}, worker.Reject(errLineBreak)
	}
	request := lineRequest{record: record, sentinel: c.newSentinel()}
	if c.EchoID {
		request.id = record.IdempotencyKey()
	}
	return request, nil
}

// A lineBatch is the requests for those records of a batch that can be sent.
type lineBatch struct {
	requests []lineRequest
	input    []byte
	// replies has an element for each record, with an error if it has no request.
	replies []worker.Reply
}

func (c *ProgramConfig) newLineBatch(records []worker.Record) lineBatch {
	batch := lineBatch{requests: make([]lineRequest, 0, len(records)), replies: make([]worker.Reply, len(records))}
	byteCount := 0
	for i := range records {
		request, err := c.newLineRequest(&records[i])
		if batch.replies[i].Err = err; err == nil {
			request.index = i
			batch.requests, byteCount = append(batch.requests, request), byteCount+request.getMaxSize()
		}
	}
	batch.input = make([]byte, 0, byteCount)
	for i := range batch.requests {
		batch.input = batch.requests[i].appendTo(batch.input)
	}
	return batch
}

// getMaxSize returns the most bytes that appendTo appends.
func (r *lineRequest) getMaxSize() int {
	return len(r.id) + len(r.record.Value) + len(r.line) + len("\t\n\n")
}

func (r *lineRequest) appendTo(payload []byte) []byte {
	if r.id != "" {
		payload = append(append(payload, r.id...), '\t')
	}
	payload = append(append(payload, bytes.TrimSuffix(r.record.Value, newline)...), '\n')
	if r.line != "" {
		payload = append(append(payload, r.line...), '\n')
	}
	return payload
}

// readReply reads and validates the reply. readLine must include each line's ending.
func (r *lineRequest) readReply(readLine func() ([]byte, error)) ([]worker.Result, error) {
	line, err := readLine()
	if err != nil {
		return nil, err
	}
	if r.matchesReply(line) {
		return nil, errMissingLine
	}
	reply := line
	if r.id != "" {
		id, rest, hasTab := bytes.Cut(line, []byte{'\t'})
		if reply = rest; !hasTab || string(id) != r.id {
			return nil, errWrongID
		}
	}
	if r.line != "" {
		if line, err = readLine(); err != nil {
			return nil, err
		}
		if !r.matchesReply(line) {
			return nil, errExtraLine
		}
	}
	if !bytes.HasSuffix(r.record.Value, newline) {
		reply = trimLineEnd(reply, r.record.Value)
	}
	return newResults(*r.record, slices.Clip(reply)), nil
}

// trimLineEnd removes one trailing LF or CRLF from output, or only LF if value ends in
// CR.
func trimLineEnd(output, value []byte) []byte {
	output, found := bytes.CutSuffix(output, newline)
	if found && !bytes.HasSuffix(value, []byte{'\r'}) {
		output = bytes.TrimSuffix(output, []byte{'\r'})
	}
	return output
}
