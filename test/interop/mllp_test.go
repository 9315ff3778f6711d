package interop

import (
	"fmt"
	"maps"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirbridge/weir/internal/kafka/deadletter"
	"github.com/weirbridge/weir/internal/testutil/e2e"
	"github.com/weirbridge/weir/internal/testutil/proc"
)

func TestRecipeSendsHL7InKeyOrder(t *testing.T) {
	t.Parallel()
	address := e2e.FindFreeAddress(t)
	r := loadRecipe(t, "HL7 over MLLP", "127.0.0.1:2575", address)
	server := e2e.StartSpec(t, proc.Spec{Name: "python-hl7", Path: getPython(t), Args: []string{"testdata/mllp_server.py", address}})
	expected, negativeCodes := map[string]string{}, map[int]string{20: "AE", 45: "AR", 70: "CR"}
	var records []*kgo.Record
	for i := range 300 {
		patient, code := fmt.Sprint("patient", i%7), negativeCodes[i]
		if code == "" {
			code = "AA"
			expected[patient] += fmt.Sprint(" ", i)
		}
		records = append(records, &kgo.Record{
			Key:   []byte(patient),
			Value: fmt.Appendf(nil, "MSH|^~\\&|ADT|WARD|LAB|LAB|20270107||ADT^A01|%d|P|2.5\nPID|1||%s\nZAK|%s\n", i, patient, code),
		})
	}
	r.Kafka.Produce(r.Source, records...)
	r.waitForZeroLag(r.start("--backoff", "50ms", "--backoff-max", "250ms"))
	server.Kill()

	actual := map[string]string{}
	for line := range strings.Lines(server.Stdout()) {
		patient, controlID, _ := strings.Cut(strings.TrimSpace(line), " ")
		actual[patient] += " " + controlID
	}
	if !maps.Equal(actual, expected) {
		t.Errorf("the server accepted %v; expected %v", actual, expected)
	}
	letters := r.Kafka.ReadAll(r.Source + "-dlt")
	if len(letters) != len(negativeCodes) {
		t.Errorf("there are %d dead letters; expected %d", len(letters), len(negativeCodes))
	}
	for _, record := range letters {
		letter, err := deadletter.Parse(record)
		prefix := "HL7 acknowledgement " + negativeCodes[int(letter.Origin.Offset)] + ": "
		if err != nil || !strings.HasPrefix(letter.Cause.Message, prefix) || !strings.Contains(letter.Cause.Message, "no such ward") {
			t.Errorf("the dead letter is %+v, with error %v; expected %q and the server's text", letter, err, prefix)
		}
	}
}
