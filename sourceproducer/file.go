package main

import (
	"fmt"
	"io"
	"os"

	"github.com/weirbridge/weir/internal/cli/usage"
)

// An inputFile is the file or stdin selected by --file.
type inputFile struct {
	reader   io.Reader
	closer   io.Closer // closer is nil for stdin.
	isStream bool      // True for a pipe or terminal, whose size is unknown.
	size     int64
}

// openInput opens --file, so that an invalid path fails before any connection to Kafka.
// Without --file, the result is never read.
func (c *command) openInput(stdin io.Reader) (*inputFile, error) {
	in := &inputFile{reader: stdin, isStream: true}
	if c.File == "" {
		return in, nil
	}
	if c.File != "-" {
		file, err := os.Open(c.File)
		if err != nil {
			return nil, usage.Errorf("--file: %w", err)
		}
		in.reader, in.closer = file, file
	}
	if file, ok := in.reader.(*os.File); ok {
		info, err := file.Stat()
		if err != nil {
			in.Close()
			return nil, fmt.Errorf("--file: %w", err)
		}
		if info.IsDir() {
			in.Close()
			return nil, usage.Errorf("--file: %s is a directory; name a file, or - for stdin", c.File)
		}
		if info.Mode().IsRegular() {
			in.isStream, in.size = false, info.Size()
		}
	}
	return in, nil
}

func (in *inputFile) Close() {
	if in.closer != nil {
		_ = in.closer.Close() // The file is read-only, so the error is irrelevant.
	}
}
