package scheduler

import "time"

// A Record holds the fields of a fetched record that the scheduler uses.
type Record struct {
	Offset int64
	// Records of a partition with equal Keys run in order, unless Key is Unordered. With
	// Source.OrderByKey it is offsetmap.HashKey: a collision only reduces parallelism.
	Key uint64
	// Body is copied, so that a buffered record does not retain its whole fetch response.
	// The copy is never modified, and is valid until the record is finished.
	Body []byte
	// Tenant is a hash of the record's tenant, NoTenant or UnknownTenant. It is used only with
	// Config.TenantScheme, and must not change when the record is read again.
	Tenant uint32
	// IsFiltered finishes the record without a call. Body must still have the record key.
	IsFiltered bool
	// FilterError, unless it is empty, dead-letters the record without a call.
	FilterError string
	// IsTombstone is set only with a filter, which may succeed for tombstones alone.
	IsTombstone bool
}

// Unordered is the Key of a record with no ordering constraint.
const Unordered = 0

// An entry is an unfinished record.
type entry struct {
	// Offset, Key, Body and tenant are those of the Record.
	Offset int64
	Key    uint64
	Body   []byte

	previous, next *entry // previous and next link the entry into its entryList.
	queue          *keyQueue
	fetchedAt      time.Duration // fetchedAt is when the record was fetched, or when its write was queued.
	id             uint64        // id is the Item.ID, while the record is in flight.
	results        Results
	retry          *retryState
	tenant         uint32
	state          entryState
	lastInDelivery bool // lastInDelivery is true for the last record of a key queue in a delivery.
}

type entryState uint8

const (
	waiting entryState = iota
	running
	reportedDone // reportedDone means that the record is settled as Done or Dropped, but an earlier record of its key is not.
	writing
)

func (e *entry) toRecord() Record {
	return Record{Offset: e.Offset, Key: e.Key, Body: e.Body, Tenant: e.tenant}
}

func (e *entry) size() int64 { return int64(len(e.Body)) + entryOverhead }

// An entryList links entries in offset order.
type entryList struct{ oldest, newest *entry }

// insertBefore links e before next, or at the end if next is nil.
func (l *entryList) insertBefore(e, next *entry) {
	if e.next = next; next == nil {
		e.previous, l.newest = l.newest, e
	} else {
		e.previous, next.previous = next.previous, e
	}
	if e.previous == nil {
		l.oldest = e
	} else {
		e.previous.next = e
	}
}

func (l *entryList) remove(e *entry) {
	if e.previous == nil {
		l.oldest = e.next
	} else {
		e.previous.next = e.next
	}
	if e.next == nil {
		l.newest = e.previous
	} else {
		e.next.previous = e.previous
	}
}
