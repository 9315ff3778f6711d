package main

import (
	"context"
	"encoding/json"
	"fmt"
	"go/build"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-rod/rod/lib/input"

	"github.com/weirbridge/weir/internal/testutil/e2e"
	"github.com/weirbridge/weir/internal/testutil/testbrowser"
	"github.com/weirbridge/weir/internal/testutil/testkafka"
	"github.com/weirbridge/weir/internal/testutil/testtool"
)

func TestImportsNothingInternal(t *testing.T) {
	p, err := build.ImportDir(".", 0)
	if err != nil || len(p.Imports) == 0 || strings.Contains(strings.Join(p.Imports, " "), "/internal") {
		t.Fatal(p.Imports, err)
	}
}

type testShop struct {
	t     *testing.T
	url   string
	close func()
}

func openShop(t *testing.T, c config) *testShop {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	runResult := make(chan error)
	go func() { runResult <- run(ctx, listener, c) }()
	s := &testShop{t, "http://" + listener.Addr().String(), sync.OnceFunc(func() {
		cancel()
		if err := <-runResult; err != nil {
			t.Error(err)
		}
	})}
	t.Cleanup(s.close)
	return s
}

func newFastTimer(d time.Duration) <-chan time.Time { return time.After(d / 50) }

func (s *testShop) sendRequest(method, path, origin, body string) (int, http.Header) {
	s.t.Helper()
	request, _ := http.NewRequestWithContext(e2e.NewContext(s.t), method, s.url+path, strings.NewReader(body))
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	request.Header.Set("Origin", origin)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		s.t.Fatal(err)
	}
	defer response.Body.Close()
	return response.StatusCode, response.Header
}

func (s *testShop) placeOrder(customer string) int {
	status, _ := s.sendRequest("POST", "/orders", "", "drink=tea&customer="+customer)
	return status
}

// readSinkCustomers returns the customer of each result in the sink, sorted.
func readSinkCustomers(t *testing.T, kafka *testkafka.Broker, name string, n int) (customers []string) {
	for _, record := range kafka.WaitForRecords(name+"-coffees", n) {
		var o order
		if err := json.Unmarshal(record.Value, &o); err != nil {
			t.Fatal(err)
		}
		customers = append(customers, o.Customer)
	}
	return slices.Sorted(slices.Values(customers))
}

func TestInvalidRequestsAreRejected(t *testing.T) {
	t.Parallel()
	s := openShop(t, config{name: "shop", newBrewTimer: newFastTimer})
	for _, c := range []struct {
		method, path, origin, body string
		status                     int
	}{
		{"POST", "/orders", "http://other.example", "customer=Ada&drink=tea", 403},
		{"POST", "/pause", "http://other.example", "", 403},
		{"GET", "/pause", "", "", 404},
		{"POST", "/orders", "", "customer=+&drink=tea", 400},
		{"POST", "/orders", "", "customer=%FF&drink=tea", 400},
		{"POST", "/orders", "", "customer=Ada&drink=soup", 400},
		{"POST", "/orders", "", "drink=tea&customer=" + strings.Repeat("a", 5000), 400},
		{"POST", "/baristas/Nobody/trip", "", "", 404},
		{"POST", "/baristas/Bea/trip", "", "", 409},
		{"POST", "/orders", s.url, "customer=Zoë&drink=tea", 202},
	} {
		if status, _ := s.sendRequest(c.method, c.path, c.origin, c.body); status != c.status {
			t.Errorf("%s %s %.40s returned %d, expected %d", c.method, c.path, c.body, status, c.status)
		}
	}
}

func TestOrdersPersistAcrossRestart(t *testing.T) {
	t.Parallel()
	kafka := testkafka.Start(t)
	c := config{brokers: kafka.Addresses, name: kafka.NewName(), newBrewTimer: newFastTimer}
	s := openShop(t, c)
	s.sendRequest("POST", "/pause", "", "")
	for _, customer := range []string{"Ada", "Bo", "Chidi"} {
		if status := s.placeOrder(customer); status != http.StatusAccepted {
			t.Fatal(status)
		}
	}
	s.close()
	if results := kafka.ReadAll(c.name + "-coffees"); len(results) > 0 {
		t.Fatalf("paused baristas made %d coffees", len(results))
	}
	openShop(t, c)
	if got := readSinkCustomers(t, kafka, c.name, 3); !slices.Equal(got, []string{"Ada", "Bo", "Chidi"}) {
		t.Fatal(got)
	}
}

