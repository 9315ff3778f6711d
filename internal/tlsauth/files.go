package tlsauth

import (
	"os"
	"slices"
	"sync"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// ReadText reads a text file as UTF-8, without the byte order mark that
// Windows tools prepend.
func ReadText(path string) ([]byte, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	return text, err
}

// WatchFiles calls load, and returns a function that returns load's latest result, calling load
// again if a file in paths has changed. If a reload fails, as when a certificate has been
// replaced before its key, the previous result is returned. The function is safe for
// concurrent use.
func WatchFiles[T any](load func() (T, error), paths ...string) (func() T, error) {
	loadedInfos := statFiles(paths)
	value, err := load()
	if err != nil {
		return nil, err
	}
	var mu sync.Mutex
	return func() T {
		mu.Lock()
		defer mu.Unlock()
		if currentInfos := statFiles(paths); !slices.EqualFunc(loadedInfos, currentInfos, isFileUnchanged) {
			if renewed, err := load(); err == nil {
				value, loadedInfos = renewed, currentInfos
			}
		}
		return value
	}, nil
}

// statFiles returns the FileInfo of each path, or nil for a missing file.
func statFiles(paths []string) []os.FileInfo {
	infos := make([]os.FileInfo, len(paths))
	for i, path := range paths {
		infos[i], _ = os.Stat(path)
	}
	return infos
}

func isFileUnchanged(a, b os.FileInfo) bool {
	if a == nil || b == nil {
		return a == b
	}
	return os.SameFile(a, b) && a.ModTime().Equal(b.ModTime()) && a.Size() == b.Size()
}
