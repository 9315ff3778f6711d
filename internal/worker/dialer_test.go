package worker

import (
	"context"
	"net"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/weirbridge/weir/internal/transport"
)

func TestDialerFollowsDNSChanges(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const firstHost, secondHost = "127.0.0.1", "127.0.0.2"
		networks := map[string]*kfake.VirtualNetwork{firstHost: {}, secondHost: {}}
		firstStage, secondStage := startFakeStage(t, networks[firstHost], stageAddress), startFakeStage(t, networks[secondHost], stageAddress)

		var dnsRecords atomic.Pointer[[]string]
		dnsRecords.Store(new([]string))
		// With no hosts, the lookup fails.
		setDNSRecords := func(hosts ...string) {
			dnsRecords.Store(&hosts)
			time.Sleep(lookupInterval + maxReconnectDelay)
		}
		assertSubscribed := func(description string, stage *fakeStage, expected bool) {
			t.Helper()
			if actual := stage.getStream() != nil; actual != expected {
				t.Fatalf("%s: subscribed is %v; expected %v", description, actual, expected)
			}
		}
		config := Config{Stages: []string{"stages.test:7878"}, DiscardResults: true}
		config.setDefaults()
		startWorker(t, newWorker(Handler{}, config), stageNetwork{
			lookupHost: func(_ context.Context, host string) ([]string, error) {
				if hosts := *dnsRecords.Load(); hosts != nil {
					return hosts, nil
				}
				return nil, &net.DNSError{Name: host, IsNotFound: true}
			},
			connect: func(ctx context.Context, address, _ string) (*transport.Client, error) {
				host, _, _ := net.SplitHostPort(address)
				return transport.DialWith(ctx, networks[host].DialContext, stageAddress, nil, "")
			},
		})

		setDNSRecords(firstHost)
		assertSubscribed("the first address", firstStage, true)
		setDNSRecords(secondHost)
		assertSubscribed("an added address", secondStage, true)
		setDNSRecords()
		assertSubscribed("a removed address that is still connected", firstStage, true)
		assertSubscribed("an address whose lookup fails", secondStage, true)

		firstStage.stop()
		restarted := startFakeStage(t, networks[firstHost], stageAddress)
		time.Sleep(time.Minute)
		assertSubscribed("a removed address after a restart", restarted, false)
		setDNSRecords(secondHost, firstHost)
		assertSubscribed("an address that was added again", restarted, true)
		assertSubscribed("an unchanged address", secondStage, true)
	})
}
