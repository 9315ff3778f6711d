package stage

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/weirbridge/weir/internal/kafka"
	"github.com/weirbridge/weir/internal/kafka/deadletter/letterstore"
	"github.com/weirbridge/weir/internal/record"
	"github.com/weirbridge/weir/internal/stage/offsetmap"
	"github.com/weirbridge/weir/internal/stage/scheduler"
	"github.com/weirbridge/weir/internal/wire"
)

// A recordSource implements admin.Records.
type recordSource struct{ *stage }

func (s *stage) newInspector() scheduler.Inspector {
	return scheduler.Inspector{Scheduler: s.dispatcher.scheduler, KeyOf: func(body []byte) []byte { return copyKeyPrefix(wire.ParseBody(body).Key) }}
}

func (s recordSource) GetCluster() *kafka.Cluster { return s.output.cluster }

func (s recordSource) SelectLetters(topic string) (letterstore.Selection, error) {
	if !slices.Contains(s.config.Topics, topic) {
		return letterstore.Selection{}, fmt.Errorf("this stage does not consume the topic %q", topic)
	}
	return letterstore.Selection{Topic: topic, DLT: s.config.getDeadLetterTopic(topic), Group: s.config.Group}, nil
}

func (s recordSource) FindRecord(position record.Position) (finding scheduler.Finding, owner string, err error) {
	findRecord := func(fetched *scheduler.Record) (isOwned bool) {
		s.dispatcher.View(func() {
			var notOwnedErr error
			if finding, notOwnedErr = s.newInspector().FindRecord(position, fetched); notOwnedErr == nil {
				isOwned = true
			} else if peer := s.dispatcher.group.member.FindOwner(position.Topic, position.Partition); peer != nil {
				owner = cmp.Or(peer.Summary.Name, formatStageID(peer.StageID))
			} else {
				err = fmt.Errorf("no stage is known to own %s:%d; check that the partition exists, and that the group is not rebalancing", position.Topic, position.Partition)
			}
		})
		return isOwned
	}
	if !findRecord(nil) || finding.Location != scheduler.Unknown {
		return finding, owner, err
	}
	fetched, readErr := s.consumer.ReadRecord(position.Topic, position.Partition, position.Offset)
	if readErr != nil {
		return finding, "", readErr
	}
	findRecord(&fetched)
	return finding, owner, err
}

func (s recordSource) FindKey(key []byte, limit int) (positions []record.Position) {
	s.dispatcher.View(func() { positions = s.dispatcher.scheduler.FindKey(key, offsetmap.HashKey(key), limit) })
	return positions
}

func (s recordSource) CopyValue(position record.Position) (value []byte, found bool) {
	s.dispatcher.View(func() { value, found = s.dispatcher.scheduler.CopyValue(position) })
	return value, found
}

func (s recordSource) ListHeld(start, limit int) (records []scheduler.PendingRecord) {
	s.dispatcher.View(func() { records = s.newInspector().ListHeld(start, limit) })
	return records
}
