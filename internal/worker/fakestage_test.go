package worker

import (
	"context"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/twmb/franz-go/pkg/kfake"
	"google.golang.org/protobuf/proto"

	"github.com/weirbridge/weir/internal/transport"
	"github.com/weirbridge/weir/internal/wire/weirpb"
)

const stageAddress = "localhost:7878"

// A fakeStage sends the deliveries that a test gives it, over the real transport, and
// stores the outcomes. It serves one worker connection at a time.
type fakeStage struct {
	t             *testing.T
	stop          func()
	dropKeepalive atomic.Bool // While dropKeepalive is set, the worker's lease is not renewed.
	hasRateLimit  bool

	mu           sync.Mutex
	stream       *transport.Stream // stream is nil unless a worker is subscribed.
	outcomes     map[uint64]weirpb.Outcome_Kind
	startedIDs   []uint64
	deferAcks    bool
	deferredAcks []func()
}

func startFakeStage(t *testing.T, network *kfake.VirtualNetwork, address string) *fakeStage {
	listener, err := network.Listen("tcp", address)
	if err != nil {
		t.Fatal(err)
	}
	s := &fakeStage{t: t, outcomes: map[uint64]weirpb.Outcome_Kind{}}
	server := transport.Server{
		Accept:   func(*transport.Peer) transport.Responder { return s },
		MayRenew: func(*transport.Peer) bool { return !s.dropKeepalive.Load() },
		OnReject: func(net.Addr, error) {},
	}
	s.stop = startGoroutine(t, func(ctx context.Context) { server.Serve(ctx, listener) })
	return s
}

func (s *fakeStage) Subscribe(stream *transport.Stream, _ []byte, _ int) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stream = stream
	return nil
}

func (s *fakeStage) Settle(request []byte, acknowledge func()) error {
	var settle weirpb.Settle
	if err := proto.Unmarshal(request, &settle); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.startedIDs = append(s.startedIDs, settle.Started...)
	for _, id := range settle.Done {
		settle.Outcomes = append(settle.Outcomes, &weirpb.Outcome{Id: id, Kind: weirpb.Outcome_KIND_DONE})
	}
	for _, outcome := range settle.Outcomes {
		if previous, found := s.outcomes[outcome.Id]; found {
			s.t.Errorf("record %#x has two outcomes: %v and %v", outcome.Id, previous, outcome.Kind)
		}
		s.outcomes[outcome.Id] = outcome.Kind
	}
	if settle.Recall && s.stream != nil {
		s.stream.Complete()
		s.stream = nil
	}
	if s.deferAcks {
		s.deferredAcks = append(s.deferredAcks, acknowledge)
	} else {
		acknowledge()
	}
	return nil
}

func (*fakeStage) Request(int) {}
func (*fakeStage) Cancel()     {}

func (s *fakeStage) Closed(error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stream = nil
}

func (s *fakeStage) getStream() *transport.Stream {
	synctest.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.stream
}

// setDeferAcks sets whether to leave each Settle unacknowledged, and acknowledges the deferred ones.
func (s *fakeStage) setDeferAcks(deferAcks bool) {
	synctest.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, acknowledge := range s.deferredAcks {
		acknowledge()
	}
	s.deferAcks, s.deferredAcks = deferAcks, nil
}

// sendRecord sends delivery number, with one record whose offset is also number. It
// follows the record of delivery afterNumber, unless that is 0.
func (s *fakeStage) sendRecord(number, afterNumber uint64) {
	payload, err := proto.Marshal(&weirpb.Delivery{
		Sources: []*weirpb.Source{{Topic: "in"}}, ReportStarts: s.hasRateLimit,
		Records: []*weirpb.Record{{Id: number << 16, After: afterNumber << 16, Offset: int64(number)}},
	})
	if err != nil {
		s.t.Fatal(err)
	}
	s.getStream().Send(func(buffer []byte) []byte { return append(buffer, payload...) })
	synctest.Wait()
}

// assertOutcomes checks the outcomes of deliveries 1, 2 and so on.
func (s *fakeStage) assertOutcomes(expected ...weirpb.Outcome_Kind) {
	s.t.Helper()
	synctest.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	actual := make([]weirpb.Outcome_Kind, len(expected))
	for i := range actual {
		actual[i] = s.outcomes[uint64(i+1)<<16]
	}
	if !slices.Equal(actual, expected) {
		s.t.Fatalf("the outcomes are %v; expected %v", actual, expected)
	}
}

// startGoroutine runs run until the test ends or stop is called.
func startGoroutine(t *testing.T, run func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { run(ctx) })
	stop = func() {
		cancel()
		running.Wait()
	}
	t.Cleanup(stop)
	return stop
}

func startWorker(t *testing.T, w *worker, network stageNetwork) {
	startGoroutine(t, func(ctx context.Context) {
		if err := w.run(ctx, network); err != nil {
			t.Error(err)
		}
	})
}
