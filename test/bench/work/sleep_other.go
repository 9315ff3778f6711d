//go:build !linux

package work

import "time"

// Sleep calls time.Sleep, which is precise enough on systems with kqueue.
func Sleep(d time.Duration) error {
	time.Sleep(d)
	return nil
}
