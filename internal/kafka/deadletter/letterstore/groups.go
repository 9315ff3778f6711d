package letterstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirbridge/weir/internal/cli/usage"
	"github.com/weirbridge/weir/internal/text"
)

// findGroup returns the consumer group of the selected dead letters. It fails if they
// belong to several groups.
func (s *store) findGroup(inv *inventory) (string, error) {
	groups := slices.Sorted(maps.Keys(inv.selectedGroups))
	if len(groups) > 1 {
		return "", usage.Errorf("%s contains dead letters of several groups (%s); choose one with --group",
			s.topic.Name, text.Sanitize(strings.Join(groups, ", "), 1000))
	}
	return cmp.Or(groups...), nil
}

// requireNoOtherGroups fails unless ownGroup is known to be the only consumer group
// of the source topic.
func (s *store) requireNoOtherGroups(ctx context.Context, ownGroup string) error {
	const remedy = "use --to with a topic that only your stage reads, or add --allow-other-groups"
	groups, err := s.listOtherGroups(ctx, ownGroup)
	if err != nil {
		return fmt.Errorf("cannot determine whether other consumer groups read %s, which requires Describe on the cluster and on every group (%w); %s",
			s.Topic, err, remedy)
	}
	if len(groups) > 0 {
		return usage.Errorf("other consumer groups read %s (%s) and would receive the replayed records again; %s",
			s.Topic, text.Sanitize(strings.Join(groups, ", "), 300), remedy)
	}
	return nil
}

// listOtherGroups returns the groups that have a committed offset for the source
// topic, or a member that subscribes to it.
func (s *store) listOtherGroups(ctx context.Context, ownGroup string) ([]string, error) {
	const groupsPerRequest = 100
	// Without Describe on the cluster, ListGroups omits unauthorized groups and
	// reports no error.
	request := kmsg.NewPtrDescribeClusterRequest()
	request.IncludeClusterAuthorizedOperations = true
	response, err := request.RequestWith(ctx, s.client)
	if err != nil {
		return nil, err
	}
	if !slices.Contains(kadm.DecodeACLOperations(response.ClusterAuthorizedOperations), kadm.OpDescribe) {
		return nil, kerr.ClusterAuthorizationFailed
	}

	admin := kadm.NewClient(s.client)
	listed, err := admin.ListGroups(ctx)
	if err != nil {
		return nil, err
	}
	delete(listed, ownGroup)
	var groups []string
	for names := range slices.Chunk(listed.Groups(), groupsPerRequest) {
		described, err := admin.DescribeGroups(ctx, names...)
		if err != nil {
			return nil, err
		}
		commits := admin.FetchManyOffsets(ctx, names...)
		for _, name := range names {
			// The group was deleted after ListGroups, or is not a consumer group.
			if err := commits[name].Err; err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
				return nil, err
			}
			if len(commits[name].Fetched[s.Topic]) > 0 || slices.Contains(described[name].JoinTopics(), s.Topic) {
				groups = append(groups, name)
			}
		}
	}
	return groups, nil
}
