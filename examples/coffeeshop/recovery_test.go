package main

import (
	"bufio"
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-rod/rod/lib/proto"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirbridge/weir/internal/testutil/e2e"
	"github.com/weirbridge/weir/internal/testutil/testbrowser"
	"github.com/weirbridge/weir/internal/testutil/testkafka"
	"github.com/weirbridge/weir/internal/testutil/testtool"
)

func (s *testShop) fetchBoard() board {
	s.t.Helper()
	response, err := http.Get(s.url + "/events")
	if err != nil {
		s.t.Fatal(err)
	}
	defer response.Body.Close()
	line, _ := bufio.NewReader(response.Body).ReadString('\n')
	var snapshot struct{ Board board }
	if err := json.Unmarshal([]byte(strings.TrimPrefix(line, "data: ")), &snapshot); err != nil {
		s.t.Fatal(line, err)
	}
	return snapshot.Board
}

func TestDrinkIsServedOnceAfterBrokerOutage(t *testing.T) {
	testtool.SkipUnlessLong(t)
	t.Parallel()
	kafka := testkafka.StartFake(t)
	timer := make(chan time.Time)
	var brewCount atomic.Int32
	s := openShop(t, config{brokers: kafka.Addresses, name: "shop", newBrewTimer: func(time.Duration) <-chan time.Time {
		brewCount.Add(1)
		return timer
	}})
	s.placeOrder("Ada")
	e2e.WaitUntil(t, "the first brew", func() bool { return brewCount.Load() == 1 })
	endOutage := kafka.StartOutage()
	close(timer)
	time.Sleep(3 * time.Second) // The duration of the outage.

	// A restarted broker may have lost the group's members, which forces a redelivery.
	var hasRejoined atomic.Bool
	kafka.Fake.ControlKey(kmsg.JoinGroup.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
		hasRejoined.Store(true)
		return nil, nil, false
	})
	kafka.Fake.ControlKey(kmsg.Heartbeat.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		if hasRejoined.Load() {
			return nil, nil, false
		}
		kafka.Fake.KeepControl()
		response := request.ResponseKind().(*kmsg.HeartbeatResponse)
		response.ErrorCode = kerr.UnknownMemberID.Code
		return response, nil, true
	})
	for _, key := range []kmsg.Key{kmsg.OffsetCommit, kmsg.TxnOffsetCommit} {
		kafka.Fake.ControlKey(key.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
			if hasRejoined.Load() {
				return nil, nil, false
			}
			kafka.Fake.KeepControl()
			return nil, kerr.UnknownMemberID, true
		})
	}
	endOutage()
	e2e.WaitUntil(t, "the order's commit", func() bool { return kafka.FetchLag("shop", "shop-orders") == 0 })
	b := s.fetchBoard()
	if customers := readSinkCustomers(t, kafka, "shop", 1); brewCount.Load() != 1 || b.ServedCount+len(b.Table) != 1 || len(customers) != 1 {
		t.Errorf("%d brews, %d drinks and results for %q, expected one of each", brewCount.Load(), b.ServedCount+len(b.Table), customers)
	}
}

func TestBoardShowsOrdersFinishedBeforeRestart(t *testing.T) {
	t.Parallel()
	kafka := testkafka.Start(t)
	c := config{brokers: kafka.Addresses, name: kafka.NewName(), newBrewTimer: newFastTimer}
	// The released version could write a result twice.
	const result = `{"id":"1","customer":"Ada","drink":"tea"}`
	kafka.CreateTopic(c.name+"-coffees", 2)
	kafka.ProduceValues(c.name+"-coffees", result, result)
	s := openShop(t, c)
	s.placeOrder("Bo")
	kafka.WaitForRecords(c.name+"-coffees", 3)
	s.close()

	s = openShop(t, c)
	s.placeOrder("Chidi")
	var b board
	e2e.WaitUntil(t, "the new order", func() bool {
		b = s.fetchBoard()
		return len(b.Served) > 0 && b.Served[0].Customer == "Chidi"
	})
	var customers []string
	for _, served := range b.Served {
		customers = append(customers, served.Customer)
	}
	if expected := []string{"Chidi", "Bo", "Ada"}; b.ServedCount != 3 || !slices.Equal(customers, expected) {
		t.Errorf("%d served: %q, expected %q", b.ServedCount, customers, expected)
	}
}

func TestKafkaConfigAuthenticatesEveryClient(t *testing.T) {
	t.Parallel()
	c := config{kafkaConfig: testkafka.StartSASLFake(t), name: "shop", newBrewTimer: newFastTimer}
	s := openShop(t, c)
	s.placeOrder("Ada")
	e2e.WaitUntil(t, "the coffee", func() bool { b := s.fetchBoard(); return b.ServedCount+len(b.Table) == 1 })
	s.close()
	s = openShop(t, c)
	e2e.WaitUntil(t, "the restored coffee", func() bool { return s.fetchBoard().ServedCount == 1 })
}

func TestPageReportsRequestOutcomes(t *testing.T) {
	testtool.SkipUnlessLong(t)
	t.Parallel()
	kafka := testkafka.StartFake(t)
	s := openShop(t, config{brokers: kafka.Addresses, name: "shop", newBrewTimer: newFastTimer})
	page := testbrowser.Open(t, s.url)
	page.WaitForText("#state", "idle")

	t.Log("The second click of a double click is ignored, even after the response.")
	page.Fill("#customer", "Ada")
	page.Click("#order")
	page.WaitForText("#answer", "202")
	if err := page.MustElement("#order").Click(proto.InputMouseButtonLeft, 2); err != nil {
		t.Fatal(err)
	}
	page.WaitForText("#served", "Ada")
	if orders := kafka.ReadAll("shop-orders"); len(orders) != 1 {
		t.Errorf("a double click placed %d orders", len(orders))
	}

	t.Log("A successful action clears the previous error.")
	page.Click("[data-key=Bea] .trip")
	page.WaitForText("#answer", "409")
	page.Click("#hire")
	page.WaitForText("[data-key=Dev]", "free")
	if page.EvaluateCondition("document.querySelector('#answer').value.includes('409')") {
		t.Error("the error is still displayed")
	}

	t.Log("An error expires without another action.")
	page.MustEval("() => { window.setTimeout = (callback) => { window.fireTimer = callback } }")
	page.Click("[data-key=Bea] .trip")
	page.WaitForText("#answer", "409")
	if !page.EvaluateCondition("(fireTimer(), document.querySelector('#answer').value === '')") {
		t.Error("the error did not expire")
	}

	t.Log("During an outage, the form shows progress, sends one request and times out.")
	// The page receives no response until releaseResponses, even if confirmationTimeout expires between the clicks.
	page.MustEval(`() => {
		const send = fetch, released = new Promise((resolve) => { window.releaseResponses = resolve })
		window.requestCount = 0
		window.fetch = (...args) => (requestCount++, send(...args).finally(() => released))
	}`)
	kafka.StartOutage()
	page.Click("#order")
	e2e.WaitUntil(t, "one waiting order", func() bool { return len(s.fetchBoard().Waiting) == 1 })
	page.WaitForText("#answer", "Sending")
	page.Click("#order")
	if !page.EvaluateCondition("requestCount === 1") {
		t.Error("a click while the order was pending sent a second request")
	}
	page.MustEval("() => releaseResponses()")
	page.WaitForText("#answer", "Kafka has not confirmed")
}
