package scheduler

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math"
	"os"
	"slices"
	"strconv"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/weirbridge/weir/internal/stage/offsetmap"
	"github.com/weirbridge/weir/internal/testutil/testtool"
	"github.com/weirbridge/weir/internal/wire"
)

func TestMain(m *testing.M) {
	// These rapid settings are defaults, which command-line flags override.
	checkCount := "60"
	if testtool.IsLong() {
		checkCount = "400"
	}
	_, _, _ = flag.Set("rapid.seed", "1"), flag.Set("rapid.checks", checkCount), flag.Set("rapid.steps", "150")
	os.Exit(m.Run())
}

// model is a reference implementation without key queues or heaps. It derives the expected
// state from the log, each worker's unsettled records and the reported outcomes.
type model struct {
	*rapid.T
	config        Config
	now           time.Time
	scheduler     *Scheduler
	partitions    []*modelPartition
	workers       []*modelWorker
	writes        []Write
	staleIDs      []uint64
	sharedBuffers [][]byte // sharedBuffers holds results whose bytes are overwritten after the next Advance.

	metadataLength  int  // metadataLength is the limit on a commit's metadata.
	isLimitLowered  bool // isLimitLowered is true if metadataLength has been lowered, so that commits may have to be shrunk.
	cursorsDisabled bool
	hasFilter       bool
	changesOrder    bool // changesOrder is true if handovers may change --order.
}

type modelRecord struct {
	partition                  *modelPartition
	offset                     int64
	key                        uint64
	isFiltered, hasFilterError bool

	worker            *modelWorker
	id                uint64
	reportedDone      bool // reportedDone is true if the record was settled as Done or Dropped, and not rewound since.
	dequeued          bool // dequeued is true once the next record of the same key may run.
	finished          bool
	mayBeDeadLettered bool
	mayBeSkipped      bool
	isSkipped         bool // isSkipped is true if the record was skipped, and must not be sent again.
}

type modelPartition struct {
	index         int32
	log           []*modelRecord
	filtered      []*modelRecord // filtered holds the records that are in the topic but not in log.
	end           int64
	assignment    *Partition
	revoked       bool
	committed     offsetmap.Map
	lastOffsetMap string // lastOffsetMap is the offset map at the last call of checkInvariants.
	lastVersion   uint64
	order         modelOrder
	hasDeletions  bool // hasDeletions is true if records were deleted from log, so that counts are estimates.
}

type modelWorker struct {
	*Worker
	options    SubscriptionOptions
	credit     int
	streamOpen bool
	unsettled  map[uint64]*modelRecord // A nil record belongs to an earlier assignment.
}

func newModel(t *rapid.T) *model {
	return &model{T: t, now: time.Unix(1e9, 0), metadataLength: offsetmap.MaxLength, partitions: []*modelPartition{{index: 0}, {index: 1}}, config: Config{
		Buffer: 1 << 20, Backoff: time.Second, BackoffMax: 4 * time.Second, StuckAfter: time.Minute, Drain: time.Minute,
		Attempts: rapid.IntRange(0, 3).Draw(t, "attempts"), MaxInFlight: rapid.SampledFrom([]int{0, 0, 3}).Draw(t, "in flight"),
		Rate: rapid.SampledFrom([]float64{0, 0, 300}).Draw(t, "rate"), StageWrites: rapid.Bool().Draw(t, "stage writes"),
		DegradedTimeout: 2 * time.Minute, MaxConsecutiveRejections: rapid.IntRange(0, 2).Draw(t, "rejections"),
		Random: func() float64 { return 0.5 },
	}}
}

func TestSchedulerAgainstAModel(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) { newModel(t).run(nil) })
}

