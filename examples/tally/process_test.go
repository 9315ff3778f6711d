package main

import (
	"cmp"
	"encoding/json"
	"io"
	"net/http"
	"net/url"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-rod/rod/lib/input"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirbridge/weir/internal/testutil/e2e"
	"github.com/weirbridge/weir/internal/testutil/testbrowser"
	"github.com/weirbridge/weir/internal/testutil/testkafka"
	"github.com/weirbridge/weir/internal/testutil/testtool"
)

func TestMain(m *testing.M) { os.Exit(e2e.Main(m, "4")) }

func startTally(t *testing.T, args ...string) *e2e.Process {
	return e2e.Start(t, "examples/tally", append(args, "--listen", "127.0.0.1:0")...)
}

func waitForViewURL(view *e2e.Process) string {
	const logPrefix = "The counts are at "
	return strings.TrimPrefix(view.WaitForLogLine(logPrefix).Line, logPrefix)
}

func getJSON[T any](t *testing.T, url string) (result T) {
	t.Helper()
	response, err := http.Get(url)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	if err := json.NewDecoder(response.Body).Decode(&result); err != nil {
		t.Fatal(url, err)
	}
	return result
}

func TestCountsAreExactAfterEachPartIsKilled(t *testing.T) {
	testtool.SkipUnlessLong(t)
	t.Parallel()
	kafka := testkafka.Start(t)
	name, stageAddress := kafka.NewName(), e2e.FindFreeAddress(t)
	parts := map[string]*e2e.Process{}
	startPart := func(part string) {
		parts[part] = startTally(t, "--parts", strings.TrimPrefix(part, "second "), "--brokers", kafka.Address(), "--name", name, "--link", stageAddress, "--rate", "400")
	}
	startPart("view")
	waitForViewURL(parts["view"]) // The view has created the topics.
	for _, part := range []string{"second view", "feeder", "stage", "worker"} {
		startPart(part)
	}
	fetchTotal := func() int { return getJSON[counts](t, waitForViewURL(parts["view"])+"/emoji/counts").total() }
	waitForProgress := func() {
		// Both views must own partitions before either is killed.
		e2e.WaitUntil(t, "two views to divide the partitions", func() bool {
			groups, _ := kafka.Admin.DescribeGroups(t.Context(), name+"-views")
			members := groups[name+"-views"].Members
			return len(members) == 2 && !slices.ContainsFunc(members, func(member kadm.DescribedGroupMember) bool {
				assignment, ok := member.Assigned.AsConsumer()
				return !ok || len(assignment.Topics) != 1 || len(assignment.Topics[0].Partitions) != partitionCount/2
			})
		})
		before := fetchTotal()
		e2e.WaitUntil(t, "the counts to grow", func() bool { return fetchTotal() > before+100 })
	}

	for index, part := range []string{"stage", "worker", "view", "feeder", "stage", "second view"} {
		waitForProgress()
		// A burst of late posts keeps the parts busy, and fills more windows than are kept.
		burst := make([]*kgo.Record, 1500)
		for i := range burst {
			at := time.Now().Add(-time.Duration(i) * time.Second).In(time.FixedZone("", 3600*index))
			burst[i] = (&kafkaClient{}).newPostRecord(post{[]string{"user-1", "user-2", "nomad"}[i%3], "late otter 🇯🇵👍🏽👍", at})
		}
		topic, minCount := name+"-mentions", int64(100)
		if strings.HasSuffix(part, "view") {
			topic, minCount = name+"-counts", 1
		}
		kafka.Produce(name+"-posts", burst...)
		written := sumEndOffsets(t, kafka, topic)
		for ctx := e2e.NewContext(t); sumEndOffsets(t, kafka, topic) < written+minCount && ctx.Err() == nil; {
			time.Sleep(time.Millisecond) // Kill the part while a transaction is likely to be open.
		}
		parts[part].Kill()
		if part != "second view" { // The remaining view takes over that one's partitions.
			startPart(part)
		}
	}
	parts["feeder"].Kill()
	kafka.Produce(name+"-regions", &kgo.Record{Key: []byte("user-1"), Value: []byte("Antarctica")}, &kgo.Record{Key: []byte("user-2")})
	e2e.WaitUntil(t, "the stage to commit every post", func() bool { return kafka.FetchLag(name, name+"-posts") == 0 })

	expected := computeExpectedCounts(t, kafka, name)
	for ctx := e2e.NewContext(t); ctx.Err() == nil && !reflect.DeepEqual(fetchViewCounts(t, parts["view"]), expected); {
		time.Sleep(100 * time.Millisecond)
	}
	assertCounts := func(part string) {
		if got := fetchViewCounts(t, parts[part]); !reflect.DeepEqual(got, expected) {
			t.Errorf("the %s differs from the input:\n     got %v\nexpected %v", part, got, expected)
		}
	}
	assertCounts("view")

	// A new view's first responses must be complete, without the history.
	ends, err := kafka.Admin.ListEndOffsets(t.Context(), name+"-mentions")
	if err != nil {
		t.Fatal(err)
	}
	e2e.WaitUntil(t, "the views to commit every offset", func() bool { return kafka.FetchLag(name+"-views", name+"-mentions") == 0 })
	if deleted, err := kafka.Admin.DeleteRecords(t.Context(), ends.Offsets()); err != nil || deleted.Error() != nil {
		t.Fatal(err, deleted.Error())
	}
	if kafka.Fake != nil {
		kafka.Fake.Compact()
	}
	startPart("second view")
	assertCounts("second view")
	t.Logf("%d emoji and %d words", expected["emoji"].All.total(), expected["words"].All.total())
}