// TestPageShowsOrderLifecycleAndBackPressure runs all scenarios in one browser, because starting it dominates the test's
// duration.
func TestPageShowsOrderLifecycleAndBackPressure(t *testing.T) {
	testtool.SkipUnlessLong(t)
	t.Parallel()
	kafka := testkafka.Start(t)
	name := kafka.NewName()
	timer := make(chan time.Time) // While automatic is false, each send finishes one coffee.
	defer close(timer)
	var automatic atomic.Bool
	s := openShop(t, config{brokers: kafka.Addresses, name: name, newBrewTimer: func(d time.Duration) <-chan time.Time {
		if automatic.Load() {
			return newFastTimer(d)
		}
		return timer
	}})
	page := testbrowser.Open(t, s.url)
	page.WaitForText("#state", "idle")
	submitOrder := func(customer string) {
		page.MustElement("#customer").MustSelectAllText()
		page.Fill("#customer", customer)
		page.KeyActions().Type(input.Enter).MustDo()
	}

	t.Log("An order waits while the baristas are paused, and is then made and served.")
	const markup = "<img src=x>"
	page.Click("#pause")
	page.WaitForText("#state", "paused")
	submitOrder(markup)
	page.WaitForText("#answer", "202")
	page.WaitForText("#waiting", markup)
	page.Click("#pause")
	page.WaitForText("#baristas", markup)
	timer <- time.Time{}
	page.WaitForText("#served", markup)

	t.Log("A tripped barista's order is made again.")
	submitOrder("Tess")
	page.WaitForText("[data-activity=brewing]", "Tess")
	page.Click("[data-activity=brewing] .trip")
	page.WaitForText("[data-activity=brewing] .ticket", "Tesstry 2: latte")
	timer <- time.Time{}
	page.WaitForText("#served li", "Tess")

	t.Log("Baristas are hired and dismissed.")
	page.Click("#hire")
	page.WaitForText("[data-key=Dev]", "free")
	page.Click("[data-key=Arlo] .dismiss")
	page.WaitForText("#baristas li", "Bea")

	t.Log("A full table stalls the baristas, and then the till.")
	automatic.Store(true)
	page.Click("#leave")
	page.WaitForText("#leave", "Clear the table")
	expected := []string{markup, "Tess"}
	e2e.WaitUntil(t, "a full table and a full queue", func() bool {
		if customer := fmt.Sprint("customer-", len(expected)); s.placeOrder(customer) == http.StatusAccepted {
			expected = append(expected, customer)
		}
		return len(expected) == 2+tableSize+maxBacklog
	})
	page.WaitForText("#baristas:has([data-activity=holding]):not(:has(> :not([data-activity=holding])))", "table is full")
	page.WaitForText("#state", "handler-slow")
	submitOrder("Late")
	page.WaitForText("#answer", "429")
	if status, header := s.sendRequest("POST", "/orders", "", "drink=tea&customer=Later"); status != http.StatusTooManyRequests || header.Get("Retry-After") == "" {
		t.Errorf("POST /orders returned %d with %v", status, header)
	}
	page.Resize(360, 700)
	if page.EvaluateCondition("document.documentElement.scrollWidth > 360") {
		t.Error("the page overflows a 360 px viewport")
	}

	t.Log("Once it is cleared, the till opens and every accepted order is served once.")
	page.Click("#leave")
	page.WaitForText("#served-count", fmt.Sprint(len(expected)))
	submitOrder("Late")
	page.WaitForText("#answer", "202")
	page.WaitForText("#served li", "Late")
	expected = append(expected, "Late")
	if got := readSinkCustomers(t, kafka, name, len(expected)); !slices.Equal(got, slices.Sorted(slices.Values(expected))) {
		t.Errorf("the sink has %q, expected %q", got, expected)
	}

	t.Log("A rush places orders automatically.")
	page.Click("#rush")
	page.WaitForText("#rush", "Stop the rush")
	page.WaitForText("#table:has(li)", "")
}