// run performs random actions, including extraActions, and then drains the scheduler.
func (m *model) run(extraActions map[string]func()) {
	m.restartScheduler()
	m.connectWorker()
	actions := map[string]func(){
		"produce": m.produceRecords, "fetch": m.fetchRecords, "grant": m.grantCredit, "grant 2": m.grantCredit,
		"settle": m.settleRecord, "settle 2": m.settleRecord, "settle 3": m.settleRecord,
		"write": m.completeWrites, "commit": m.commitRandomPartition, "wait": m.advanceRandomTime, "event": m.injectEvent,
		"": m.checkInvariants,
	}
	maps.Copy(actions, extraActions)
	wrapped := map[string]func(*rapid.T){}
	for name, action := range actions {
		wrapped[name] = m.wrapAction(action)
	}
	m.Repeat(wrapped)
	m.drainAndCheck()
}

func (m *model) wrapAction(action func()) func(*rapid.T) {
	return func(t *rapid.T) {
		m.T = t
		defer func() {
			// Skip an action that needs a worker, ID or record when none exists.
			if recovered := recover(); recovered != nil && recovered != any(errNoCandidates) {
				panic(recovered)
			}
		}()
		action()
		m.applyActions()
	}
}

var errNoCandidates = errors.New("no candidates to draw from")

func drawElement[T any](m *model, label string, candidates []T) T {
	if len(candidates) == 0 {
		panic(errNoCandidates)
	}
	return candidates[rapid.IntRange(0, len(candidates)-1).Draw(m.T, label)]
}

func (m *model) produceRecords() {
	p := drawElement(m, "partition", m.partitions)
	for range rapid.IntRange(1, 12).Draw(m.T, "records") {
		p.end += drawElement(m, "gap", []int64{0, 0, 0, 1, 50_000})
		r := &modelRecord{partition: p, offset: p.end, key: drawElement(m, "key", []uint64{1, 1, 1, 2, 3, Unordered})}
		if m.hasFilter {
			result := rapid.IntRange(0, 9).Draw(m.T, "filter result")
			r.isFiltered, r.hasFilterError = result >= 7, result == 6
			r.mayBeDeadLettered, r.isSkipped = r.hasFilterError, r.hasFilterError
		}
		if r.isFiltered {
			p.filtered = append(p.filtered, r)
		} else {
			p.log = append(p.log, r)
		}
		p.end += drawElement(m, "markers", []int64{1, 1, 1, 2})
	}
}

func (m *model) fetchRecords() {
	m.fetchFrom(drawElement(m, "partition", m.partitions), rapid.IntRange(1, 20).Draw(m.T, "max records"))
}

func (m *model) fetchFrom(p *modelPartition, maxRecords int) {
	records, next := p.readLog(p.assignment.GetNextRequiredOffset(), maxRecords)
	m.scheduler.Add(p.assignment, records, next)
}

// readLog returns all records from start up to next.
func (p *modelPartition) readLog(start int64, maxRecords int) (records []Record, next int64) {
	for _, r := range slices.SortedFunc(slices.Values(slices.Concat(p.log, p.filtered)), func(a, b *modelRecord) int { return cmp.Compare(a.offset, b.offset) }) {
		if r.offset >= start && len(records) == maxRecords {
			return records, r.offset
		} else if r.offset >= start {
			records = append(records, r.toRecord())
		}
	}
	return records, p.end
}

func (r *modelRecord) toRecord() Record {
	record := Record{Offset: r.offset, Key: r.getOrderingKey(), Body: r.encodeBody(), Tenant: r.getTenant(), IsFiltered: r.isFiltered}
	if r.hasFilterError {
		record.FilterError = "the filter failed"
	}
	return record
}

func (r *modelRecord) encodeBody() []byte {
	content := wire.Content{Offset: r.offset}
	if r.key != Unordered {
		content.Key = strconv.AppendUint(nil, r.key, 10)
	}
	return content.AppendBody(nil)
}

func (m *model) connectWorker() {
	m.workers = append(m.workers, &modelWorker{Worker: m.scheduler.Connect(), unsettled: map[uint64]*modelRecord{}})
}

func (m *model) grantCredit() {
	w := drawElement(m, "worker", m.workers)
	if !w.streamOpen {
		w.options = SubscriptionOptions{Slots: 2, Batch: drawElement(m, "batch", []int{1, 1, 4}), MaxBytes: drawElement(m, "bytes", []int64{1 << 20, 700}), Timeout: time.Minute}
		w.streamOpen = m.scheduler.Subscribe(w.Worker, w.options)
	}
	m.scheduler.SetDepth(w.Worker, rapid.IntRange(1, 4).Draw(m.T, "depth"))
	if n := rapid.IntRange(1, 4).Draw(m.T, "credit"); w.streamOpen {
		w.credit += n
		m.scheduler.Grant(w.Worker, n)
	}
}

