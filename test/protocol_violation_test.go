package test

import (
	"bufio"
	"bytes"
	"io"
	"math"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/rsocket/rsocket-go/core"
	"github.com/rsocket/rsocket-go/core/framing"
	"github.com/rsocket/rsocket-go/extension"
	"github.com/twmb/franz-go/pkg/kgo"
	"google.golang.org/protobuf/proto"

	"github.com/weirbridge/weir/internal/status"
	"github.com/weirbridge/weir/internal/testutil/e2e"
	"github.com/weirbridge/weir/internal/testutil/testtool"
	"github.com/weirbridge/weir/internal/transport"
	"github.com/weirbridge/weir/internal/wire/weirpb"
)

// A rawWorker sends well-formed RSocket frames but need not follow the Weir protocol. It reads only in
// readFrame, and ignores write errors, because the stage may close the connection.
type rawWorker struct {
	t      *testing.T
	conn   net.Conn
	reader *bufio.Reader
	lastID uint32
}

// connectRawWorker subscribes with maximum credit, and sends a KEEPALIVE frame every second.
func connectRawWorker(t *testing.T, stage *e2e.Stage, subscription *weirpb.Subscribe) *rawWorker {
	conn, err := net.Dial("tcp", stage.ListenAddress)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(e2e.DefaultTimeout))
	r := &rawWorker{t: t, conn: conn, reader: bufio.NewReader(conn), lastID: 1}
	r.writeFrame(framing.NewWriteableSetupFrame(core.DefaultVersion, time.Second, time.Minute, nil,
		[]byte(extension.MessageCompositeMetadata.String()), []byte(extension.ApplicationProtobuf.String()), nil, nil, false))
	r.writeFrame(framing.NewWriteableRequestStreamFrame(1, math.MaxInt32, r.marshal(subscription), r.encodeRoute(transport.RouteRecords), 0))
	go func() {
		for ticks := time.Tick(time.Second); t.Context().Err() == nil; <-ticks {
			r.writeFrame(framing.NewWriteableKeepaliveFrame(0, nil, false))
			r.writeFrame(framing.NewWriteableRequestNFrame(1, math.MaxInt32, 0))
		}
	}()
	return r
}

func (r *rawWorker) requireBytes(b []byte, err error) []byte {
	if err != nil {
		r.t.Fatal(err)
	}
	return b
}

func (r *rawWorker) marshal(message proto.Message) []byte {
	return r.requireBytes(proto.Marshal(message))
}

func (r *rawWorker) encodeRoute(name string) []byte {
	return r.requireBytes(extension.NewCompositeMetadataBuilder().PushWellKnown(extension.MessageRouting, r.requireBytes(extension.EncodeRouting(name))).Build())
}

func (r *rawWorker) writeFrame(frame core.WriteableFrame) {
	size := frame.Len()
	buffer := bytes.NewBuffer([]byte{byte(size >> 16), byte(size >> 8), byte(size)})
	_, _ = frame.WriteTo(buffer)
	_, _ = r.conn.Write(buffer.Bytes())
}

func (r *rawWorker) sendSettle(message *weirpb.Settle) {
	r.lastID += 2
	r.writeFrame(framing.NewWriteableRequestResponseFrame(r.lastID, r.marshal(message), r.encodeRoute(transport.RouteSettle), 0))
}

// readFrame returns the next frame on a stream.
func (r *rawWorker) readFrame(stream uint32) (core.FrameType, []byte) {
	r.t.Helper()
	readBytes := func(n int) []byte {
		b := make([]byte, n)
		_, err := io.ReadFull(r.reader, b)
		return r.requireBytes(b, err)
	}
	for {
		size := readBytes(3)
		frame := readBytes(int(size[0])<<16 | int(size[1])<<8 | int(size[2]))
		if header := core.ParseFrameHeader(frame); header.StreamID() == stream {
			return header.Type(), frame[core.FrameHeaderLen:]
		}
	}
}

// receiveRecordIDs reads deliveries until it has the ids of n records.
func (r *rawWorker) receiveRecordIDs(n int) (ids []uint64) {
	r.t.Helper()
	for len(ids) < n {
		var delivery weirpb.Delivery
		_, body := r.readFrame(1)
		r.requireBytes(nil, proto.Unmarshal(body, &delivery))
		for _, record := range delivery.Records {
			ids = append(ids, record.Id)
		}
	}
	return ids
}

func newDoneOutcome(id uint64, result []byte) *weirpb.Outcome {
	return &weirpb.Outcome{Id: id, Kind: weirpb.Outcome_KIND_DONE, Results: []*weirpb.Result{{Value: result}}}
}

func newRawWorkerPipeline(t *testing.T) *e2e.Pipeline {
	p := e2e.New(t, 1)
	p.StageWrites, p.NoRaceDetector = true, true
	return p
}

// assertStageRecovers checks that a conforming worker finishes all records, and that the stage's peak
// memory is within the formula in docs/operations.md for --buffer 16MiB.
func assertStageRecovers(t *testing.T, p *e2e.Pipeline, stage *e2e.Stage) {
	t.Helper()
	p.StartWorker(stage, 8)
	p.DrainAndCheckStrict()
	assertPeakMemoryBelow(t, stage.Process, 2*16+72)
	stage.Stop()
}

