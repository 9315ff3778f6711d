package stage

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"net/url"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/weirbridge/weir/internal/stage/consumer"
	"github.com/weirbridge/weir/internal/stage/groupstate"
	"github.com/weirbridge/weir/internal/stage/schedule"
	"github.com/weirbridge/weir/internal/stage/scheduler"
	"github.com/weirbridge/weir/internal/status"
	"github.com/weirbridge/weir/internal/tlsauth"
	"github.com/weirbridge/weir/internal/transport"
)

// scheduleMargin is added to the workers' timeout when draining before a window. It covers the
// interval of advanceLocked and the recall's round trip.
const scheduleMargin = time.Second

// A groupController applies the group's controls, this stage's share of the group's limits and
// the schedule to the scheduler. The dispatcher's lock guards it, except state and alerts.
type groupController struct {
	member   *groupstate.Member
	schedule schedule.Schedule
	log      *zap.Logger

	identity groupstate.Summary
	state    atomic.Value // state holds the latest status.State.
	alerts   atomic.Value // alerts holds the latest status.Alerts.
	effect   schedule.Effect

	appliedLimit, appliedShare groupstate.Amounts
	wasPaused                  bool
}

// newGroupController requires a valid config.
func newGroupController(config *Config, identity groupstate.Summary, sessionTimeout time.Duration) *groupController {
	sessionTimeout = cmp.Or(sessionTimeout, consumer.DefaultSessionTimeout)
	windows, _ := schedule.Parse(config.Schedule) // Config.validate has reported any error.
	g := &groupController{schedule: windows, log: config.Log, identity: identity}
	g.setDiagnosis(status.Rebalancing, status.Alerts{})
	g.member = groupstate.NewMember(groupstate.Config{
		StageID: 1 + rand.Uint64N(groupstate.MaxStageID), Limits: config.getGroupLimits(), Lease: sessionTimeout,
		// A stage closes its workers within the session timeout. If it is suspended, their leases expire.
		Quarantine: max(sessionTimeout, groupstate.RenewalInterval+transport.LeaseDuration),
		Expiry:     sessionTimeout + config.Drain,
	})
	return g
}

// newIdentity returns the name and admin URL that other stages show for this one. adminListener may be nil.
func newIdentity(config *Config, workerListener, adminListener net.Listener) groupstate.Summary {
	hostname, _ := os.Hostname() // Without a host name, the port still distinguishes local stages.
	_, port, _ := net.SplitHostPort(workerListener.Addr().String())
	identity := groupstate.Summary{Name: cmp.Or(config.InstanceID, hostname+":"+port)}
	if adminListener != nil {
		adminURL := url.URL{Scheme: "http"}
		if config.TLSCert != "" && !tlsauth.IsLoopback(config.Admin) {
			adminURL.Scheme = "https"
		}
		host, _, _ := net.SplitHostPort(config.Admin)
		if host == "" || net.ParseIP(host).IsUnspecified() {
			host = hostname
		}
		_, port, _ = net.SplitHostPort(adminListener.Addr().String())
		adminURL.Host = net.JoinHostPort(host, port)
		identity.AdminURL = adminURL.String()
	}
	return identity
}

func (g *groupController) setDiagnosis(state status.State, alerts status.Alerts) {
	g.state.Store(state)
	g.alerts.Store(alerts)
}

func formatStageID(id uint64) string { return fmt.Sprintf("stage-%x", id) }

// isPausedLocked reports whether an operator or the schedule has paused the group.
func (g *groupController) isPausedLocked() bool {
	return g.effect.IsPaused || g.member.GetControls().IsPaused()
}

// advanceLocked passes the stage's load and the schedule's limits to the member.
func (g *groupController) advanceLocked(d *dispatcher) {
	g.evaluateScheduleLocked(d)
	g.member.Advance(groupstate.Input{
		Summary: g.getSummaryLocked(d), Load: groupstate.Load(d.scheduler.GetDemand()), OwnsPartitions: d.consumer.OwnsPartitionsLocked(),
	}, d.now)
}

// evaluateScheduleLocked must also be called when a worker subscribes, because its timeout may
// reach into a window.
func (g *groupController) evaluateScheduleLocked(d *dispatcher) {
	g.effect = g.schedule.Evaluate(d.now, d.scheduler.GetLongestTimeout()+scheduleMargin)
	g.member.SetScheduleLimits(g.effect.Limits)
}

func (g *groupController) getSummaryLocked(d *dispatcher) groupstate.Summary {
	summary := g.identity
	summary.State = string(g.state.Load().(status.State))
	alerts := g.alerts.Load().(status.Alerts)
	summary.Worker, summary.WorkerProblem, summary.BlockedPartition = alerts.Worker, string(alerts.WorkerProblem), alerts.BlockedPartition
	for _, conn := range d.connections {
		if conn.subscription != nil {
			summary.WorkerCount++
			summary.SlotCount += int(max(conn.subscription.Slots, 1))
		}
	}
	return summary
}

