package schedule

import (
	"strings"
	"testing"
	"time"

	"github.com/weirbridge/weir/internal/stage/groupstate"
)

func mustParse(t *testing.T, text string) Schedule {
	t.Helper()
	schedule, err := Parse(strings.Split(text, ";"))
	if err != nil {
		t.Fatal(err)
	}
	return schedule
}

const timeLayout = "2006-01-02 15:04"

func parseUTC(t *testing.T, text string) time.Time {
	t.Helper()
	parsed, err := time.Parse(timeLayout, text)
	if err != nil {
		t.Fatal(err)
	}
	return parsed
}

// Each case is the only pause within 24 h of its start. Times are in UTC.
func TestPauseWindowBoundaries(t *testing.T) {
	for name, c := range map[string]struct{ schedule, start, end string }{
		"crosses midnight":         {"Fri 22:00-02:00 Europe/Berlin pause", "2027-01-08 21:00", "2027-01-09 01:00"},
		"crosses the week's end":   {"Sat-Sun 00:00-24:00 UTC pause; Sun 23:00-1:30 UTC pause", "2027-01-09 00:00", "2027-01-11 01:30"},
		"overlaps in two zones":    {"Mon 09:00-10:00 UTC pause; Mon 15:00-17:00 Asia/Kolkata pause", "2027-01-11 09:00", "2027-01-11 11:30"},
		"typed loosely":            {" tues , Friday\t8:00 – 9:00 UTC PAUSE ;", "2027-01-08 08:00", "2027-01-08 09:00"},
		"spans the spring gap":     {"Sat 22:00-06:00 Europe/Berlin pause", "2027-03-27 21:00", "2027-03-28 04:00"},
		"inside the spring gap":    {"Sun 02:15-02:45 Europe/Berlin pause", "2027-03-28 01:00", "2027-03-28 01:45"},
		"spans the repeated hour":  {"Sat 22:00-06:00 Europe/Berlin pause", "2027-10-30 20:00", "2027-10-31 05:00"},
		"inside the repeated hour": {"Sun 01:15-01:45 America/New_York pause", "2027-11-07 05:15", "2027-11-07 06:45"},
		"midnight is skipped":      {"Sun 00:00-03:00 America/Havana pause", "2027-03-14 05:00", "2027-03-14 07:00"},
		"half-hour change":         {"Sun 01:45-03:00 Australia/Lord_Howe pause", "2027-04-03 14:45", "2027-04-03 16:30"},
	} {
		schedule, start, end := mustParse(t, c.schedule), parseUTC(t, c.start), parseUTC(t, c.end)
		for now := start.Add(-24 * time.Hour); now.Before(end.Add(24 * time.Hour)); now = now.Add(15 * time.Minute) {
			effect, expected := schedule.Evaluate(now, 0), !now.Before(start) && now.Before(end)
			if effect.IsPaused != expected || expected && !effect.PauseEnd.Equal(end) {
				t.Errorf("%s: at %v the effect is %+v; expected a pause from %v to %v", name, now, effect, start, end)
				break
			}
		}
	}
}

func TestPauseAndInFlightLimitApplyEarlyToDrain(t *testing.T) {
	schedule := mustParse(t, "daily 00:00-01:00 UTC pause; * 00:00-02:00 UTC max-in-flight=2; daily 00:00-02:00 UTC rate=5")
	midnight := parseUTC(t, "2027-01-08 00:00")
	if effect := schedule.Evaluate(midnight.Add(-time.Minute-time.Second), time.Minute); effect != (Effect{}) {
		t.Errorf("before the drain, the effect is %+v; expected none", effect)
	}
	effect := schedule.Evaluate(midnight.Add(-time.Minute), time.Minute)
	if !effect.IsPaused || !effect.PauseStart.Equal(midnight) || effect.Limits != (groupstate.Limits{MaxInFlight: 2}) {
		t.Errorf("during the drain, the effect is %+v; expected the pause and max-in-flight, but no rate", effect)
	}
}

func TestLowestLimitOfOverlappingWindowsApplies(t *testing.T) {
	schedule := mustParse(t, "Mon-Fri 08:00-18:00 UTC rate=20; Fri 12:00-13:00 UTC rate=0.5; Fri 12:30-19:00 UTC rate=50; Fri 12:00-19:00 UTC max-in-flight=3")
	for at, expected := range map[string]groupstate.Limits{
		"2027-01-08 11:59": {Rate: 20}, "2027-01-08 12:30": {MaxInFlight: 3, Rate: 0.5}, "2027-01-08 18:00": {MaxInFlight: 3, Rate: 50}, "2027-01-09 12:00": {},
	} {
		if effect := schedule.Evaluate(parseUTC(t, at), 0); effect != (Effect{Limits: expected}) {
			t.Errorf("at %s the effect is %+v; expected only the limits %+v", at, effect, expected)
		}
	}
}

func TestPauseOfWholeWeekHasNoEnd(t *testing.T) {
	if effect := mustParse(t, "daily 00:00-24:00 UTC pause").Evaluate(parseUTC(t, "2027-01-08 12:00"), 0); !effect.IsPaused || !effect.PauseEnd.IsZero() {
		t.Errorf("the effect is %+v; expected a pause with a zero PauseEnd", effect)
	}
}

func TestParseErrorsNameTheCause(t *testing.T) {
	for text, expected := range map[string]string{
		"Mon 22:00-02:00 pause":                 "expected DAYS HH:MM-HH:MM ZONE ACTION",
		"Mo-Fr 22:00-02:00 UTC pause":           `unknown days "Mo-Fr"`,
		"Mon 10pm-2am UTC pause":                "24-hour clock",
		"Mon 24:00-02:00 UTC pause":             "invalid time range",
		"Mon 02:00-02:00 UTC pause":             "00:00-24:00",
		"Mon 22:00-02:00 Berlin pause":          `unknown time zone "Berlin"`,
		"Mon 22:00-02:00 Local pause":           `unknown time zone "Local"`,
		"Mon 22:00-02:00 UTC stop":              `invalid action "stop"`,
		"Mon 22:00-02:00 UTC rate=0":            "invalid action",
		"Mon 22:00-02:00 UTC rate=NaN":          "invalid action",
		"Mon 22:00-02:00 UTC max-in-flight=1.5": "invalid action",
	} {
		if _, err := Parse([]string{text}); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("Parse(%q) returned %v; expected an error with %q", text, err, expected)
		}
	}
}
