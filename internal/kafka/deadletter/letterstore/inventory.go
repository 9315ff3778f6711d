package letterstore

import (
	"cmp"
	"context"
	"crypto/sha256"

	"github.com/weirbridge/weir/internal/kafka/deadletter"
	"github.com/weirbridge/weir/internal/record"
)

// A letterState is shared by all duplicates of one dead letter. A crash of the
// stage between writing a dead letter and committing its offset leaves duplicates.
type letterState struct {
	origin              groupVersion // origin is the source record, which may be a replayed copy.
	version             version      // version is that of origin's first original.
	keyHash             [sha256.Size]byte
	hasKey, isTombstone bool
	// idempotencyKey is set if any duplicate has an unknown outcome.
	idempotencyKey string
	selected       bool // Some duplicate matches the filters.
	resolved       bool // Some duplicate has a marker, so the letter is not pending.
	dismissed      bool // One of those markers is a dismissal.
	// outOfOrder is set if a pending letter of a newer record of the key precedes
	// this one in the dead-letter topic.
	outOfOrder bool
	// sent and leftPending are the decisions of the current replay.
	sent, leftPending bool
}

// A groupVersion has no pointers, so that maps of them are cheap to hash and to collect.
type groupVersion struct {
	groupIndex int64 // groupIndex is an index in inventory.groups.
	version    version
}

// A letterLocation is the position of one duplicate in the dead-letter topic.
type letterLocation struct {
	partition int32
	offset    int64
}

type locatedLetter struct {
	location letterLocation
	state    *letterState
}

// An inventory holds the state of every dead letter of the source topic, whether or
// not it matches the filters. It retains no record keys or values.
type inventory struct {
	topic          string // topic is the source topic.
	groups         []string
	groupIndexes   map[string]int64
	selectedGroups map[string]bool // selectedGroups holds the groups of the letters that match the filters.

	byOrigin   map[groupVersion]int // The values are indexes in ordered.
	ordered    []*letterState       // In the order of the dead-letter topic's scan.
	duplicates []locatedLetter      // duplicates holds every dead letter's record, in the same order.

	// applyMarkers sets the remaining fields.
	markedLocations map[letterLocation]bool // markedLocations holds the duplicates that have a marker.
	// copies maps each record that a replay wrote to the source to its original.
	copies map[record.Position]version
}

// readInventory reads the dead-letter topic. Every letter is pending until applyMarkers.
func (s *store) readInventory(ctx context.Context) (*inventory, error) {
	inv := &inventory{
		topic: s.Topic, groupIndexes: make(map[string]int64), selectedGroups: make(map[string]bool),
		byOrigin: make(map[groupVersion]int), copies: make(map[record.Position]version),
	}
	skippedCount, err := s.scanLetters(ctx, func(l deadletter.Letter) error {
		state := inv.addLetter(l)
		isMatch, err := s.matchesLetter(ctx, l)
		if isMatch {
			state.selected, inv.selectedGroups[l.Origin.Group] = true, true
		}
		return err
	})
	s.logSkippedRecords(skippedCount)
	return inv, err
}

func (inv *inventory) addLetter(l deadletter.Letter) *letterState {
	origin, hasGroup := inv.convertOrigin(l.Origin)
	if !hasGroup {
		origin.groupIndex = int64(len(inv.groups))
		inv.groupIndexes[l.Origin.Group], inv.groups = origin.groupIndex, append(inv.groups, l.Origin.Group)
	}
	index, isDuplicate := inv.byOrigin[origin]
	if !isDuplicate {
		index = len(inv.ordered)
		inv.byOrigin[origin], inv.ordered = index, append(inv.ordered, &letterState{
			origin: origin, version: origin.version,
			keyHash: sha256.Sum256(l.Key), hasKey: l.Key != nil, isTombstone: l.Record.Value == nil,
		})
	}
	state := inv.ordered[index]
	state.idempotencyKey = cmp.Or(state.idempotencyKey, l.Cause.IdempotencyKey)
	inv.duplicates = append(inv.duplicates, locatedLetter{getLocation(l), state})
	return state
}

func getLocation(l deadletter.Letter) letterLocation {
	return letterLocation{l.Record.Partition, l.Record.Offset}
}

// convertOrigin returns origin's key in byOrigin, which is valid only if hasGroup is true.
func (inv *inventory) convertOrigin(origin deadletter.Origin) (key groupVersion, hasGroup bool) {
	groupIndex, hasGroup := inv.groupIndexes[origin.Group]
	return groupVersion{groupIndex, version{origin.Partition, origin.Offset, origin.TimestampMs}}, hasGroup
}

func (inv *inventory) getOrigin(state *letterState) deadletter.Origin {
	v := state.origin.version
	return deadletter.Origin{
		Position: record.Position{Topic: inv.topic, Partition: v.Partition, Offset: v.Offset},
		Group:    inv.groups[state.origin.groupIndex], TimestampMs: v.TimestampMs,
	}
}

// applyMarkers reads the replay log, and resolves the letters of inv that have a marker.
func (s *store) applyMarkers(ctx context.Context, inv *inventory) error {
	markers, err := s.readMarkers(ctx)
	if err != nil || len(markers) == 0 {
		return err
	}
	// isDismissed has an entry for each origin id that has a marker.
	isDismissed, sourceID := make(map[string]bool, len(markers)), formatTopicID(s.source)
	for _, marker := range markers {
		isDismissed[marker.Origin] = isDismissed[marker.Origin] || marker.Dismissed
		if c := marker.Copy; c != nil && c.TopicID == sourceID {
			inv.copies[record.Position{Topic: marker.To, Partition: c.Partition, Offset: c.Offset}] = c.Of
		}
	}
	for _, state := range inv.ordered {
		origin := inv.getOrigin(state)
		state.version = inv.resolveVersion(origin.Position, origin.TimestampMs)
		state.dismissed, state.resolved = isDismissed[origin.FormatID()]
	}
	inv.markedLocations = make(map[letterLocation]bool)
	for _, duplicate := range inv.duplicates {
		if _, hasMarker := markers[string(s.formatMarkerKey(duplicate.location))]; hasMarker {
			duplicate.state.resolved, inv.markedLocations[duplicate.location] = true, true
		}
	}
	return nil
}

// resolveVersion returns the version of the source record at p.
func (inv *inventory) resolveVersion(p record.Position, timestampMs int64) version {
	if original, isCopy := inv.copies[p]; isCopy {
		return original
	}
	return version{Partition: p.Partition, Offset: p.Offset, TimestampMs: timestampMs}
}

// listPending returns the selected letters that have no marker, in order.
func (inv *inventory) listPending() []*letterState {
	var pending []*letterState
	for _, state := range inv.ordered {
		if state.selected && !state.resolved {
			pending = append(pending, state)
		}
	}
	return pending
}

// scanSelected calls visit for each dead letter that matches the filters, until it
// returns kafka.ErrStopScan.
func (s *store) scanSelected(ctx context.Context, inv *inventory, visit func(deadletter.Letter, *letterState) error) error {
	_, err := s.scanLetters(ctx, func(l deadletter.Letter) error {
		origin, hasGroup := inv.convertOrigin(l.Origin)
		index, hasOrigin := inv.byOrigin[origin]
		if isMatch, err := s.matchesLetter(ctx, l); !hasGroup || !hasOrigin || !isMatch {
			return err
		}
		state := inv.ordered[index]
		l.Cause.IdempotencyKey = state.idempotencyKey
		return visit(l, state)
	})
	return err
}
