package main

import (
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirbridge/weir/internal/testutil/audit"
)

const (
	hotKeyCount = 8
	// keySpread is the number of other keys in use at any point of the workload.
	keySpread = 16
	// These constants are the intervals at which a record is rejected, fails on its first call, or is
	// slow.
	rejectInterval, failureInterval, slowCallInterval = 1009, 499, 11
)

// A workload is every record of a run. A record's value is its index.
type workload []record

type record struct {
	key int32
	// sequence is the record's index among those of its key.
	sequence int32
	// previousIndex is the index of the key's previous record, or -1.
	previousIndex int32
}

func (r record) getID() audit.RecordID {
	return audit.RecordID{Key: int(r.key), Sequence: int(r.sequence)}
}

// newWorkload returns count records, in an equal share for each fault, and burstSize more at the
// start of each burst-key fault. ends holds the index that follows each fault's last record.
//
// A tenth of the count records go to hotKeyCount keys. Every other key has about four records, so
// that each fault coincides with the final record of some keys.
func newWorkload(seed uint64, count, burstSize int, faults []fault) (w workload, ends []int) {
	random := rand.New(rand.NewPCG(seed, 1))
	lastIndexByKey := map[int32]int32{}
	appendRecord := func(key int32) {
		next := record{key: key, previousIndex: -1}
		if previous, found := lastIndexByKey[key]; found {
			next.previousIndex, next.sequence = previous, w[previous].sequence+1
		}
		lastIndexByKey[key] = int32(len(w))
		w = append(w, next)
	}
	for faultIndex, f := range faults {
		if f.name == "burst-key" {
			for range burstSize {
				appendRecord(int32(f.target))
			}
		}
		for i := count * faultIndex / len(faults); i < count*(faultIndex+1)/len(faults); i++ {
			key := int32(hotKeyCount + i/4 + random.IntN(keySpread))
			if random.IntN(10) == 0 {
				key = random.Int32N(hotKeyCount)
			}
			appendRecord(key)
		}
		ends = append(ends, len(w))
	}
	return w, ends
}

// getKeyLimit returns an exclusive upper bound on the keys.
func (w workload) getKeyLimit() int { return hotKeyCount + len(w)/4 + keySpread }

func (w workload) countKeys() (keyCount int) {
	for _, record := range w {
		if record.sequence == 0 {
			keyCount++
		}
	}
	return keyCount
}

func isRejected(id int) bool { return id%rejectInterval == rejectInterval-1 }

// parse returns the record index in value.
func (w workload) parse(value string) (id int, isValid bool) {
	id, err := strconv.Atoi(value)
	return id, err == nil && id >= 0 && id < len(w)
}

// produceRecords produces the records with indexes in [first, end) at a constant rate over
// duration. onAcknowledged may be nil.
func (env *environment) produceRecords(first, end int, duration time.Duration, getKey func(id int) int, onAcknowledged func(id int, r *kgo.Record)) {
	startedAt := time.Now()
	for id := first; id < end && env.ctx.Err() == nil; id++ {
		sendTime := startedAt.Add(time.Duration(float64(duration) * float64(id-first) / float64(end-first)))
		if timeUntilDue := time.Until(sendTime); timeUntilDue > 10*time.Millisecond {
			env.sleep(timeUntilDue)
		}
		record := &kgo.Record{Topic: sourceTopic, Key: []byte(strconv.Itoa(getKey(id))), Value: []byte(strconv.Itoa(id))}
		env.client.Produce(env.ctx, record, func(r *kgo.Record, err error) {
			if env.cancelOnError(err); err == nil && onAcknowledged != nil {
				onAcknowledged(id, r)
			}
		})
	}
}