func TestRepeatedAndUnknownOutcomesChangeNothing(t *testing.T) {
	t.Parallel()
	p := newRawWorkerPipeline(t)
	p.Produce(10, 10)
	stage := p.StartStage()
	r := connectRawWorker(t, stage, &weirpb.Subscribe{})
	ids := r.receiveRecordIDs(10)
	// A record id is valid only on the connection that delivered it.
	other := connectRawWorker(t, stage, &weirpb.Subscribe{})
	other.sendSettle(&weirpb.Settle{Done: ids})
	other.readFrame(other.lastID)

	first := newDoneOutcome(ids[0], []byte("first"))
	r.sendSettle(&weirpb.Settle{Outcomes: []*weirpb.Outcome{first, first}, Done: []uint64{0, 1, ids[1] + 1, ids[9] << 1, math.MaxUint64}})
	r.sendSettle(&weirpb.Settle{Outcomes: []*weirpb.Outcome{newDoneOutcome(ids[0], []byte("second")), {Id: ids[0], Kind: weirpb.Outcome_KIND_REJECTED}}})
	r.sendSettle(&weirpb.Settle{Outcomes: []*weirpb.Outcome{newDoneOutcome(ids[1], nil), {Id: ids[2], Kind: 99}}})
	if kind, _ := r.readFrame(r.lastID); kind != core.FrameTypeError {
		t.Errorf("the response to an outcome of unknown kind is a %v frame; expected ERROR", kind)
	}
	stage.WaitForStatus("one record finished, and nine in flight", func(s status.Report) bool { return s.Finished == 1 && s.InFlight == 9 })
	if history := p.ReadHistory(); len(history.Sink) != 1 || string(history.Sink[0].Value) != "first" || len(history.DeadLetters) > 0 {
		t.Errorf("there are %d results and %d dead letters; expected only the first result", len(history.Sink), len(history.DeadLetters))
	}
}

func TestRecordsOfNonSettlingWorkerAreRedelivered(t *testing.T) {
	testtool.SkipUnlessLong(t)
	t.Parallel()
	p := newRawWorkerPipeline(t)
	p.Produce(200, 200)
	stage := p.StartStage("--buffer", "16MiB")
	r := connectRawWorker(t, stage, &weirpb.Subscribe{TimeoutMs: 100, MaxBytes: math.MaxUint32})
	r.receiveRecordIDs(200)
	go func() { _, _ = io.Copy(io.Discard, r.reader) }()
	assertStageRecovers(t, p, stage)
}

func TestRecordsOfNonReadingWorkerAreRedelivered(t *testing.T) {
	testtool.SkipUnlessLong(t) // The test waits for the stage's write timeout.
	t.Parallel()
	p := newRawWorkerPipeline(t)
	for range 100 {
		p.Kafka.Produce(p.Source, &kgo.Record{Value: make([]byte, 200_000)})
	}
	stage := p.StartStage("--buffer", "16MiB")
	connectRawWorker(t, stage, &weirpb.Subscribe{TimeoutMs: 3_600_000, MaxBytes: math.MaxUint32})
	stage.WaitForStatus("more records in flight than fit in the socket buffers", func(s status.Report) bool { return s.InFlight > 60 })
	assertStageRecovers(t, p, stage)
}

// Record ids are predictable, so a worker can return records that it has not read, and have them
// queued repeatedly.
func TestReturningUnreadRecordsKeepsStageMemoryBounded(t *testing.T) {
	testtool.SkipUnlessLong(t)
	t.Parallel()
	const records = 1000
	p := newRawWorkerPipeline(t)
	p.Produce(records, 0)
	stage := p.StartStage("--buffer", "16MiB")
	r := connectRawWorker(t, stage, &weirpb.Subscribe{TimeoutMs: 100})
	stage.WaitForStatus("all in flight", func(s status.Report) bool { return s.InFlight == records })
	for delivery := uint64(1); delivery < 1500*records; {
		var message weirpb.Settle
		for range records {
			message.Outcomes = append(message.Outcomes, &weirpb.Outcome{Id: delivery << 16, Kind: weirpb.Outcome_KIND_RETURNED})
			delivery++
		}
		r.sendSettle(&message)
	}
	assertStageRecovers(t, p, stage)
}

func TestLargeSettleMessagesKeepStageMemoryBounded(t *testing.T) {
	testtool.SkipUnlessLong(t)
	t.Parallel()
	p := newRawWorkerPipeline(t)
	p.Produce(250, 1)
	stage := p.StartStage("--buffer", "16MiB")
	r := connectRawWorker(t, stage, &weirpb.Subscribe{Batch: 250, MaxBytes: math.MaxUint32})
	ids := r.receiveRecordIDs(250)

	r.sendSettle(&weirpb.Settle{Done: slices.Repeat(ids[:1], 500_001)})
	if kind, body := r.readFrame(r.lastID); kind != core.FrameTypeError {
		t.Errorf("the response to a Settle above the size limit is %v %q; expected ERROR", kind, body)
	}
	// None of these results can be written, since the key's first record is never settled.
	result := make([]byte, 900_000)
	for _, id := range ids[1:] {
		r.sendSettle(&weirpb.Settle{Outcomes: []*weirpb.Outcome{newDoneOutcome(id, result)}})
	}
	r.readFrame(r.lastID)
	_ = r.conn.Close()
	assertStageRecovers(t, p, stage)
}
