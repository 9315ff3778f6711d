package interop

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/weirbridge/weir/internal/adapter/database"
	"github.com/weirbridge/weir/internal/testutil/e2e"
)

const utilizationSlotCount, serviceTime = 8, 10 * time.Millisecond

// serveCall sleeps for serviceTime, and returns its start and end in microseconds since the Unix epoch.
func serveCall() string {
	start := time.Now()
	time.Sleep(serviceTime)
	return fmt.Sprintln(start.UnixMicro(), time.Now().UnixMicro())
}

func startTimedLineService(b *testing.B) string {
	listener, err := new(net.ListenConfig).Listen(b.Context(), "tcp", "127.0.0.1:0")
	requireNoDatabaseError(b, err)
	b.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() { // It ends when the worker exits.
				defer conn.Close()
				for lines := bufio.NewScanner(conn); lines.Scan(); {
					_, _ = io.WriteString(conn, serveCall())
				}
			}()
		}
	}()
	return listener.Addr().String()
}

// BenchmarkSlotUtilization reports the share of slot time that a 10 ms service spends in calls, by
// its own clock. b.N is the record count:
//
//	go test ./test/interop -run '^$' -bench SlotUtilization -benchtime 4000x
func BenchmarkSlotUtilization(b *testing.B) {
	service := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, serveCall()) }))
	b.Cleanup(service.Close)
	b.Run("HTTP", func(b *testing.B) { measureUtilization(b, "--http", service.URL) })
	b.Run("TCP", func(b *testing.B) { measureUtilization(b, "--tcp", startTimedLineService(b), "--framing", "line") })
	for _, dialect := range []database.Dialect{database.PostgreSQL, database.MySQL} {
		b.Run(dialect.Choose("PostgreSQL", "MariaDB"), func(b *testing.B) {
			d := startDatabaseServer(b, dialect).createDatabase(b)
			now := dialect.Choose("(extract(epoch FROM clock_timestamp()) * 1000000)::bigint", "FLOOR(UNIX_TIMESTAMP(SYSDATE(6)) * 1000000)")
			statement := fmt.Sprintf("SELECT %s AS start, %s(%v) AS slept, %s AS finish, %s AS value",
				now, dialect.Choose("pg_sleep", "SLEEP"), serviceTime.Seconds(), now, dialect.Choose("$1::text", "?"))
			flags := []string{"--sql", d.url, "--sql-statement", statement, "--sql-params", "[.value]"}
			b.Run("plain", func(b *testing.B) { measureUtilization(b, flags...) })
			b.Run("inbox", func(b *testing.B) { measureUtilization(b, append(flags, "--sql-inbox", "inbox")...) })
		})
	}
}

var microsecondsPattern = regexp.MustCompile(`\d{16}`)

// measureUtilization omits the first and last tenth of the run, in which slots start and drain.
func measureUtilization(b *testing.B, handlerFlags ...string) {
	if b.N == 1 { // The testing package's trial run.
		return
	}
	p := e2e.New(b, 4)
	p.Produce(b.N, 500)
	p.StartWorker(p.StartStage(), utilizationSlotCount, handlerFlags...)
	// Polling Kafka during the run would take CPU time from it.
	time.Sleep(time.Duration(b.N) * serviceTime / utilizationSlotCount)
	p.WaitForZeroLag()
	var starts, ends []int64
	for _, result := range p.Kafka.ReadAll(p.Sink) {
		times := microsecondsPattern.FindAllString(string(result.Value), 2)
		start, _ := strconv.ParseInt(times[0], 10, 64)
		end, _ := strconv.ParseInt(times[1], 10, 64)
		starts, ends = append(starts, start), append(ends, end)
	}
	if len(starts) != b.N {
		b.Fatalf("got %d results; expected %d", len(starts), b.N)
	}
	margin := (slices.Max(ends) - slices.Min(starts)) / 10
	windowStart, windowEnd := slices.Min(starts)+margin, slices.Max(ends)-margin
	var busyTime int64
	for i := range starts {
		busyTime += max(0, min(ends[i], windowEnd)-max(starts[i], windowStart))
	}
	b.ReportMetric(100*float64(busyTime)/float64((windowEnd-windowStart)*utilizationSlotCount), "%busy")
	b.ReportMetric(0, "ns/op")
}
