package schedule

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
	_ "time/tzdata" // A container image may have no time zone database.

	"github.com/weirbridge/weir/internal/stage/groupstate"
)

// separatorPattern matches a list or range separator with the spaces around it.
var separatorPattern = regexp.MustCompile(`\s*([,=-])\s*`)

// Parse returns the schedule whose windows are texts, each of the form
// "DAYS HH:MM-HH:MM ZONE pause|rate=N|max-in-flight=N". It ignores blank texts.
func Parse(texts []string) (Schedule, error) {
	var schedule Schedule
	for _, text := range texts {
		fields := strings.Fields(separatorPattern.ReplaceAllString(strings.ReplaceAll(text, "–", "-"), "$1"))
		if len(fields) == 0 {
			continue
		}
		w, err := parseWindow(fields)
		if err != nil {
			return nil, fmt.Errorf("--schedule %q: %w", text, err)
		}
		schedule = append(schedule, w)
	}
	return schedule, nil
}

func parseWindow(fields []string) (w window, err error) {
	if len(fields) != 4 {
		return w, errors.New("expected DAYS HH:MM-HH:MM ZONE ACTION, such as 'Mon-Fri 22:00-02:00 Europe/Berlin pause'")
	}
	if w.days, err = parseDays(fields[0]); err != nil {
		return w, err
	}
	if w.start, w.end, err = parseTimeRange(fields[1]); err != nil {
		return w, err
	}
	// With Local, the stages of one group could disagree.
	if w.location, err = time.LoadLocation(fields[2]); err != nil || fields[2] == "Local" {
		return w, fmt.Errorf("unknown time zone %q; expected an IANA name, such as Europe/Berlin or UTC", fields[2])
	}
	w.isPause, w.limits, err = parseAction(strings.ToLower(fields[3]))
	return w, err
}

func parseDays(text string) (days [7]bool, err error) {
	if text == "*" || strings.EqualFold(text, "daily") {
		text = "Mon-Sun"
	}
	for item := range strings.SplitSeq(text, ",") {
		firstName, lastName, isRange := strings.Cut(item, "-")
		if !isRange {
			lastName = firstName
		}
		first, last := parseWeekday(firstName), parseWeekday(lastName)
		if first < 0 || last < 0 {
			return days, fmt.Errorf("unknown days %q; expected daily, or days and ranges such as Mon-Fri,Sun", item)
		}
		for i := range (last-first+7)%7 + 1 {
			days[(first+i)%7] = true
		}
	}
	return days, nil
}

// parseWeekday accepts any prefix of an English name that has at least three letters. It returns
// -1 for other text.
func parseWeekday(name string) time.Weekday {
	for weekday := range time.Weekday(7) {
		if len(name) >= 3 && strings.HasPrefix(strings.ToLower(weekday.String()), strings.ToLower(name)) {
			return weekday
		}
	}
	return -1
}

func parseTimeRange(text string) (start, end time.Duration, err error) {
	startText, endText, _ := strings.Cut(text, "-")
	start, end = parseTimeOfDay(startText), parseTimeOfDay(endText)
	switch {
	case start < 0 || start == day || end < 0:
		return 0, 0, fmt.Errorf("invalid time range %q; expected HH:MM-HH:MM on a 24-hour clock", text)
	case start == end:
		return 0, 0, fmt.Errorf("the time range %q is empty; a whole day is 00:00-24:00", text)
	case end < start:
		end += day
	}
	return start, end, nil
}

// parseTimeOfDay returns -1 unless text is from 00:00 to 24:00.
func parseTimeOfDay(text string) time.Duration {
	if text == "24:00" {
		return day
	}
	parsed, err := time.Parse("15:04", text)
	if err != nil {
		return -1
	}
	return time.Duration(parsed.Hour())*time.Hour + time.Duration(parsed.Minute())*time.Minute
}

func parseAction(text string) (isPause bool, limits groupstate.Limits, err error) {
	switch name, value, _ := strings.Cut(text, "="); name {
	case "rate":
		limits.Rate, err = strconv.ParseFloat(value, 64)
	case "max-in-flight":
		limits.MaxInFlight, err = strconv.Atoi(value)
	}
	if isPause = text == "pause"; !isPause && (err != nil || limits == groupstate.Limits{} || limits.Validate("", "") != nil) {
		return false, limits, fmt.Errorf("invalid action %q; expected pause, rate=N (%g to %.0f) or max-in-flight=N (1 to %d)",
			text, groupstate.MinRate, groupstate.MaxRate, groupstate.MaxSlots)
	}
	return isPause, limits, nil
}
