package kafka

import (
	"context"
	"time"
)

// Sleep waits for duration, such as the delay of a retry or a poll. It returns false if ctx ends first.
func Sleep(ctx context.Context, duration time.Duration) (hasElapsed bool) {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(duration):
		return true
	}
}