func (m *model) settleRecord() {
	w := drawElement(m, "worker", m.workers)
	id := drawElement(m, "id", slices.Sorted(maps.Keys(w.unsettled)))
	kind := drawElement(m, "kind", []Kind{Done, Done, Done, Done, Failed, Rejected, Unavailable, Returned, Dropped})
	m.reportOutcome(w, Outcome{ID: id, Kind: kind, WholeBatch: kind == Failed && rapid.Bool().Draw(m.T, "whole batch")})
}

func (m *model) reportOutcome(w *modelWorker, o Outcome) {
	if r := w.unsettled[o.ID]; o.Kind == Done && m.config.StageWrites && r != nil {
		o.Results = Results{[]byte(strconv.FormatInt(r.offset, 10)), 10}
		m.sharedBuffers = append(m.sharedBuffers, o.Results.Encoded)
	}
	m.scheduler.Settle(w.Worker, o)
	m.applyOutcome(w, o.ID, o.Kind)
}

func (m *model) applyOutcome(w *modelWorker, id uint64, kind Kind) {
	r := w.unsettled[id]
	delete(w.unsettled, id)
	m.staleIDs = append(m.staleIDs, id)
	if r == nil {
		return
	}
	r.worker, r.reportedDone = nil, kind == Done || kind == Dropped
	r.mayBeDeadLettered = r.mayBeDeadLettered || kind == Rejected || (kind == Failed || kind == lost) && m.config.Attempts > 0

	// A record is dequeued once it and all earlier records of its key are done. When no
	// record of the key is in flight, the remaining done records are rewound.
	queue := r.getKeyQueue()
	for len(queue) > 0 && queue[0].reportedDone {
		queue[0].dequeued, queue[0].finished = true, !m.config.StageWrites
		queue = queue[1:]
	}
	if !slices.ContainsFunc(queue, func(r *modelRecord) bool { return r.worker != nil }) {
		for _, queuedRecord := range queue {
			queuedRecord.reportedDone = false
		}
	}
}

// getKeyQueue returns the records of r's key that are not dequeued.
func (r *modelRecord) getKeyQueue() []*modelRecord {
	return slices.DeleteFunc(slices.Clone(r.partition.log), func(other *modelRecord) bool {
		return other.dequeued || other != r && (other.getOrderingKey() != r.getOrderingKey() || r.getOrderingKey() == Unordered)
	})
}

func (m *model) completeWrites() {
	for count := rapid.IntRange(1, 5).Draw(m.T, "writes"); count > 0 && len(m.writes) > 0; count-- {
		m.completeWrite(rapid.IntRange(0, 5).Draw(m.T, "fits") > 0)
	}
}

func (m *model) completeWrite(fits bool) {
	write := m.writes[0]
	m.writes = m.writes[1:]
	if write.DeadLetter != nil && !fits {
		m.scheduler.FailWrite(write, "too large")
		for ; len(m.writes) > 0 && m.writes[0].FollowsPrevious; m.writes = m.writes[1:] {
			m.scheduler.CancelWrite(m.writes[0])
		}
		return
	}
	if m.partitions[write.Partition.Index].assignment == write.Partition {
		r := m.findRecord(&write.Partition.Source, write.Body)
		r.dequeued, r.finished = true, true
	}
	m.scheduler.CompleteWrite(write)
}

func (m *model) commitRandomPartition() { m.commitPartition(drawElement(m, "partition", m.partitions)) }

