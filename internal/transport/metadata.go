package transport

import (
	"fmt"

	"github.com/rsocket/rsocket-go/core"
	"github.com/rsocket/rsocket-go/extension"
)

// findMetadataEntry returns the first entry of mimeType in composite metadata.
func findMetadataEntry(composite []byte, mimeType extension.MIME) ([]byte, bool) {
	for c := (cursor{remaining: composite}); len(c.remaining) > 0; {
		const wellKnown = 0x80
		id := c.readUint(1)
		matches := id == wellKnown|int(mimeType)
		if id&wellKnown == 0 {
			matches = string(c.readBytes(id+1)) == mimeType.String()
		}
		if entry := c.readBytes(c.readUint(3)); matches && !c.truncated {
			return entry, true
		}
	}
	return nil, false
}

func parseRoute(composite []byte) string {
	entry, _ := findMetadataEntry(composite, extension.MessageRouting)
	c := cursor{remaining: entry}
	return string(c.readBytes(c.readUint(1)))
}

func parseToken(composite []byte) string {
	entry, _ := findMetadataEntry(composite, extension.MessageAuthentication)
	const wellKnownBearer = 0x81
	if len(entry) == 0 || entry[0] != wellKnownBearer {
		return ""
	}
	return string(entry[1:])
}

func encodeCompositeMetadata(kind extension.MIME, entry []byte) []byte {
	// Build fails only for a custom MIME type name.
	metadata, _ := extension.NewCompositeMetadataBuilder().PushWellKnown(kind, entry).Build()
	return metadata
}

func encodeRouteMetadata(route string) []byte {
	tags, _ := extension.EncodeRouting(route) // EncodeRouting fails only for a route over 255 bytes.
	return encodeCompositeMetadata(extension.MessageRouting, tags)
}

func encodeTokenMetadata(token string) []byte {
	if token == "" {
		return nil
	}
	bearer, _ := extension.NewAuthentication("bearer", []byte(token)) // NewAuthentication fails only for a long type name.
	return encodeCompositeMetadata(extension.MessageAuthentication, bearer.Bytes())
}

// A setupError rejects a connection during the handshake.
type setupError struct {
	code   core.ErrorCode
	reason string
}

func (e *setupError) Error() string { return e.reason }

// parseSetup validates a connection's first frame, and returns its bearer token.
func parseSetup(f frame) (token string, rejection *setupError) {
	if f.kind == core.FrameTypeResume {
		return "", &setupError{core.ErrorCodeRejectedResume, "the stage does not support RSocket resumption"}
	}
	if f.kind != core.FrameTypeSetup || f.streamID != 0 {
		return "", &setupError{core.ErrorCodeInvalidSetup, "the first frame must be SETUP, on stream 0"}
	}
	if f.flags.Check(core.FlagResume) {
		return "", &setupError{core.ErrorCodeRejectedSetup, "the stage does not support RSocket resumption"}
	}
	if f.flags.Check(core.FlagLease) {
		return "", &setupError{core.ErrorCodeUnsupportedSetup, "the stage does not support RSocket LEASE frames"}
	}

	c := cursor{remaining: f.data}
	major, minor := c.readUint(2), c.readUint(2)
	c.readBytes(8) // Skip the keepalive interval and max lifetime; the stage uses its own values.
	metadataType := string(c.readBytes(c.readUint(1)))
	c.readBytes(c.readUint(1)) // Skip the data MIME type, because data is always protobuf.
	metadata, _ := c.readPayload(f.flags)
	switch expected := extension.MessageCompositeMetadata.String(); {
	case c.truncated:
		return "", &setupError{core.ErrorCodeInvalidSetup, "the SETUP frame is truncated"}
	case major != 1:
		return "", &setupError{core.ErrorCodeUnsupportedSetup, fmt.Sprintf("unsupported RSocket version %d.%d; the stage requires 1.0", major, minor)}
	case metadataType != expected:
		return "", &setupError{core.ErrorCodeUnsupportedSetup, "the metadata MIME type must be " + expected}
	}
	return parseToken(metadata), nil
}
