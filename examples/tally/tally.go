package main

import (
	"cmp"
	"maps"
	"slices"
)

const (
	windowSeconds = 30
	maxWindows    = 20
	unknownRegion = "unknown" // The region of a user who has none.
)

// counts maps each item to its number of mentions. It has no zero entries.
type counts map[string]int

func (c counts) add(item string, n int) {
	if c[item] += n; c[item] == 0 {
		delete(c, item)
	}
}

type entry struct {
	Item  string `json:"item"`
	Count int    `json:"count"`
}

// topItems returns the n most frequent items, with ties in byte order.
func (c counts) topItems(n int) []entry {
	entries := make([]entry, 0, len(c))
	for item, count := range c {
		entries = append(entries, entry{item, count})
	}
	slices.SortFunc(entries, func(a, b entry) int { return cmp.Or(b.Count-a.Count, cmp.Compare(a.Item, b.Item)) })
	return entries[:min(n, len(entries))]
}

func (c counts) total() (sum int) {
	for _, count := range c {
		sum += count
	}
	return sum
}

// groupedCounts are counts for each user, region or window. No group is empty.
type groupedCounts map[string]counts

func (g groupedCounts) add(group, item string, n int) {
	if g[group] == nil {
		g[group] = counts{}
	}
	g[group].add(item, n)
	if len(g[group]) == 0 {
		delete(g, group)
	}
}

// A tally counts one kind of item over all partitions. A restarted view interleaves
// partitions differently and reads only each user's last region, so counts must not depend
// on record order or on earlier regions.
type tally struct {
	all                        counts
	byWindow, byRegion, byUser groupedCounts
	regionByUser               map[string]string
}

func newTally() *tally {
	return &tally{counts{}, groupedCounts{}, groupedCounts{}, groupedCounts{}, map[string]string{}}
}

func (t *tally) getRegion(user string) string { return cmp.Or(t.regionByUser[user], unknownRegion) }

func (t *tally) addCount(key countKey, delta int) {
	if key.IsWindow {
		t.byWindow.add(key.Group, key.Item, delta)
		return
	}
	t.all.add(key.Item, delta)
	t.byUser.add(key.Group, key.Item, delta)
	t.byRegion.add(t.getRegion(key.Group), key.Item, delta)
}

// listWindowStarts returns the newest maxWindows windows. An older one may be incomplete,
// because each partition retains only its own newest maxWindows.
func (t *tally) listWindowStarts() []string {
	starts := slices.Sorted(maps.Keys(t.byWindow))
	return starts[max(0, len(starts)-maxWindows):]
}

// setRegion implements the join. It moves the user's counts to region, so the result does
// not depend on whether the region is read before or after the mentions.
func (t *tally) setRegion(user, region string) {
	from := t.getRegion(user)
	if t.regionByUser[user] = region; region == "" {
		delete(t.regionByUser, user)
	}
	for item, n := range t.byUser[user] {
		t.byRegion.add(from, item, -n)
		t.byRegion.add(t.getRegion(user), item, n)
	}
}
