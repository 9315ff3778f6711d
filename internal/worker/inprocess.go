package worker

import (
	"context"

	"github.com/weirbridge/weir/internal/transport"
	"github.com/weirbridge/weir/internal/transport/inprocess"
)

// newInProcessNetwork returns a network in which every address is link's stage.
func newInProcessNetwork(link *inprocess.Link) stageNetwork {
	return stageNetwork{
		lookupHost: func(_ context.Context, host string) ([]string, error) { return []string{host}, nil },
		connect: func(ctx context.Context, address, _ string) (*transport.Client, error) {
			return transport.DialWith(ctx, link.Dial, address, nil, "")
		},
	}
}