// sumEndOffsets counts a topic's offsets, committed or not.
func sumEndOffsets(t *testing.T, kafka *testkafka.Broker, topic string) (sum int64) {
	endOffsets, err := kafka.Admin.ListEndOffsets(t.Context(), topic)
	if err != nil {
		t.Fatal(err)
	}
	for _, end := range endOffsets[topic] {
		sum += end.Offset
	}
	return sum
}

type allCounts struct {
	All              counts
	Windows, Regions map[string]counts
}

func fetchViewCounts(t *testing.T, view *e2e.Process) map[string]allCounts {
	kinds := map[string]allCounts{}
	for _, kind := range []string{"emoji", "words"} {
		base := waitForViewURL(view) + "/" + kind
		kinds[kind] = allCounts{getJSON[counts](t, base+"/counts"), getJSON[map[string]counts](t, base+"/windows"), getJSON[map[string]counts](t, base+"/regions")}
	}
	return kinds
}

// computeExpectedCounts shares no logic with the program. It assumes that a post is two
// words followed by emoji from feederEmoji.
func computeExpectedCounts(t *testing.T, kafka *testkafka.Broker, name string) map[string]allCounts {
	regions := map[string]string{}
	for _, record := range kafka.ReadAll(name + "-regions") {
		regions[string(record.Key)] = string(record.Value)
	}
	longestFirst := slices.SortedFunc(slices.Values(feederEmoji), func(a, b string) int { return len(b) - len(a) })
	kinds := map[string]allCounts{
		"emoji": {counts{}, map[string]counts{}, map[string]counts{}},
		"words": {counts{}, map[string]counts{}, map[string]counts{}},
	}
	var windows []string
	for _, record := range kafka.ReadAll(name + "-posts") {
		var p post
		if err := json.Unmarshal(record.Value, &p); err != nil {
			t.Fatal(err)
		}
		window := time.Unix(p.At.Unix()/30*30, 0).UTC().Format(time.RFC3339)
		windows = append(windows, window)
		count := func(k allCounts, item string) {
			k.All[item]++
			incrementCount(k.Windows, window, item)
			incrementCount(k.Regions, cmp.Or(regions[p.User], "unknown"), item)
		}
		fields := strings.Fields(p.Text)
		count(kinds["words"], fields[0])
		count(kinds["words"], fields[1])
		for rest := fields[2]; rest != ""; {
			emoji := longestFirst[slices.IndexFunc(longestFirst, func(e string) bool { return strings.HasPrefix(rest, e) })]
			count(kinds["emoji"], emoji)
			rest = rest[len(emoji):]
		}
	}
	slices.Sort(windows)
	windows = slices.Compact(windows)
	for _, old := range windows[:len(windows)-maxWindows] {
		delete(kinds["emoji"].Windows, old)
		delete(kinds["words"].Windows, old)
	}
	return kinds
}

func incrementCount(groups map[string]counts, group, item string) {
	if groups[group] == nil {
		groups[group] = counts{}
	}
	groups[group][item]++
}