func (m *model) commitPartition(p *modelPartition) {
	commit := p.assignment.OffsetMap()
	if m.isLimitLowered {
		commit = commit.Shrink(offsetmap.CapacityOf(m.metadataLength))
	}
	stored, err := offsetmap.Decode(commit.Encode([16]byte{}), [16]byte{}, commit.Base)
	if err != nil || stored.Base < p.committed.Base || fmt.Sprint(stored) != fmt.Sprint(commit) {
		m.Fatalf("commit %v follows %v and decodes with error %v; expected it to round-trip, with a base that does not decrease", commit, p.committed, err)
	}
	p.committed = stored
}

func (m *model) advanceRandomTime() {
	m.advanceTime(drawElement(m, "time", []time.Duration{10 * time.Millisecond, time.Second, 5 * time.Second, 70 * time.Second}))
}

func (m *model) advanceTime(d time.Duration) {
	m.now = m.now.Add(d)
	m.scheduler.SetTime(m.now)
	m.scheduler.CheckTimeouts()
}

func (m *model) injectEvent() {
	p := drawElement(m, "partition", m.partitions)
	switch drawElement(m, "event", []string{"connect", "disconnect", "recall", "cancel", "stale", "skip", "revoke", "move", "restart"}) {
	case "connect":
		m.connectWorker()
	case "disconnect":
		m.disconnectWorker(drawElement(m, "worker", m.workers))
		m.connectWorker()
	case "recall":
		m.scheduler.Recall(drawElement(m, "worker", m.workers).Worker)
	case "cancel":
		w := drawElement(m, "worker", m.workers)
		w.streamOpen, w.credit = false, 0
		m.scheduler.Cancel(w.Worker)
	case "stale":
		w, id := drawElement(m, "worker", m.workers), drawElement(m, "id", m.staleIDs)
		if _, held := w.unsettled[id]; !held {
			m.scheduler.Settle(w.Worker, Outcome{ID: id, Kind: Done})
		}
	case "skip":
		m.skipRecord(p)
	case "revoke":
		p.revoked = true
		m.scheduler.Revoke(p.assignment)
	case "move":
		m.scheduler.Drop(p.assignment)
		m.scheduler.Revoke(p.assignment) // A stop can race a rebalance.
		m.assignPartition(p)
	case "restart":
		m.restartScheduler()
		m.connectWorker()
	}
}

func (m *model) disconnectWorker(w *modelWorker) {
	m.scheduler.Disconnect(w.Worker, false)
	for _, id := range slices.Sorted(maps.Keys(w.unsettled)) {
		m.applyOutcome(w, id, lost)
	}
	m.workers = slices.DeleteFunc(m.workers, func(other *modelWorker) bool { return other == w })
}

func (m *model) restartScheduler() {
	m.scheduler, m.workers, m.writes = New(m.config, m.now), nil, nil
	m.scheduler.SetCursorsEnabled(!m.cursorsDisabled)
	m.scheduler.SetMapCapacity(offsetmap.CapacityOf(m.metadataLength))
	for _, p := range m.partitions {
		m.assignPartition(p)
	}
}

// assignPartition resets p to its committed offset map.
func (m *model) assignPartition(p *modelPartition) {
	for _, r := range p.log {
		if r.worker != nil {
			r.worker.unsettled[r.id] = nil
		}
		finished := isFinishedIn(p.committed, r.toRecord(), r.getKeyHash())
		*r = modelRecord{
			partition: p, offset: r.offset, key: r.key, dequeued: finished, finished: finished,
			hasFilterError: r.hasFilterError, mayBeDeadLettered: r.hasFilterError, isSkipped: r.hasFilterError,
		}
	}
	p.assignment, p.revoked, p.lastOffsetMap = m.scheduler.Assign(Source{Topic: p.getTopic(), Index: p.index, OrderByKey: p.order == orderByKey}, p.committed), false, ""
}

func (m *model) findRecord(source *Source, body []byte) *modelRecord {
	offset := wire.ParseBody(body).Offset
	log := m.partitions[source.Index].log
	i, _ := slices.BinarySearchFunc(log, offset, func(r *modelRecord, offset int64) int { return cmp.Compare(r.offset, offset) })
	return log[i]
}

func (m *model) findWorker(w *Worker) *modelWorker {
	return m.workers[slices.IndexFunc(m.workers, func(other *modelWorker) bool { return other.Worker == w })]
}

