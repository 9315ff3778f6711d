package status

import (
	"math"
	"time"
)

const (
	bucketsPerDoubling = 4
	// Bucket bounds range from 1 µs to 2^32 µs, which is over an hour.
	bucketCount = 32*bucketsPerDoubling + 1
)

// A Histogram counts durations in exponential buckets, each 19% wider than the previous
// one. It has no pointers, so assignment copies it.
type Histogram struct {
	Counts [bucketCount]uint64
	Sum    time.Duration
}

// Observe counts one duration.
func (h *Histogram) Observe(d time.Duration) { h.ObserveN(d, 1) }

// ObserveN counts n durations of d each.
func (h *Histogram) ObserveN(d time.Duration, n int) {
	micros := max(float64(d)/float64(time.Microsecond), 1)
	h.Counts[min(int(math.Ceil(math.Log2(micros)*bucketsPerDoubling)), bucketCount-1)] += uint64(n)
	h.Sum += time.Duration(n) * d
}

// Count is the number of durations observed.
func (h *Histogram) Count() uint64 { return h.CountUpTo(math.MaxInt64) }

// CountUpTo is the number of durations in the buckets that end at or below
// limit. It is exact when limit is a power of two of microseconds.
func (h *Histogram) CountUpTo(limit time.Duration) uint64 {
	var count uint64
	for i, n := range h.Counts {
		if n > 0 && getBucketBound(float64(i)) <= limit {
			count += n
		}
	}
	return count
}

// Quantile estimates the q-quantile to within 10%. It returns 0 for an empty histogram.
func (h *Histogram) Quantile(q float64) time.Duration {
	rank := max(uint64(math.Ceil(q*float64(h.Count()))), 1)
	var cumulativeCount uint64
	for i, n := range h.Counts {
		if cumulativeCount += n; cumulativeCount >= rank {
			// Prefer the mean if it is in this bucket, so that a constant latency is
			// reported exactly.
			if mean := h.mean(); mean > getBucketBound(float64(i-1)) && mean <= getBucketBound(float64(i)) {
				return mean
			}
			return getBucketBound(float64(i) - 0.5)
		}
	}
	return 0
}

func (h *Histogram) mean() time.Duration { return h.Sum / time.Duration(max(h.Count(), 1)) }

// estimateStandardError returns the standard error of the mean.
func (h *Histogram) estimateStandardError() time.Duration {
	mean, sumOfSquares := h.mean(), 0.0
	for i, n := range h.Counts {
		if n > 0 {
			deviation := float64(getBucketBound(float64(i)-0.5) - mean)
			sumOfSquares += float64(n) * deviation * deviation
		}
	}
	return time.Duration(math.Sqrt(sumOfSquares) / float64(max(h.Count(), 1)))
}

// subtract returns the observations in h that are not in earlier, a previous copy of h.
func (h *Histogram) subtract(earlier *Histogram) *Histogram {
	difference := &Histogram{Sum: h.Sum - earlier.Sum}
	for i := range h.Counts {
		difference.Counts[i] = h.Counts[i] - earlier.Counts[i]
	}
	return difference
}

func (h *Histogram) add(other *Histogram) {
	h.Sum += other.Sum
	for i, n := range other.Counts {
		h.Counts[i] += n
	}
}

func getBucketBound(bucket float64) time.Duration {
	return time.Duration(math.Exp2(bucket/bucketsPerDoubling) * float64(time.Microsecond))
}
