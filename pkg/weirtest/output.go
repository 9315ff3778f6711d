package weirtest

import (
	"context"
	"encoding/binary"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirbridge/weir/internal/kafka"
	"github.com/weirbridge/weir/internal/kafka/sink"
	"github.com/weirbridge/weir/internal/record"
	"github.com/weirbridge/weir/pkg/worker"
)

// Output is what the pipeline wrote, in the order of the records that it came
// from, whatever the concurrency.
type Output struct {
	Results     []Message
	DeadLetters []DeadLetter
}

// Values returns the results' values.
func (o Output) Values() []string {
	values := make([]string, len(o.Results))
	for i, result := range o.Results {
		values[i] = string(result.Value)
	}
	return values
}

// A Message is a record as stored in Kafka, with the headers that Weir adds.
type Message struct {
	// Source is the index of the record that it came from.
	Source     int
	Key, Value []byte
	Headers    []worker.Header
}

// A DeadLetter is a record that was written to the dead-letter topic.
type DeadLetter struct {
	Message
	// Error is the reason: usually the handler's last error.
	Error string
}

func readOutput(ctx context.Context, broker string) (output Output, _ error) {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	cluster, err := kafka.Open([]string{broker}, "", nil)
	if err != nil {
		return output, err
	}
	for _, topic := range []string{sinkTopic, deadLetterTopic} {
		// The dead-letter topic is missing if the stage stopped before creating it.
		err := cluster.ReadTopic(ctx, topic, kafka.HighWatermark, output.addRecord)
		if err != nil && !errors.Is(err, kerr.UnknownTopicOrPartition) {
			return output, err
		}
	}
	slices.SortStableFunc(output.Results, func(a, b Message) int { return a.Source - b.Source })
	slices.SortStableFunc(output.DeadLetters, func(a, b DeadLetter) int { return a.Source - b.Source })
	return output, nil
}

func (o *Output) addRecord(r *kgo.Record) {
	message := Message{Key: r.Key, Value: r.Value, Headers: r.Headers}
	if r.Topic == sinkTopic {
		source, _ := record.ParsePosition(string(getLastHeader(r, sink.SourceHeader))) // The sink writer always sets a valid source header.
		message.Source = int(source.Offset)
		o.Results = append(o.Results, message)
		return
	}
	message.Source = int(binary.BigEndian.Uint64(getLastHeader(r, "kafka_dlt-original-offset")))
	o.DeadLetters = append(o.DeadLetters, DeadLetter{message, string(getLastHeader(r, "kafka_dlt-exception-message"))})
}

func getLastHeader(r *kgo.Record, name string) []byte {
	for _, header := range slices.Backward(r.Headers) {
		if header.Key == name {
			return header.Value
		}
	}
	return nil
}
