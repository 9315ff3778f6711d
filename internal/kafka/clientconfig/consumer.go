package clientconfig

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

const minSessionTimeout = 6 * time.Second

// ConsumerSettings are the --kafka-config settings that apply to a consumer group.
// A zero field means that the file does not set it.
type ConsumerSettings struct {
	// SessionTimeout is session.timeout.ms.
	SessionTimeout time.Duration
	// OffsetReset is auto.offset.reset: "earliest" or "latest".
	OffsetReset string
}

func readConsumerSettings(p properties) (ConsumerSettings, error) {
	var s ConsumerSettings
	if value := p.getValue("session.timeout.ms"); value != "" {
		milliseconds, err := strconv.ParseInt(value, 10, 32)
		if s.SessionTimeout = time.Duration(milliseconds) * time.Millisecond; err != nil || s.SessionTimeout < minSessionTimeout {
			return s, fmt.Errorf("session.timeout.ms is %s; use an integer of at least %d", quoteToken(value), minSessionTimeout.Milliseconds())
		}
	}
	switch value := p.getValue("auto.offset.reset"); strings.ToLower(value) {
	case "":
	case "earliest", "smallest", "beginning":
		s.OffsetReset = "earliest"
	case "latest", "largest", "end":
		s.OffsetReset = "latest"
	default:
		return s, fmt.Errorf("auto.offset.reset is %s; use earliest or latest", quoteToken(value))
	}
	return s, nil
}
