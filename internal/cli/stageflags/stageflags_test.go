package stageflags

import (
	"testing"
	"time"

	"github.com/alecthomas/kong"
)

func TestUnsetBackoffFlagsAreLeftToTheLibrary(t *testing.T) {
	for _, test := range []struct {
		flag                                string
		expectedBackoff, expectedBackoffMax time.Duration
	}{
		{"--backoff=30s", 30 * time.Second, 0},
		{"--backoff-max=500ms", 0, 500 * time.Millisecond},
	} {
		var command Flags
		if _, err := kong.Must(&command, Defaults).Parse([]string{"--topic=orders", "--group=billing", test.flag}); err != nil {
			t.Fatal(err)
		}
		config, err := command.BuildConfig()
		if err != nil || config.Backoff != test.expectedBackoff || config.BackoffMax != test.expectedBackoffMax {
			t.Errorf("%s gives Backoff %v, BackoffMax %v and error %v; expected %v and %v", test.flag, config.Backoff, config.BackoffMax, err, test.expectedBackoff, test.expectedBackoffMax)
		}
	}
}