func TestSingleProcessCountsPostsAndRejectsInvalidRequests(t *testing.T) {
	t.Parallel()
	tally := startTally(t, "--rate", "0", "--link", e2e.FindFreeAddress(t))
	base := waitForViewURL(tally)
	for _, c := range []struct {
		method, path, origin, body string
		status                     int
	}{
		{"POST", "/posts", "http://other.example", "user=a&text=forged", 403},
		{"GET", "/posts?user=a&text=got", "", "", 404},
		{"POST", "/posts", "", "user=a&text=+", 400},
		{"POST", "/posts", "", "user=a&text=" + strings.Repeat("a", maxTextBytes+1), 400},
		{"GET", "/words/top?n=many", "", "", 400},
		{"POST", "/posts", base, "user=a&text=Otter+otter+river+❤", 202},
	} {
		request, _ := http.NewRequest(c.method, base+c.path, strings.NewReader(c.body))
		request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
		request.Header.Set("Origin", c.origin)
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			t.Fatal(err)
		}
		if body, _ := io.ReadAll(response.Body); response.StatusCode != c.status {
			t.Errorf("%s %s %.40s: %s %s, expected %d", c.method, c.path, c.body, response.Status, body, c.status)
		}
		response.Body.Close()
	}
	// The view applies each partition's counts separately, so the emoji may appear after the words.
	e2e.WaitUntil(t, "the only valid post", func() bool {
		return slices.Equal(getJSON[[]entry](t, base+"/words/top"), []entry{{"otter", 2}, {"river", 1}}) &&
			getJSON[counts](t, base+"/emoji/counts").total() > 0
	})
	for path, expected := range map[string]entry{
		"/words/counts/OTTER": {"otter", 2}, "/words/counts/beaver": {"beaver", 0}, "/emoji/counts/" + url.PathEscape("❤"): {"❤️", 1},
	} {
		if got := getJSON[entry](t, base+path); got != expected {
			t.Errorf("%s returned %v, expected %v", path, got, expected)
		}
	}
	tally.Stop()
}

// The released version stored only mentions, under other normalization rules.
func TestFirstResponseIncludesReleasedMentions(t *testing.T) {
	testtool.SkipUnlessLong(t)
	t.Parallel()
	kafka := testkafka.Start(t)
	name := kafka.NewName()
	kafka.CreateTopic(name+"-mentions", partitionCount)
	for kind, items := range map[string]string{"emoji": "★\ufe0f 🏳\u200d🌈 🏳\ufe0f\u200d🌈", "words": "caf\u00e9 cafe\u0301 οδοσ οδος"} {
		for item := range strings.FieldsSeq(items) {
			kafka.ProduceValues(name+"-mentions", `{"kind":"`+kind+`","item":"`+item+`","user":"ada","at":"2030-01-01T00:00:00Z"}`)
		}
	}
	got := fetchViewCounts(t, startTally(t, "--parts", "view", "--brokers", kafka.Address(), "--name", name))
	for kind, expected := range map[string]counts{"emoji": {"🏳\ufe0f\u200d🌈": 2}, "words": {"caf\u00e9": 2, "οδοσ": 2}} {
		if !reflect.DeepEqual(got[kind].All, expected) {
			t.Errorf("the %s are %v, expected %v", kind, got[kind].All, expected)
		}
	}
}

func TestKafkaConfigAuthenticatesEveryClient(t *testing.T) {
	testtool.SkipUnlessLong(t)
	t.Parallel()
	base := waitForViewURL(startTally(t, "--kafka-config", testkafka.StartSASLFake(t), "--link", e2e.FindFreeAddress(t)))
	e2e.WaitUntil(t, "a count", func() bool { return getJSON[counts](t, base+"/emoji/counts").total() > 0 })
}

func TestMessagesNameTallyFlags(t *testing.T) {
	testtool.SkipUnlessLong(t)
	t.Parallel()
	kafka := testkafka.StartFake(t)
	for _, c := range []struct{ part, link, cause, expected string }{
		{"stage", kafka.Address(), "already in use", "with --link"},
		{"worker", e2e.FindFreeAddress(t), "connection refused", "start tally --parts stage, or check --link"},
	} {
		process := startTally(t, "--parts", c.part, "--brokers", kafka.Address(), "--link", c.link)
		if line := process.WaitForLogLine(c.cause).Line; !strings.Contains(line, c.expected) {
			t.Errorf("the %s logged %q, expected %q", c.part, line, c.expected)
		}
	}
}

func TestPageShowsAPostAsText(t *testing.T) {
	testtool.SkipUnlessLong(t)
	t.Parallel()
	page := testbrowser.Open(t, waitForViewURL(startTally(t, "--rate", "0", "--link", e2e.FindFreeAddress(t))))
	page.WaitForText("body.emoji #total", "0")
	page.Fill("#region", "<img src=x>")
	page.Fill("#text", "Otters 🦦👍🏽🦦")
	page.KeyActions().Type(input.Enter).MustDo()
	page.WaitForText("#top li", "🦦2")
	page.WaitForText("#regions li", "<img src=x>🦦2👍🏽13")
	page.WaitForText("#windows li", "🦦3")

	page.MustElement("#kinds input").MustFocus()
	page.KeyActions().Type(input.ArrowRight).MustDo()
	page.WaitForText("#top li", "otters1")
	page.Resize(360, 700)
	if page.EvaluateCondition("document.documentElement.scrollWidth > 360") {
		t.Error("the page overflows a 360 px viewport")
	}
}
