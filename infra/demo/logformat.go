package main

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/weirbridge/weir/internal/status"
	"github.com/weirbridge/weir/internal/testutil/proc"
)

// formatRecord formats a TOPIC:PARTITION:OFFSET of the demo's only partition as "record OFFSET".
func formatRecord(position string) string {
	return "record " + strings.TrimPrefix(position, sourceTopic+":0:")
}

// formatLogEntry returns the console line for a log entry, or "" to omit the entry.
func formatLogEntry(e proc.Entry) string {
	switch e.Message {
	case "listening":
		if address := e.Field("address"); address != "" {
			return "a Kafka-compatible broker, in memory, is at " + address
		}
		return fmt.Sprintf("the stage reads the topic %s, and serves workers at %s", sourceTopic, e.Field("link"))
	case "producing":
		return "writing to the topic " + e.Field("topic")
	case "produced":
		return "wrote record " + e.Field("offset")
	case "finished":
		return "finished; records written: " + e.Field("records")
	case "worker connected":
		return fmt.Sprintf("%s has connected, with room for %s at a time", e.Field("worker"), e.Field("slots"))
	case "credit":
		return fmt.Sprintf("%s asks for %s", e.Field("worker"), e.Field("n"))
	case "sent":
		return "sends " + formatRecord(e.Field("first"))
	case "call started":
		return "calls the handler with " + formatRecord(e.Field("record"))
	case "call ended":
		duration, _ := time.ParseDuration(e.Field("took")) // zap encodes durations in this format.
		return fmt.Sprintf("%s is %s after %s", formatRecord(e.Field("record")), e.Field("outcome"), status.FormatDuration(duration))
	case "worker left":
		return e.Field("worker") + " has left"
	case "draining: waiting for the running calls":
		return e.Message
	case "connected", "took over partitions", "stall started", "stall ended":
		return "" // Other console lines report these events.
	}
	if e.Level == "debug" || e.Field("logger") == "kafka" {
		return ""
	}
	message := []string{e.Message}
	for _, name := range slices.Sorted(maps.Keys(e.Fields)) {
		message = append(message, fmt.Sprintf("(%s: %s)", name, e.Field(name)))
	}
	return strings.Join(message, " ")
}
