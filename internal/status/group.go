package status

import (
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/weirbridge/weir/internal/stage/scheduler"
	"github.com/weirbridge/weir/internal/text"
)

// A StageReport describes one stage of the group. For a stage without partitions, other than
// Self, only Name and AdminURL are known. Stages of the previous release have no StageReport.
type StageReport struct {
	Name string `json:"name"`
	Self bool   `json:"self"`
	// State is one of States, or empty if it is unknown.
	State State `json:"state"`
	// Stale is true if the stage has stopped committing. State, Workers and Slots are then
	// AgeSeconds old.
	Stale      bool    `json:"stale"`
	AgeSeconds float64 `json:"age_seconds"`
	Lag        int64   `json:"lag"`
	Partitions int     `json:"partitions"`
	Workers    int     `json:"workers"`
	Slots      int     `json:"slots"`
	// AdminURL is empty, or an http or https URL with only a host.
	AdminURL string `json:"admin_url"`
	Alerts
}

// Controls are the pauses and group limits in effect.
type Controls struct {
	GroupPaused bool `json:"group_paused"`
	StagePaused bool `json:"stage_paused"`
	// ScheduledPause is nil unless --schedule pauses dispatch.
	ScheduledPause *ScheduledPause `json:"scheduled_pause"`
	MaxInFlight    Limit           `json:"max_in_flight"`
	Rate           Limit           `json:"rate"`
}

// A ScheduledPause is a pause window of --schedule. Start is in the future while calls drain
// before it. End is zero if the windows cover the whole week.
type ScheduledPause struct {
	Start time.Time `json:"start"`
	End   time.Time `json:"end,omitzero"`
}

// A Limit is one of the group's limits.
type Limit struct {
	Value  float64     `json:"value"` // Value is 0 if there is no limit.
	Share  float64     `json:"share"` // Share is the part of Value that this stage may use.
	Source LimitSource `json:"source"`
}

// A LimitSource says which setting determines a Limit.
type LimitSource string

// These constants are the values of LimitSource.
const (
	FromFlag       LimitSource = "flag"
	FromOperator   LimitSource = "operator"
	FromSchedule   LimitSource = "schedule"
	FromOtherStage LimitSource = "other-stage"
)

// FormatLimits describes the group's limits: "10 in flight (set by its flag), no rate limit".
func (c Controls) FormatLimits() string {
	formatLimit := func(l Limit, unit, absent string) string {
		if l.Value == 0 {
			return absent
		}
		return fmt.Sprintf("%s %s (set by %s)", formatLimitValue(l.Value), unit, l.formatSource("flag"))
	}
	return formatLimit(c.MaxInFlight, "in flight", "no in-flight limit") + ", " + formatLimit(c.Rate, "per second", "no rate limit")
}

func formatLimitValue(value float64) string { return fmt.Sprintf("%.10g", value) }

func (l Limit) formatSource(flag string) string {
	switch l.Source {
	case FromOperator:
		return "`processor1 limit`"
	case FromSchedule:
		return "--schedule"
	case FromOtherStage:
		return "another stage's configuration"
	}
	return flag
}

// FormatEnd describes when p ends, in its window's time zone: "until Fri 02:00 CET (in 3 h)".
func (p *ScheduledPause) FormatEnd(now time.Time) string {
	if p.End.IsZero() {
		return "for the whole week"
	}
	return fmt.Sprintf("until %s (in %s)", p.End.Format("Mon 15:04 MST"), FormatDuration(p.End.Sub(now)))
}

// GetState returns the debounced state.
func (m *Monitor) GetState() State { return m.reported.State }

// newStageReports sanitizes stages, whose text comes from commit metadata.
func newStageReports(stages []StageReport, ownState State, ownAlerts Alerts) []StageReport {
	return mapSlice(stages, func(stage *StageReport) StageReport {
		r := *stage
		r.Name, r.AdminURL = text.Sanitize(r.Name, maxKeyLength), ""
		if r.Self {
			r.State, r.Alerts = ownState, ownAlerts
		} else if !slices.Contains(States, r.State) {
			r.State = ""
		}
		r.Alerts = r.sanitizeText()
		if parsed, err := url.Parse(stage.AdminURL); err == nil && parsed.Host != "" && (parsed.Scheme == "http" || parsed.Scheme == "https") {
			r.AdminURL = (&url.URL{Scheme: parsed.Scheme, Host: parsed.Host}).String()
		}
		return r
	})
}

// describePause names every pause in effect, because each must end before dispatch resumes.
func (in *diagnosisInput) describePause() (cause, advice string) {
	var causes, steps []string
	switch c := in.Controls; {
	case c.GroupPaused:
		causes, steps = []string{"by an operator, for the whole group"}, []string{"Press Resume, or run `processor1 resume`."}
	case c.StagePaused || c.ScheduledPause == nil:
		causes, steps = []string{"by an operator"}, []string{"Press Resume, or run `processor1 resume` on this stage."}
	}
	if pause := in.Controls.ScheduledPause; pause != nil {
		causes, steps = append(causes, "by --schedule "+pause.FormatEnd(in.At)), append(steps, "A scheduled pause ends only with its window.")
		if pause.Start.After(in.At) {
			steps = append(steps, fmt.Sprintf("Dispatch has stopped so that calls end before the window starts, at %s.", pause.Start.Format("15:04 MST")))
		}
	}
	return strings.Join(causes, ", and "), strings.Join(steps, " ")
}

// describeThrottle returns the rule that delays records, and the setting to raise.
func (in *diagnosisInput) describeThrottle() (rule, setting string) {
	limit, unit := in.Controls.MaxInFlight, "in flight"
	switch in.Throttle {
	case scheduler.ThrottleMaxInFlight:
		return fmt.Sprintf("--max-in-flight allows %s at once", FormatCount(in.MaxInFlight, "record")), in.Throttle
	case scheduler.ThrottleRate:
		return fmt.Sprintf("--rate allows %g per second", in.Rate), in.Throttle
	case scheduler.ThrottleGroupRate:
		limit, unit = in.Controls.Rate, "per second"
	}
	setting = "the limit with `processor1 limit`"
	if limit.Source == FromSchedule {
		setting = "the limit in --schedule"
	}
	return fmt.Sprintf("%s allows the group %s %s, of which this stage has %s",
		limit.formatSource(in.Throttle), formatLimitValue(limit.Value), unit, formatLimitValue(limit.Share)), setting
}

// IsPausedPeer reports whether s is another stage that is running, and paused.
func (s StageReport) IsPausedPeer() bool { return !s.Self && !s.Stale && s.State == Paused }

// CountUnlistedPartitions counts the partitions that belong to none of stages. They are being
// reassigned, or their owner is of the previous release, which lists no stages at all.
func CountUnlistedPartitions(groupPartitionCount int, stages []StageReport) int {
	if len(stages) == 0 {
		return 0
	}
	count := groupPartitionCount
	for _, stage := range stages {
		count -= stage.Partitions
	}
	return max(count, 0)
}
