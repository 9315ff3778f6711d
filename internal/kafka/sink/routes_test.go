package sink

import (
	"cmp"
	"fmt"
	"strings"
	"testing"
)

func TestRoutesSelectSinkOrNameTheError(t *testing.T) {
	sources := []string{"a", "b"}
	for value, expected := range map[string]string{
		"x":           "x: x x [x]",
		"b=y, a = x":  "a=x,b=y: x y [x y]",
		"z,a=x":       "a=x,z: x z [x z]",
		"a=x,b=x":     "a=x,b=x: x x [x]",
		"a=x":         "--topic b have no destination",
		"a=x,b=a":     "handled again",
		"z,c=x":       "c=x names a source that is not a --topic",
		"x,y":         "both x and y",
		"a=x,a=y":     "two sinks",
		"a=":          "must be TOPIC or SOURCE=TOPIC",
		"a=x,b=y/z=1": "y/z=1",
	} {
		routes, err := ParseRoutes(value)
		actual := fmt.Sprintf("%s: %s %s %s", routes, routes.GetTopic("a"), routes.GetTopic("b"), routes.ListTopics())
		if err := cmp.Or(err, routes.CheckSinks(sources), routes.CheckSources(sources)); err != nil {
			actual = err.Error()
		}
		if !strings.Contains(actual, expected) {
			t.Errorf("%q: got %s, expected %s", value, actual, expected)
		}
	}
}
