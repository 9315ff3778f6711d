package groupstate

import (
	"cmp"
	"math"
	"slices"
	"time"
)

const (
	// demandDuration is how long a stage keeps requesting its peak demand.
	demandDuration = time.Second
	// rateHeadroom lets a stage absorb a rise of its arrival rate while it raises its claim.
	rateHeadroom = 1.25
	// rateStepCount is the number of steps in which the rate limit is requested. With a finer
	// resolution, every fluctuation would cause commits.
	rateStepCount     = 32
	maxFractionalRate = 100
)

// getUnits returns the indivisible amount of each resource. For Rate that is one permit of the
// stages' rate windows. A limit has as many permits as its value rounded up, or from
// maxFractionalRate rounded down, because the units' rounding errors would sum to another permit.
func getUnits(limit Amounts) Amounts {
	units := Amounts{Slots: 1, Rate: rateScale}
	if rate := limit[Rate]; rate > 0 && rate < maxFractionalRate*rateScale {
		units[Rate] = rate / divideRoundingUp(rate, rateScale)
	}
	return units
}

func divideRoundingUp(dividend, divisor int64) int64 { return (dividend + divisor - 1) / divisor }

// A Load has the fields of scheduler.Demand.
type Load struct {
	UsedSlots, WaitingSlots int
	SentCount               int64
	RateBacklog             int
	HeldPermits             int
}

// A demandWindow holds the loads of the last demandDuration.
type demandWindow []loadSample

type loadSample struct {
	Load
	at time.Time
}

// update adds load, and returns the amounts to request, which are at most limit.
func (w *demandWindow) update(load Load, limit Amounts, now time.Time) (requested Amounts) {
	*w = append(slices.DeleteFunc(*w, func(s loadSample) bool { return now.Sub(s.at) > demandDuration }), loadSample{load, now})
	backlog := 0
	for _, sample := range *w {
		requested[Slots] = max(requested[Slots], int64(sample.UsedSlots+sample.WaitingSlots))
		backlog = max(backlog, sample.RateBacklog)
	}
	count := rateHeadroom*float64(load.SentCount-(*w)[0].SentCount) + float64(backlog)
	step := max(float64(limit[Rate])/rateStepCount, 1)
	requested[Rate] = int64(math.Ceil(math.Ceil(count/demandDuration.Seconds()*rateScale/step) * step))
	return Amounts{min(requested[Slots], limit[Slots]), min(requested[Rate], limit[Rate])}
}

func compareTickets(a, b Entry) int {
	return cmp.Or(cmp.Compare(a.Claim.Ticket, b.Claim.Ticket), cmp.Compare(a.StageID, b.StageID))
}

// divideFairly adds equal parts of amount to shares, up to each one's maximum, and returns the
// rest. Indivisible units go to the lowest indexes.
func divideFairly(shares []int64, amount int64, getMaximum func(index int) int64) (rest int64) {
	for amount > 0 {
		var unfilled []int
		for i, share := range shares {
			if share < getMaximum(i) {
				unfilled = append(unfilled, i)
			}
		}
		if len(unfilled) == 0 {
			break
		}
		part := max(amount/int64(len(unfilled)), 1)
		for _, i := range unfilled {
			added := min(part, getMaximum(i)-shares[i], amount)
			shares[i], amount = shares[i]+added, amount-added
		}
	}
	return amount
}