func (m *model) applyActions() {
	actions := m.scheduler.Advance()
	for _, w := range actions.Recalls {
		m.findWorker(w).streamOpen, m.findWorker(w).credit = false, 0
	}
	for _, d := range actions.Deliveries {
		m.checkDelivery(m.findWorker(d.Worker), d.Items)
	}
	for _, write := range actions.Writes {
		r := m.findRecord(&write.Partition.Source, write.Body)
		if write.DeadLetter == nil && !r.dequeued || write.DeadLetter != nil && (!r.mayBeDeadLettered || m.config.HoldFailures && !r.mayBeSkipped || r.worker != nil || !m.isNextOfKey(r, write)) {
			m.Fatalf("unexpected write %+v for record %+v", write, r)
		}
		if write.Results.Bytes > 0 && string(write.Results.Encoded) != strconv.FormatInt(r.offset, 10) {
			m.Fatalf("record %s has the results %q; expected its offset", write.Body, write.Results.Encoded)
		}
		m.writes = append(m.writes, write)
	}
	for _, results := range m.sharedBuffers {
		clear(results)
	}
	m.sharedBuffers = nil
	for _, c := range actions.Closes {
		m.disconnectWorker(m.findWorker(c.Worker))
		m.connectWorker()
	}
	if len(actions.Closes) > 0 {
		m.applyActions()
	}
}

// isNextOfKey reports whether r is its key's first record, or directly follows the previous write.
func (m *model) isNextOfKey(r *modelRecord, write Write) bool {
	queue := r.getKeyQueue()
	index := slices.Index(queue, r)
	if !write.FollowsPrevious {
		return index == 0
	}
	previous := m.writes[len(m.writes)-1]
	return index > 0 && queue[index-1] == m.findRecord(&previous.Partition.Source, previous.Body)
}

func (m *model) checkDelivery(w *modelWorker, items []Item) {
	if w.credit--; w.credit < 0 || len(items) == 0 || len(items) > w.options.Batch {
		m.Fatalf("the delivery has %d records, with credit %d and batch size %d; expected it to be within both limits", len(items), w.credit+1, w.options.Batch)
	}
	for _, item := range items {
		r := m.findRecord(item.Source, item.Body)
		if r.dequeued || r.worker != nil || r.reportedDone || r.isSkipped || r.partition.revoked {
			m.Fatalf("dispatched record %+v, which is done, in flight, skipped or revoked", r)
		}
		// Every earlier record of the key is with this worker, or reported done by it.
		queue := r.getKeyQueue()
		var after uint64
		for _, earlier := range queue[:slices.Index(queue, r)] {
			if after = 0; earlier.worker == w {
				after = earlier.id
			} else if !earlier.reportedDone {
				m.Fatalf("record %+v was sent before the earlier record %+v of its key was done", r, earlier)
			}
		}
		if item.After != after {
			m.Fatalf("record %+v has After %d; expected %d", r, item.After, after)
		}
		r.worker, r.id, w.unsettled[item.ID] = w, item.ID, r
	}
}

