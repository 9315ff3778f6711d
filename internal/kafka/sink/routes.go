package sink

import (
	"maps"
	"slices"
	"strings"

	"github.com/weirbridge/weir/internal/cli/usage"
	"github.com/weirbridge/weir/internal/kafka"
)

// Routes selects the sink topic for the results of each source topic.
type Routes struct {
	// Default is the sink of each source that is not in BySource. It may be empty.
	Default  string
	BySource map[string]string
}

// ParseRoutes parses a value of --sink: comma-separated items of the form SOURCE=TOPIC, and
// at most one of the form TOPIC. A topic name cannot contain either separator.
func ParseRoutes(value string) (routes Routes, err error) {
	if value == "" {
		return routes, nil
	}
	routes.BySource = map[string]string{}
	for item := range strings.SplitSeq(value, ",") {
		source, topic, hasSource := strings.Cut(item, "=")
		source, topic = strings.TrimSpace(source), strings.TrimSpace(topic)
		switch {
		case source == "" || hasSource && topic == "":
			return Routes{}, usage.Errorf("--sink %q must be TOPIC or SOURCE=TOPIC", item)
		case !hasSource && routes.Default != "":
			return Routes{}, usage.Errorf("--sink names both %s and %s; give one, or write SOURCE=TOPIC for each source topic", routes.Default, source)
		case hasSource && routes.BySource[source] != "":
			return Routes{}, usage.Errorf("--sink gives the source topic %s two sinks; give one", source)
		case hasSource:
			routes.BySource[source] = topic
		default:
			routes.Default = source
		}
	}
	for _, name := range slices.AppendSeq(routes.ListTopics(), maps.Keys(routes.BySource)) {
		if err := kafka.CheckTopicName(name); err != nil {
			return Routes{}, err
		}
	}
	return routes, nil
}

// String returns r in the syntax of ParseRoutes, sorted by source.
func (r Routes) String() string {
	var items []string
	for _, source := range slices.Sorted(maps.Keys(r.BySource)) {
		items = append(items, source+"="+r.BySource[source])
	}
	if r.Default != "" {
		items = append(items, r.Default)
	}
	return strings.Join(items, ",")
}

// GetTopic returns the sink of source, or "" if it has none.
func (r *Routes) GetTopic(source string) string {
	if len(r.BySource) > 0 {
		if topic, ok := r.BySource[source]; ok {
			return topic
		}
	}
	return r.Default
}

// ListTopics returns the distinct sink topics.
func (r *Routes) ListTopics() []string {
	topics := slices.Collect(maps.Values(r.BySource))
	if r.Default != "" {
		topics = append(topics, r.Default)
	}
	slices.Sort(topics)
	return slices.Compact(topics)
}

// CheckSinks returns a usage error unless each of a stage's sources has a sink that is not a source.
func (r *Routes) CheckSinks(sources []string) error {
	for _, source := range sources {
		if topic := r.GetTopic(source); topic == "" {
			return usage.Errorf("the results of --topic %s have no destination; add --sink %[1]s=TOPIC, or --sink TOPIC as the default", source)
		} else if slices.Contains(sources, topic) {
			return usage.Errorf("--sink %s is a topic that the stage consumes, so each result would be handled again; choose another", topic)
		}
	}
	return nil
}

// CheckSources returns a usage error if r has a route for a topic that is not in sources.
func (r *Routes) CheckSources(sources []string) error {
	for _, source := range slices.Sorted(maps.Keys(r.BySource)) {
		if !slices.Contains(sources, source) {
			return usage.Errorf("--sink %s=%s names a source that is not a --topic", source, r.BySource[source])
		}
	}
	return nil
}
