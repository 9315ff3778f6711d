package registry

import (
	"bytes"
	"fmt"
	"time"
)

const secondsPerDay = 86400

// A timeFormat converts an Avro date, time or timestamp between its integer and ISO 8601 text.
type timeFormat struct {
	// layout has no fraction or zone.
	layout string
	// unitsPerSecond is 0 for a date, whose unit is a day.
	unitsPerSecond int64
	hasZone        bool
	underlyingType string
}

const dateTimeLayout = "2006-01-02T15:04:05"

var timeFormats = map[string]*timeFormat{
	"date":                   {time.DateOnly, 0, false, "int"},
	"time-millis":            {time.TimeOnly, 1e3, false, "int"},
	"time-micros":            {time.TimeOnly, 1e6, false, "long"},
	"timestamp-millis":       {dateTimeLayout, 1e3, true, "long"},
	"timestamp-micros":       {dateTimeLayout, 1e6, true, "long"},
	"timestamp-nanos":        {dateTimeLayout, 1e9, true, "long"},
	"local-timestamp-millis": {dateTimeLayout, 1e3, false, "long"},
	"local-timestamp-micros": {dateTimeLayout, 1e6, false, "long"},
	"local-timestamp-nanos":  {dateTimeLayout, 1e9, false, "long"},
}

// writeTime writes units as text, or as an integer if the layout cannot represent it.
func (o *output) writeTime(format *timeFormat, units int64) {
	const firstSecondOfYear0, firstSecondOfYear10000 = -62167219200, 253402300800
	seconds, fraction := units*secondsPerDay, int64(0)
	if format.unitsPerSecond > 0 {
		if seconds, fraction = units/format.unitsPerSecond, units%format.unitsPerSecond; fraction < 0 {
			seconds, fraction = seconds-1, fraction+format.unitsPerSecond
		}
	}
	if seconds < firstSecondOfYear0 || seconds >= firstSecondOfYear10000 || format.layout == time.TimeOnly && (seconds < 0 || seconds >= secondsPerDay) {
		o.writeInt(units)
		return
	}
	// AppendFormat has a fast path for RFC3339, of which each layout is a substring.
	formatted := time.Unix(seconds, 0).UTC().AppendFormat(make([]byte, 0, 32), time.RFC3339)
	if format.layout == time.TimeOnly {
		formatted = formatted[len(time.DateOnly)+1:]
	}
	o.buffer = append(append(o.buffer, '"'), formatted[:len(format.layout)]...)
	if format.unitsPerSecond > 0 {
		// The sum's leading 1 pads the fraction with zeros, and is replaced by the point.
		pointIndex := len(o.buffer)
		o.writeInt(format.unitsPerSecond + fraction)
		o.buffer[pointIndex] = '.'
	}
	if format.hasZone {
		o.write("Z")
	}
	o.write(`"`)
}

// parse returns the units of literal, and never rounds.
func (f *timeFormat) parse(literal []byte) (int64, error) {
	layout, example := f.layout, f.layout
	if f.hasZone {
		layout, example = time.RFC3339, f.layout+"Z"
	}
	parsed, err := time.Parse(layout, string(literal))
	if err != nil {
		return 0, fmt.Errorf("expected a valid date or time in the form %s", example)
	}
	seconds := parsed.Unix()
	switch f.layout {
	case time.DateOnly:
		return seconds / secondsPerDay, nil
	case time.TimeOnly:
		seconds = int64(parsed.Hour()*3600 + parsed.Minute()*60 + parsed.Second())
	}
	nanosPerUnit := 1e9 / f.unitsPerSecond
	if int64(parsed.Nanosecond())%nanosPerUnit != 0 || hasSubnanosecondDigits(literal) {
		return 0, fmt.Errorf("the time is more precise than the schema's unit of %v", time.Duration(nanosPerUnit))
	}
	units := seconds*f.unitsPerSecond + int64(parsed.Nanosecond())/nanosPerUnit
	if nanosPerUnit == 1 && !time.Unix(0, units).Equal(parsed) {
		return 0, fmt.Errorf("the year %d overflows a 64-bit count of nanoseconds", parsed.Year())
	}
	return units, nil
}

// hasSubnanosecondDigits reports whether time.Parse would truncate the fraction of literal.
func hasSubnanosecondDigits(literal []byte) bool {
	_, fraction, _ := bytes.Cut(literal, []byte("."))
	if end := bytes.IndexAny(fraction, "Z+-"); end >= 0 {
		fraction = fraction[:end]
	}
	return len(bytes.TrimRight(fraction, "0")) > 9
}
