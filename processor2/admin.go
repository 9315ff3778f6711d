package main

import (
	"os"
	"slices"

	"github.com/alecthomas/kong"
	"go.uber.org/zap"

	"github.com/weirbridge/weir/internal/tlsauth"
)

// resolveAdminAddress returns the address on which to serve metrics, or "" for
// none. WEIR_ADMIN also tells processor1 and its commands where the stage is, so
// the variable, unlike --admin, is ignored if this process can't listen there.
func resolveAdminAddress(address string, parsed *kong.Context, log *zap.Logger) string {
	isAdminFlag := func(element *kong.Path) bool { return element.Flag != nil && element.Flag.Name == "admin" }
	if address == "" || os.Getenv("WEIR_ADMIN") == "" || slices.ContainsFunc(parsed.Path, isAdminFlag) {
		return address
	}
	listener, err := tlsauth.Listen("--admin", address)
	if err != nil {
		log.Warn("ignoring WEIR_ADMIN, which may be a stage's address; to serve this worker's metrics, pass --admin", zap.Error(err))
		return ""
	}
	_ = listener.Close() // The worker opens its own listener.
	return address
}