// applyLocked updates recordScheduler if the share or the pause has changed.
func (g *groupController) applyLocked(recordScheduler *scheduler.Scheduler) {
	if isPaused := g.isPausedLocked(); isPaused != g.wasPaused {
		if g.wasPaused = isPaused; isPaused {
			recordScheduler.RecallAll()
		}
		g.log.Info("the group's pause changed", zap.Bool("by_operator", g.member.GetControls().IsPaused()), zap.Bool("by_schedule", g.effect.IsPaused))
	}
	limit, granted := g.member.GetLimit(), g.member.GetShare()
	if limit == g.appliedLimit && granted == g.appliedShare {
		return
	}
	limits, share := limit.ToLimits(), scheduler.UnlimitedShare
	if limit != g.appliedLimit {
		g.log.Info("the group's limits changed", zap.Int("max_in_flight", limits.MaxInFlight), zap.Float64("rate", limits.Rate))
	}
	if limits.MaxInFlight > 0 {
		share.MaxInFlight = granted.ToLimits().MaxInFlight
	}
	if limits.Rate > 0 {
		share.Rate = granted.ToLimits().Rate
	}
	g.appliedLimit, g.appliedShare = limit, granted
	recordScheduler.SetGroupShare(share)
}

// ChangeControls implements admin.Stage.
func (s *stage) ChangeControls(ctx context.Context, change groupstate.Change) error {
	return s.consumer.ChangeControls(ctx, change)
}

// describeControlsLocked returns the controls in effect on this stage.
func (g *groupController) describeControlsLocked(isStagePaused bool) status.Controls {
	limits, share := g.member.GetLimit().ToLimits(), g.member.GetShare().ToLimits()
	controls := status.Controls{
		GroupPaused: g.member.GetControls().IsPaused(), StagePaused: isStagePaused,
		MaxInFlight: g.describeLimitLocked(groupstate.Slots, float64(limits.MaxInFlight), float64(share.MaxInFlight), float64(g.effect.Limits.MaxInFlight)),
		Rate:        g.describeLimitLocked(groupstate.Rate, limits.Rate, share.Rate, g.effect.Limits.Rate),
	}
	if g.effect.IsPaused {
		controls.ScheduledPause = &status.ScheduledPause{Start: g.effect.PauseStart, End: g.effect.PauseEnd}
	}
	return controls
}

func (g *groupController) describeLimitLocked(r groupstate.Resource, value, share, scheduledValue float64) status.Limit {
	limit := status.Limit{Value: value, Share: share, Source: status.FromFlag}
	switch {
	case g.member.GetLimit()[r] != g.member.GetOwnLimit()[r]:
		limit.Source = status.FromOtherStage
	case scheduledValue > 0 && scheduledValue-value < groupstate.MinRate:
		limit.Source = status.FromSchedule
	case g.member.GetControls().HasOverride(r):
		limit.Source = status.FromOperator
	}
	return limit
}

// listStagesLocked returns this stage, whose snapshot is own, and then the others by name.
func (g *groupController) listStagesLocked(d *dispatcher, own *status.Snapshot, standbys []groupstate.Summary) []status.StageReport {
	newReport := func(summary groupstate.Summary, partitionCount int, lag int64) status.StageReport {
		return status.StageReport{
			Name: summary.Name, State: status.State(summary.State), AdminURL: summary.AdminURL,
			Workers: summary.WorkerCount, Slots: summary.SlotCount, Partitions: partitionCount, Lag: lag,
			Alerts: status.Alerts{Worker: summary.Worker, WorkerProblem: status.WorkerProblem(summary.WorkerProblem), BlockedPartition: summary.BlockedPartition},
		}
	}
	stages := []status.StageReport{newReport(g.getSummaryLocked(d), len(own.Partitions), own.Lag)}
	stages[0].Self = true
	for _, peer := range g.member.ListPeers() {
		report := newReport(peer.Summary, peer.PartitionCount, peer.Lag)
		report.Name = cmp.Or(report.Name, formatStageID(peer.StageID))
		report.Stale, report.AgeSeconds = peer.IsStale(own.At), own.At.Sub(peer.RenewedAt).Seconds()
		stages = append(stages, report)
	}
	for _, summary := range standbys {
		// The list of standbys is outdated while a rebalance is in progress.
		if !slices.ContainsFunc(stages, func(s status.StageReport) bool { return s.Name == summary.Name }) {
			summary.State = string(status.Idle)
			stages = append(stages, newReport(summary, 0, 0))
		}
	}
	slices.SortFunc(stages[1:], func(a, b status.StageReport) int { return cmp.Compare(a.Name, b.Name) })
	return stages
}
