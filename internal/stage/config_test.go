package stage

import (
	"testing"
	"time"
)

func TestUnsetBackoffOrBackoffMaxIsDerivedFromTheOther(t *testing.T) {
	for _, test := range []struct{ backoff, backoffMax, expected time.Duration }{
		{backoff: 30 * time.Second, expected: 30 * time.Second},
		{backoffMax: 500 * time.Millisecond, expected: 500 * time.Millisecond},
	} {
		config := Config{Topics: []string{sourceTopic}, Group: testGroup, Backoff: test.backoff, BackoffMax: test.backoffMax}
		config.setDefaults()
		if err := config.validate(); err != nil || config.Backoff != test.expected || config.BackoffMax != test.expected {
			t.Errorf("case %+v: got Backoff %v, BackoffMax %v and error %v; expected the case's values and no error", test, config.Backoff, config.BackoffMax, err)
		}
	}
}
