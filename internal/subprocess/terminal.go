package subprocess

import (
	"os"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"
	"golang.org/x/term"
)

// openTerminal is like os.Pipe, but writer is a pseudoterminal. It is in raw mode, so no
// byte is translated.
func openTerminal() (reader, writer *os.File, err error) {
	master, terminal, err := pty.Open()
	if err != nil {
		return nil, nil, err
	}
	defer closeFiles(master)
	if _, err = term.MakeRaw(int(terminal.Fd())); err == nil {
		reader, err = duplicateNonblocking(master)
	}
	if err != nil {
		closeFiles(terminal)
		return nil, nil, err
	}
	return reader, terminal, nil
}

// duplicateNonblocking returns a duplicate of file on which Close interrupts Read. The
// file from pty.Open is in blocking mode, in which Close does not.
func duplicateNonblocking(file *os.File) (*os.File, error) {
	fd, err := unix.FcntlInt(file.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	if err := unix.SetNonblock(fd, true); err != nil {
		_ = unix.Close(fd)
		return nil, err
	}
	return os.NewFile(uintptr(fd), file.Name()), nil
}
