// Package record defines what the stage, the worker and the commands share about a
// Kafka record: its position, and the classes of error that handling it can have.
package record

import (
	"fmt"
	"regexp"
	"strconv"
)

// A Position identifies a record in Kafka. Its text form is TOPIC:PARTITION:OFFSET.
type Position struct {
	Topic     string
	Partition int32
	Offset    int64
}

// AppendTo appends p's text form to buffer.
func (p Position) AppendTo(buffer []byte) []byte {
	buffer = append(buffer, p.Topic...)
	buffer = strconv.AppendInt(append(buffer, ':'), int64(p.Partition), 10)
	return strconv.AppendInt(append(buffer, ':'), p.Offset, 10)
}

func (p Position) String() string { return string(p.AppendTo(nil)) }

var positionPattern = regexp.MustCompile(`^([\w.-]{1,249}):(\d+):(\d+)$`)

// ParsePosition parses the text form of a Position.
func ParsePosition(text string) (Position, error) {
	if fields := positionPattern.FindStringSubmatch(text); fields != nil {
		partition, partitionErr := strconv.ParseInt(fields[2], 10, 32)
		offset, offsetErr := strconv.ParseInt(fields[3], 10, 64)
		if partitionErr == nil && offsetErr == nil {
			return Position{fields[1], int32(partition), offset}, nil
		}
	}
	return Position{}, fmt.Errorf("%.80q is not TOPIC:PARTITION:OFFSET, such as orders:3:1042", text)
}

// UnmarshalText implements encoding.TextUnmarshaler.
func (p *Position) UnmarshalText(text []byte) (err error) {
	*p, err = ParsePosition(string(text))
	return err
}
