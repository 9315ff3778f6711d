package work

import (
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

type timer struct {
	fd   int
	file *os.File // file's finalizer closes fd after the pool discards the timer.
}

var timers sync.Pool

// Sleep waits on a timerfd. time.Sleep can wake up 1 ms late, which is half of a 2 ms call, and
// nanosleep would occupy one of the runtime's GOMAXPROCS processors.
func Sleep(d time.Duration) error {
	if d <= 0 {
		return nil
	}
	t, ok := timers.Get().(*timer)
	if !ok {
		fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
		if err != nil {
			return err
		}
		t = &timer{fd, os.NewFile(uintptr(fd), "timer")}
	}
	defer timers.Put(t)
	if err := unix.TimerfdSettime(t.fd, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(d.Nanoseconds())}, nil); err != nil {
		return err
	}
	var expirations [8]byte
	_, err := t.file.Read(expirations[:])
	return err
}
