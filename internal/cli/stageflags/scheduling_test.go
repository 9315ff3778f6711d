package stageflags

import (
	"maps"
	"testing"

	"github.com/alecthomas/kong"
)

func TestPriorityMayBeRepeatedOrListed(t *testing.T) {
	var command Flags
	if _, err := kong.Must(&command, Defaults).Parse([]string{"--topic=a,b,c", "--group=billing", "--priority", "a=2,b=1", "--priority", "c=-1"}); err != nil {
		t.Fatal(err)
	}
	config, err := command.BuildConfig()
	if expected := map[string]int{"a": 2, "b": 1, "c": -1}; err != nil || !maps.Equal(config.Priorities, expected) {
		t.Errorf("Priorities is %v, with error %v; expected %v", config.Priorities, err, expected)
	}
}
