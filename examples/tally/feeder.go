package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const feederUsers = 60

var (
	feederEmoji   = strings.Fields("😂 ❤️ 🔥 👍 🎉 👍🏽 ☕ 🇧🇷 👨‍👩‍👧‍👦 🌊 🏳️‍🌈 🇯🇵 🦫 👩🏿‍🚀 1️⃣ 🐟")
	feederWords   = strings.Fields("coffee river today lovely weekend rain music lunch finally otter café don't bridge sunrise")
	feederRegions = []string{"Africa", "Americas", "Asia", "Europe", "Oceania"}
)

// runFeeder produces rate generated posts per second, and occasionally changes an
// author's region.
func runFeeder(ctx context.Context, kafka *kafkaClient, rate int) error {
	ticks := time.Tick(100 * time.Millisecond)
	for tick, sent := 1, 0; ; tick++ {
		select {
		case <-ctx.Done():
			return nil
		case <-ticks:
		}
		var records []*kgo.Record
		for ; sent < tick*rate/10; sent++ {
			user := fmt.Sprint("user-", sent%feederUsers)
			if sent < feederUsers || rand.N(200) == 0 {
				records = append(records, kafka.newRegionRecord(user, feederRegions[rand.N(len(feederRegions))]))
			}
			text := fmt.Sprintf("%s %s %s%s", pickWeighted(feederWords), pickWeighted(feederWords), pickWeighted(feederEmoji), pickWeighted(feederEmoji))
			records = append(records, kafka.newPostRecord(post{user, text, time.Now()}))
		}
		if err := kafka.ProduceSync(ctx, records...).FirstErr(); err != nil {
			return fmt.Errorf("cannot produce posts: %w", err)
		}
	}
}

// pickWeighted returns a random item, biased towards low indexes and towards one item
// that changes every window.
func pickWeighted(items []string) string {
	if rand.N(5) == 0 {
		return items[int(time.Now().Unix())/windowSeconds%len(items)]
	}
	return items[rand.N(1+rand.N(len(items)))]
}
