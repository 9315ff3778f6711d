// Package usage marks usage errors, such as an invalid flag or contradictory settings.
// Commands exit with status 2 for them.
package usage

import (
	"errors"
	"fmt"
)

type usageError struct{ error }

func (e usageError) Unwrap() error { return e.error }

// Errorf is fmt.Errorf for a usage error. The message should name the setting and the
// remedy.
func Errorf(format string, a ...any) error {
	return usageError{fmt.Errorf(format, a...)}
}

// Is reports whether err is, or wraps, an error from Errorf.
func Is(err error) bool {
	return errors.As(err, new(usageError))
}
