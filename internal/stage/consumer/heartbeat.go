package consumer

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// A heartbeater renews the Lease with heartbeats of its own. The group client does not
// expose the time of its last successful heartbeat, and after a process suspension it
// detects an expired membership too late.
type heartbeater struct {
	config       *Config
	dispatcher   Dispatcher
	clients      *clientSet
	partitions   *partitionTable
	lease        *Lease
	terminator   *terminator
	heartbeatNow Signal
}

// run sends heartbeats until ctx ends, and then invalidates the lease.
func (h *heartbeater) run(ctx context.Context) {
	defer h.lease.invalidate()
	for ticks := time.Tick(h.lease.config.HeartbeatInterval); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		case <-h.heartbeatNow:
		}
		sentAt := time.Now()
		memberID, err := h.sendHeartbeat(ctx)
		switch {
		case err == nil || errors.Is(err, kerr.RebalanceInProgress):
			h.dropStaleAssignments(memberID)
			h.dispatcher.Update(func() { h.lease.renew(sentAt) })
		case errors.Is(err, kerr.FencedInstanceID), errors.Is(err, kerr.UnknownMemberID):
			// While the client rejoins, its new member id fences its old one. Ignore the
			// error if no assignment belongs to the old member id.
			if len(h.partitions.filter(func(a *Assignment) bool { return a.memberID == memberID })) > 0 {
				h.lease.invalidate()
				h.terminator.abortIfFenced(err)
			}
		}
	}
}

func (h *heartbeater) sendHeartbeat(ctx context.Context) (memberID string, err error) {
	request := kmsg.NewPtrHeartbeatRequest()
	request.Group = h.config.Group
	if request.MemberID, request.Generation = h.clients.group.GroupMetadata(); request.Generation < 0 {
		return "", errNotOwner
	}
	if h.config.InstanceID != "" {
		request.InstanceID = &h.config.InstanceID
	}
	ctx, cancel := h.clients.withTimeout(ctx, requestTimeout)
	defer cancel()
	response, err := request.RequestWith(ctx, h.clients.heartbeat)
	if err != nil {
		return "", err
	}
	return request.MemberID, kerr.ErrorForCode(response.ErrorCode)
}

// dropStaleAssignments ends the session if the client has rejoined as memberID while
// assignments of an earlier member id remain. Another member may have owned those
// partitions in between, so this must precede the renewal of the lease.
func (h *heartbeater) dropStaleAssignments(memberID string) {
	stale := h.partitions.filter(func(a *Assignment) bool {
		if a.memberID == memberID {
			return false
		}
		// If the member id has changed again, a may be newer than the heartbeat.
		currentMemberID, _ := h.clients.group.GroupMetadata()
		return currentMemberID == memberID
	})
	if len(stale) > 0 {
		h.partitions.drop(stale)
		h.terminator.requestRejoin(fmt.Errorf("the coordinator had removed member %s from group %s", stale[0].memberID, h.config.Group))
	}
}
