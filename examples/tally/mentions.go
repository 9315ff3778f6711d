package main

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"
	"unicode"

	"github.com/rivo/uniseg"
	"golang.org/x/text/cases"
	"golang.org/x/text/unicode/norm"

	"github.com/weirbridge/weir/pkg/worker"
)

const (
	maxTextBytes = 2000
	maxNameBytes = 100
)

type post struct {
	User string    `json:"user"`
	Text string    `json:"text"`
	At   time.Time `json:"at"`
}

// A mention is one use of an emoji or a word.
type mention struct {
	Kind string    `json:"kind"` // "emoji" or "words"
	Item string    `json:"item"`
	User string    `json:"user"`
	At   time.Time `json:"at"`
}

func (p post) validate() error {
	switch {
	case p.User == "" || p.Text == "" || p.At.IsZero():
		return errors.New("a post requires a user, text and a timestamp")
	case len(p.User) > maxNameBytes || len(p.Text) > maxTextBytes:
		return fmt.Errorf("a post's user is limited to %d bytes, and its text to %d bytes", maxNameBytes, maxTextBytes)
	}
	return nil
}

// extractMentions is the handler. It may be called more than once for a post, so its
// result depends only on p.
func extractMentions(_ context.Context, p post) ([]mention, error) {
	if err := p.validate(); err != nil {
		return nil, worker.Reject(err)
	}
	var mentions []mention
	for clusters := uniseg.NewGraphemes(p.Text); clusters.Next(); {
		if emoji, ok := normalizeEmoji(clusters.Str()); ok {
			mentions = append(mentions, mention{"emoji", emoji, p.User, p.At})
		}
	}
	for rest, state := p.Text, -1; rest != ""; {
		var word string
		word, rest, state = uniseg.FirstWordInString(rest, state)
		if word, ok := normalizeWord(word); ok {
			mentions = append(mentions, mention{"words", word, p.User, p.At})
		}
	}
	return mentions, nil
}

// normalizers maps each mention.Kind to an idempotent function that returns the canonical
// form of an item, and whether the item is of that kind.
var normalizers = map[string]func(string) (string, bool){"emoji": normalizeEmoji, "words": normalizeWord}

func normalizeWord(word string) (string, bool) {
	_, isEmoji := normalizeEmoji(word) // ℹ️ is also a letter.
	word = strings.ReplaceAll(strings.ReplaceAll(word, emojiSelector, ""), "’", "'")
	// ToLower maps İ to i, which case folding does not.
	word = norm.NFC.String(cases.Fold().String(strings.ToLower(norm.NFC.String(word))))
	return word, !isEmoji && strings.ContainsFunc(word, unicode.IsLetter)
}

const emojiSelector, textSelector = "\ufe0f", "\ufe0e"

var (
	emojiPattern = regexp.MustCompile(`^(?:[🇦-🇿]{2}|[0-9#*]\x{20e3}|[` + emojiStyleClass + textStyleClass + `])`)
	// textStylePattern matches a rune that requires U+FE0F, unless a modifier follows it.
	textStylePattern = regexp.MustCompile(`[0-9#*` + textStyleClass + `]`)
	modifierPattern  = regexp.MustCompile(`\x{fe0f}([🏻-🏿])`)
)

// normalizeEmoji returns a grapheme cluster's fully qualified form, as UTS #51 defines it,
// because keyboards differ in where they add U+FE0F.
func normalizeEmoji(cluster string) (string, bool) {
	bare := strings.ReplaceAll(cluster, emojiSelector, "")
	if !emojiPattern.MatchString(bare) || strings.Contains(bare, textSelector) {
		return cluster, false
	}
	qualified := modifierPattern.ReplaceAllString(textStylePattern.ReplaceAllString(bare, "$0"+emojiSelector), "$1")
	// Symbols before U+2600, such as © and ↔, are text unless they have U+FE0F.
	isText := cluster < "☀" && qualified != bare && !strings.ContainsAny(cluster, emojiSelector+"\u20e3")
	return qualified, !isText
}
