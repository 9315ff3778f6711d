package main

import (
	"encoding/json"
	"fmt"
	"go/build"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirbridge/weir/pkg/weirtest"
	"github.com/weirbridge/weir/pkg/worker"
)

func TestImportsNothingInternal(t *testing.T) {
	p, err := build.ImportDir(".", 0)
	if err != nil || len(p.Imports) == 0 || strings.Contains(strings.Join(p.Imports, " "), "/internal") {
		t.Fatal(p.Imports, err)
	}
}

func TestExtractMentions(t *testing.T) {
	for _, c := range []struct{ text, emoji, words string }{
		{"🇧🇷🇯🇵🇧", "🇧🇷 🇯🇵", ""},
		{"👍👍🏽☝🏿", "👍 👍🏽 ☝🏿", ""},
		{"we👨‍👩‍👧‍👦🏳️‍🌈are", "👨‍👩‍👧‍👦 🏳️‍🌈", "we are"},
		{"🏴󠁧󠁢󠁷󠁬󠁳󠁿", "🏴󠁧󠁢󠁷󠁬󠁳󠁿", ""},
		{"\u2764 \u2764\ufe0f \u2615\ufe0f", "❤️ ❤️ ☕", ""},
		{"1 # 1\u20e3 #️⃣", "1️⃣ #️⃣", ""},
		{"© ™ ㈱ ─ → \u0301", "", ""},
		{"★ ♪ ★\ufe0f ☐ ♔ 🀀 ❤\ufe0e", "", ""},
		{"🏳\u200d🌈 ❤\u200d🔥 🏃\u200d♀ ☝\ufe0f🏿 👍\ufe0f🏽", "🏳\ufe0f\u200d🌈 ❤\ufe0f\u200d🔥 🏃\u200d♀\ufe0f ☝🏿 👍🏽", ""},
		{"▶ ▶\ufe0f ⌚ ©\ufe0f ℹ\ufe0f \U0001fae9 \U0001fae9\ufe0f", "▶\ufe0f ⌚ ©\ufe0f ℹ\ufe0f \U0001fae9 \U0001fae9", ""},
		{"caf\u00e9 CAFE\u0301 ΟΔΟΣ οδος Straße STRASSE İyi iyi", "", "caf\u00e9 caf\u00e9 οδοσ οδοσ strasse strasse iyi iyi"},
		{"Don’t, DON'T! Café 42", "", "don't don't café"},
	} {
		mentions, err := extractMentions(t.Context(), post{"ada", c.text, time.Now()})
		found := map[string][]string{}
		for _, m := range mentions {
			found[m.Kind] = append(found[m.Kind], m.Item)
		}
		if err != nil || !slices.Equal(found["emoji"], strings.Fields(c.emoji)) || !slices.Equal(found["words"], strings.Fields(c.words)) {
			t.Errorf("%q returned %q, %v; expected emoji %q and words %q", c.text, found, err, c.emoji, c.words)
		}
	}
}

func TestInvalidPostsBecomeDeadLetters(t *testing.T) {
	t.Parallel()
	out, err := weirtest.Run(t.Context(), worker.Many(extractMentions), weirtest.Records(
		`not JSON`,
		`{"user":"ada","text":"no time"}`,
		`{"user":"ada","text":"Hi 🦦","at":"2030-01-01T00:00:00Z"}`,
	), weirtest.Config{})
	expected := []string{
		`{"kind":"emoji","item":"🦦","user":"ada","at":"2030-01-01T00:00:00Z"}`,
		`{"kind":"words","item":"hi","user":"ada","at":"2030-01-01T00:00:00Z"}`,
	}
	if err != nil || !slices.Equal(out.Values(), expected) || len(out.DeadLetters) != 2 {
		t.Fatalf("results %q, %d dead letters, error %v", out.Values(), len(out.DeadLetters), err)
	}
}

// A live view reads every update and region change. A restarted view reads only each key's
// last value, in a different order.
func TestCompactedTopicsGiveTheSameCounts(t *testing.T) {
	for seed := range uint64(10) {
		random := rand.New(rand.NewPCG(seed, 0))
		topics := &kafkaClient{regions: "regions"}
		live, restarted := newView(topics), newView(topics)
		compacted, expectedWindows := map[string]*kgo.Record{}, groupedCounts{}
		for range 40 {
			increments := countTables{}
			for range 8 {
				m := mention{"words", fmt.Sprint(random.IntN(4)), fmt.Sprint(random.IntN(5)), time.Unix(random.Int64N(3*maxWindows)*windowSeconds, 0)}
				increments.addMention(random.Int32N(3), m)
				expectedWindows.add(m.At.UTC().Format(time.RFC3339), m.Item, 1)
			}
			region := topics.newRegionRecord(fmt.Sprint(random.IntN(5)), []string{"", "north", "south"}[random.IntN(3)])
			for _, record := range append(live.tables.buildUpdates(increments), region) {
				live.applyRecord(record)
				compacted[string(record.Key)] = record
			}
		}
		for _, record := range compacted {
			restarted.applyRecord(record)
		}
		words := restarted.tallies["words"]
		if !reflect.DeepEqual(live.tallies, restarted.tallies) || words.all.total() != 320 {
			t.Fatalf("seed %d:\nlive      %v\nrestarted %v", seed, live.tallies["words"], words)
		}
		for _, start := range words.listWindowStarts() {
			if !reflect.DeepEqual(words.byWindow[start], expectedWindows[start]) {
				t.Errorf("seed %d: window %s has %v, expected %v", seed, start, words.byWindow[start], expectedWindows[start])
			}
		}
		if windowCount := len(restarted.tables[tableKey{0, "words", true}]); windowCount != maxWindows {
			t.Errorf("seed %d: partition 0 retains %d windows, expected %d", seed, windowCount, maxWindows)
		}
	}
}

func TestFlagErrorsIncludeHint(t *testing.T) {
	for args, expectedHint := range map[string]string{
		"--parts view": "add --brokers", "--parts veiw": "choose from", "view": "--parts", "--rate -1": "0 or more",
		"--link foo": "--link", "--link 0.0.0.0:7880": "--link", "--link 127.0.0.1:99999": "--link", "--name a/b": "--name", "--name=": "--name",
	} {
		if _, err := parseFlags(strings.Fields(args)); err == nil || !strings.Contains(err.Error(), expectedHint) {
			t.Errorf("%s returned %v, expected %q", args, err, expectedHint)
		}
	}
}

func TestTopBreaksTiesByItem(t *testing.T) {
	got, _ := json.Marshal(counts{"c": 1, "b": 1, "d": 5}.topItems(2))
	if string(got) != `[{"item":"d","count":5},{"item":"b","count":1}]` {
		t.Fatal(string(got))
	}
}
