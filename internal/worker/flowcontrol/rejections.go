package flowcontrol

import "slices"

const maxTrackedRejections = 1024

// A RejectionStreak counts the rejected calls that started after every successful one. It
// uses the order in which calls start, because slow successes from before a fault can end
// between the fast rejections that follow it. The zero value is ready.
type RejectionStreak struct {
	callNumbers    []uint64 // callNumbers holds the Permit.number of each rejection.
	untrackedCount int      // untrackedCount counts the rejections beyond maxTrackedRejections.
}

// AddRejection records a rejection in call, and returns the length of the streak.
func (r *RejectionStreak) AddRejection(call Permit) int {
	if len(r.callNumbers) < maxTrackedRejections {
		r.callNumbers = append(r.callNumbers, call.number)
	} else {
		r.untrackedCount++
	}
	return len(r.callNumbers) + r.untrackedCount
}

// AddSuccess records a success in call.
func (r *RejectionStreak) AddSuccess(call Permit) {
	if len(r.callNumbers) > 0 {
		r.removeUpTo(call.number)
	}
}

func (r *RejectionStreak) removeUpTo(last uint64) {
	if r.callNumbers = slices.DeleteFunc(r.callNumbers, func(number uint64) bool { return number <= last }); len(r.callNumbers) == 0 {
		r.untrackedCount = 0
	}
}
