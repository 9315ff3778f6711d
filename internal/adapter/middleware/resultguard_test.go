package middleware

import (
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func TestResultGuardProbesWithBackoffAndResumes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var guard ResultGuard
		var callSeconds []int
		for second := range 1900 {
			if guard.AdmitCall(nil) == nil {
				callSeconds = append(callSeconds, second)
				guard.ObserveResult(errors.New("invalid"))
			}
			time.Sleep(time.Second)
		}
		if expected := []int{0, 1, 2, 3, 4, 9, 19, 39, 79, 159, 319, 639, 1239, 1839}; !slices.Equal(callSeconds, expected) {
			t.Errorf("calls at %v s; expected %v", callSeconds, expected)
		}
		expectAdmission := func(name string, exchange *Exchange, expected bool) {
			if err := guard.AdmitCall(exchange); (err == nil) != expected {
				t.Errorf("%s: got %v; expected admission to be %t", name, err, expected)
			}
		}
		expectAdmission("traced call", &Exchange{Trace: &Trace{}}, true)
		time.Sleep(maxProbeInterval)
		expectAdmission("probe", nil, true)
		expectAdmission("call during a probe", nil, false)
		guard.ObserveNoResult()
		expectAdmission("probe after one with no result", nil, true)
		guard.ObserveResult(nil)
		guard.ObserveResult(errors.New("invalid"))
		expectAdmission("call after a success and one error", nil, true)
	})
}