func (m *model) checkInvariants() {
	held, runnable := 0, 0
	for _, w := range m.workers {
		held += len(w.unsettled)
		// The deliveries of one key run one at a time.
		maxCounts := map[*keyQueue]int{}
		for _, d := range w.deliveries {
			counts := map[*keyQueue]int{}
			for _, e := range d.entries {
				if e != nil {
					counts[e.queue]++
					maxCounts[e.queue] = max(maxCounts[e.queue], counts[e.queue])
				}
			}
		}
		for _, count := range maxCounts {
			runnable += count
		}
	}
	inspector := Inspector{m.scheduler, func(body []byte) []byte { return body }}
	snapshot := inspector.GetSnapshot()
	if snapshot.InFlight != held || m.config.MaxInFlight > 0 && runnable > m.config.MaxInFlight {
		m.Fatalf("InFlight is %d and the workers hold %d records, of which %d can run at once; expected equal counts, and at most MaxInFlight at once", snapshot.InFlight, held, runnable)
	}
	for _, w := range m.workers {
		if snapshot := inspector.Worker(w.Worker); snapshot.Credit != w.credit {
			m.Fatalf("credit is %d; expected %d", snapshot.Credit, w.credit)
		}
	}

	for _, p := range m.partitions {
		commit := p.assignment.OffsetMap()
		if text := fmt.Sprint(commit); p.lastOffsetMap != "" && p.lastOffsetMap != text && p.lastVersion == p.assignment.Version() {
			m.Fatalf("the offset map changed from %s to %s, but Version did not", p.lastOffsetMap, text)
		}
		p.lastOffsetMap, p.lastVersion = fmt.Sprint(commit), p.assignment.Version()
		unfinished := int64(0)
		for _, r := range p.log {
			if isFinishedIn(commit, r.toRecord(), r.getKeyHash()) != r.finished {
				m.Fatalf("offset map %v has the wrong finished state for record %+v", commit, r)
			}
			if !r.finished {
				unfinished++
			}
		}
		if lag := inspector.Partition(p.assignment, p.end).Lag; !p.hasDeletions && (lag < unfinished || p.assignment.NextOffset() == p.end && lag != unfinished) {
			m.Fatalf("Lag is %d with %d unfinished records; expected at least that count, and exactly that count once all are fetched", lag, unfinished)
		}
		m.checkCursorInvariants(p, commit)
	}
}

// drainAndCheck settles every record as Done, and checks that the scheduler ends up empty.
func (m *model) drainAndCheck() {
	for len(m.workers) > 0 {
		m.disconnectWorker(m.workers[0])
	}
	m.applyActions()
	for _, p := range m.partitions {
		if p.revoked {
			m.scheduler.Drop(p.assignment)
			m.assignPartition(p)
		}
		m.fetchFrom(p, math.MaxInt)
	}
	m.connectWorker()
	w := m.workers[0]
	w.options = SubscriptionOptions{Slots: 1, Batch: 3, MaxBytes: 1 << 20, Timeout: time.Hour}
	w.streamOpen = m.scheduler.Subscribe(w.Worker, w.options)
	for range 10 + 2*(len(m.partitions[0].log)+len(m.partitions[1].log)) {
		w.credit++
		m.scheduler.Grant(w.Worker, 1)
		m.advanceTime(5 * time.Second)
		if m.config.HoldFailures {
			m.retryHeldRecords()
		} else {
			// Filter errors at the end of a log stay held until a later record passes the filter.
			for _, p := range m.partitions {
				m.scheduler.observeFilterSuccess(p.assignment, []Record{{Offset: p.end}})
			}
		}
		for _, p := range m.partitions {
			m.refillAsPlanned(p, math.MaxInt)
		}
		m.applyActions()
		for _, id := range slices.Sorted(maps.Keys(w.unsettled)) {
			m.reportOutcome(w, Outcome{ID: id, Kind: Done})
		}
		for m.applyActions(); len(m.writes) > 0; m.applyActions() {
			m.completeWrite(true)
		}
	}

	m.checkInvariants()
	for _, p := range m.partitions {
		if commit := p.assignment.OffsetMap(); commit.Base != p.end || p.assignment.Lag(p.end) != 0 {
			m.Fatalf("the final offset map is %v; expected base %d and no lag", commit, p.end)
		}
	}
	s := m.scheduler
	checkNoPolicyState(m.T, s)
	if s.canaries.unconfirmedCount+len(s.canaries.keys)+w.suspectCount > 0 || s.isIsolatedCallRunning {
		m.Fatalf("canaries %+v, %d crash suspects or an isolated call remain", s.canaries, w.suspectCount)
	}
	if counters := fmt.Sprint(s.bufferedBytes, s.bufferedCount+s.writingCount+s.queueCount+s.cursors.count, s.busyQueueCount, s.admittedCount+s.cursors.bufferedCount, s.levels[0].longQueues.len(), len(s.listBlockedQueues())); counters != "0 0 0 0 0 0" {
		m.Fatalf("bytes, records, queues and cursors, busy queues, admitted, long queues and blocked queues are %s; expected all 0", counters)
	}
}
