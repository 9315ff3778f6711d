package legacy

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strconv"

	"github.com/weirbridge/weir/internal/adapter/framing"
	"github.com/weirbridge/weir/internal/cli/usage"
	"github.com/weirbridge/weir/internal/text"
	"github.com/weirbridge/weir/pkg/worker"
)

// maxAcknowledgementText is the number of bytes of an acknowledgement's text that an error quotes.
const maxAcknowledgementText = 512

// A frameProtocol builds the frame for a value, and checks and classifies its reply.
type frameProtocol struct {
	format   framing.Format
	isHL7    bool
	maxReply int
	// idLength is 0, or the number of bytes at requestIDOffset that a reply repeats at replyIDOffset.
	idLength, requestIDOffset, replyIDOffset int
}

type frameRequest struct {
	payload, frame []byte
	id             string // id is empty if replies have none.
}

type frameReply struct {
	payload         []byte
	acknowledgement framing.Acknowledgement // acknowledgement is set only for HL7.
}

var replyIDPattern = regexp.MustCompile(`^(\d{1,9}):([1-9]\d{0,8})(?::(\d{1,9}))?$`)

func newFrameProtocol(specification, replyID string, maxReply int) (*frameProtocol, error) {
	format, err := framing.Parse(specification)
	if err != nil {
		return nil, usage.Errorf("--framing %w", err)
	}
	p := &frameProtocol{format: format, maxReply: maxReply, isHL7: format == framing.MLLP{}}
	fields := replyIDPattern.FindStringSubmatch(replyID)
	switch {
	case replyID == "":
		return p, nil
	case p.isHL7:
		return nil, usage.Errorf("--reply-id does not apply with --framing mllp, which checks the control id")
	case fields == nil:
		return nil, usage.Errorf("--reply-id %q is not OFFSET:LENGTH[:REPLY_OFFSET], such as 0:12", replyID)
	}
	p.requestIDOffset, _ = strconv.Atoi(fields[1])
	p.idLength, _ = strconv.Atoi(fields[2])
	p.replyIDOffset, _ = strconv.Atoi(cmp.Or(fields[3], fields[1]))
	return p, nil
}

func (p *frameProtocol) newRequest(value []byte) (request frameRequest, err error) {
	request.payload = value
	switch idEnd := p.requestIDOffset + p.idLength; {
	case p.isHL7:
		if request.payload, request.id, err = framing.NormalizeHL7(value); err != nil {
			return request, err
		}
	case len(value) < idEnd:
		return request, fmt.Errorf("the request has %d bytes, and --reply-id requires %d", len(value), idEnd)
	default:
		request.id = string(value[p.requestIDOffset:idEnd])
	}
	request.frame, err = p.format.AppendFrame(make([]byte, 0, len(value)+framing.MaxOverhead), request.payload)
	return request, err
}

// checkID returns an error if reply is known not to belong to request.
func (p *frameProtocol) checkID(request frameRequest, reply frameReply) error {
	if !p.isHL7 {
		if idEnd := p.replyIDOffset + p.idLength; len(reply.payload) < idEnd || string(reply.payload[p.replyIDOffset:idEnd]) != request.id {
			return errors.New("the reply does not repeat the request's bytes at --reply-id")
		}
		return nil
	}
	switch acknowledgement := reply.acknowledgement; {
	case acknowledgement.Code == "":
		return errors.New("the reply has no MSA segment, so it is not an HL7 acknowledgement")
	case acknowledgement.ControlID != request.id:
		return fmt.Errorf("the acknowledgement is for another control id: MSA-2 is %.40q and MSH-10 is %.40q; %w", acknowledgement.ControlID, request.id, newAcknowledgementError(acknowledgement))
	}
	return nil
}

// classifyReply returns the error of a negative HL7 acknowledgement.
func (p *frameProtocol) classifyReply(reply frameReply) error {
	if !p.isHL7 {
		return nil
	}
	switch acknowledgement := reply.acknowledgement; acknowledgement.Code {
	case "AA", "CA":
		return nil
	case "AE", "CR":
		return worker.Reject(newAcknowledgementError(acknowledgement))
	default: // AR and CE are also the codes for a receiver's internal error.
		return newAcknowledgementError(acknowledgement)
	}
}

func newAcknowledgementError(acknowledgement framing.Acknowledgement) error {
	return fmt.Errorf("HL7 acknowledgement %s: %s", text.Sanitize(acknowledgement.Code, 8), text.Sanitize(cmp.Or(acknowledgement.Text, "no text"), maxAcknowledgementText))
}
