package interop

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/weirbridge/weir/internal/kafka/deadletter"
	"github.com/weirbridge/weir/internal/testutil/e2e"
	"github.com/weirbridge/weir/internal/testutil/proc"
	"github.com/weirbridge/weir/internal/testutil/testkafka"
)

const soapPassword = `s3<ret&"word`

// A soapFixture is the SOAP recipe and the settings of its spyne server.
type soapFixture struct {
	*recipe
	address, version, callLog string
}

func runWithSOAPVersions(t *testing.T, test func(*testing.T, *soapFixture)) {
	for _, version := range []string{"1.1", "1.2"} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			address := e2e.FindFreeAddress(t)
			r := loadRecipe(t, "Call a SOAP service", "127.0.0.1:8080", address)
			r.Env = []string{"SOAP_PASSWORD=" + soapPassword}
			test(t, &soapFixture{recipe: r, address: address, version: version, callLog: filepath.Join(r.Directory, "calls")})
		})
	}
}

func (f *soapFixture) startServer() *e2e.Process {
	server := e2e.StartSpec(f.t, proc.Spec{Name: "spyne", Path: getPython(f.t), Env: f.Env, Args: []string{"testdata/soap_server.py", f.address, f.version, f.callLog}})
	server.WaitForLogLine("listening")
	return server
}

// readCalls returns the policy id of each call so far.
func (f *soapFixture) readCalls() []string {
	content, _ := os.ReadFile(f.callLog) // The file does not exist before the first call.
	return strings.Fields(string(content))
}

// producePolicies writes a record for each id, and returns the results expected if all are valid.
func (f *soapFixture) producePolicies(ids ...string) (expected []string) {
	var values []string
	for _, id := range ids {
		values = append(values, fmt.Sprintf(`{"id": %q, "holder": "Zoë & <Co> %s"}`, id, id))
		expected = append(expected, fmt.Sprintf(`{"holder":"Zoë & <Co> %s","premium":"30.50","risks":{"risk":["fire"]}}`, id))
	}
	f.Kafka.ProduceValues(f.Source, values...)
	return expected
}

func (f *soapFixture) expectSinkValues(expected []string) {
	f.t.Helper()
	slices.Sort(expected)
	if actual := slices.Sorted(slices.Values(testkafka.GetValues(f.Kafka.ReadAll(f.Sink)))); !slices.Equal(actual, expected) {
		f.t.Errorf("results = %q, expected %q", actual, expected)
	}
}

func TestRecipeSOAPBusinessFaultCostsOneCall(t *testing.T) {
	t.Parallel()
	runWithSOAPVersions(t, func(t *testing.T, f *soapFixture) {
		f.startServer()
		var expected []string
		for i := range 4 {
			f.producePolicies(fmt.Sprint("expired-", i))
			expected = append(expected, f.producePolicies(fmt.Sprint("a", i), fmt.Sprint("b", i))...)
		}
		f.waitForZeroLag(f.start("--soap-version", f.version))

		f.expectSinkValues(expected)
		letters := f.Kafka.ReadAll(deadletter.FormatDefaultTopic(f.Source))
		if calls := f.readCalls(); len(calls) != 12 || len(letters) != 4 {
			t.Errorf("the calls are %q, with %d dead letters; expected 12 calls and 4 dead letters", calls, len(letters))
		}
		for _, record := range letters {
			letter, err := deadletter.Parse(record)
			if err != nil || letter.Cause.Class != "rejected" || !strings.Contains(letter.Cause.Message, ".PolicyExpired: policy expired-") {
				t.Errorf("the dead letter's cause is %+v with error %v; expected a rejection with the fault's code and text", letter.Cause, err)
			}
		}
	})
}

func TestRecipeSOAPOutageCostsNoDeadLetter(t *testing.T) {
	t.Parallel()
	runWithSOAPVersions(t, func(t *testing.T, f *soapFixture) {
		server := f.startServer()
		expected := f.producePolicies("before")
		process := f.start("--soap-version", f.version, "--attempts", "2", "--backoff", "10ms", "--backoff-max", "50ms")
		f.waitForZeroLag(process)

		// Server faults continue until every record has exceeded --attempts. Then the server refuses connections.
		f.writeFile("calls.down", "")
		ids := []string{"a", "b", "c", "d", "e", "f"}
		expected = append(expected, f.producePolicies(ids...)...)
		e2e.WaitUntil(t, "three Server faults for each record", func() bool {
			calls := strings.Join(f.readCalls()[1:], "")
			return !slices.ContainsFunc(ids, func(id string) bool { return strings.Count(calls, id) < 3 })
		})
		server.Kill()
		expected = append(expected, f.producePolicies("refused")...)
		if err := os.Remove(f.callLog + ".down"); err != nil {
			t.Fatal(err)
		}
		f.startServer()
		f.waitForZeroLag(process)

		f.expectSinkValues(expected)
		if letters := f.Kafka.ReadAll(deadletter.FormatDefaultTopic(f.Source)); len(letters) > 0 {
			t.Errorf("there are %d dead letters; expected none", len(letters))
		}
	})
}
