package expr

// Reads reports whether the expression may read field, by name or as part of the whole input.
func (e *Expression) Reads(field Field) bool { return e.Names(field | fieldAll) }
