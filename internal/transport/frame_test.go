package transport

import (
	"bytes"
	"strings"
	"testing"
)

// FuzzFrameParsing passes arbitrary bytes to every parser of untrusted peer input.
func FuzzFrameParsing(f *testing.F) {
	for _, frames := range [][]rawFrame{
		{setupFrame(bearerMetadata("secret")), subscribeFrame(1, 2, "options"), buildFrame(1, typeRequestN, 0, encodeUint32(1))},
		{setupFrame("\x02x/y" + prefixLength24("z")), keepaliveFrame(0, flagRespond, "data"), errorFrame(0, codeConnectionClose, "bye")},
		{settleFrame(1, flagFollows, "a"), settleFrame(3, flagFollows, "b"), buildFrame(1, typePayload, flagNext, "c"), buildFrame(3, typeCancel, 0, "")},
		{buildFrame(0, typeExt, flagIgnore, encodeUint32(1)), buildFrame(1, typePayload, flagMetadata, "\xff\xff\xff")},
	} {
		var input []byte
		for _, frame := range frames {
			input = append(input, prefixLength24(string(frame))...)
		}
		f.Add(input)
	}
	f.Fuzz(func(t *testing.T, input []byte) {
		var fragments reassembler
		for reader, pendingBytes := bytes.NewReader(input), 0; ; {
			raw, err := readFrame(reader, len(input), nil)
			if err != nil {
				return
			}
			parsed, err := parseFrame(raw)
			if err != nil {
				continue
			}
			if !bytes.HasSuffix(raw, append(bytes.Clone(parsed.metadata), parsed.data...)) {
				t.Fatalf("frame %q parsed to metadata %q and data %q; expected them to be a suffix of the frame", raw, parsed.metadata, parsed.data)
			}
			if token, rejection := parseSetup(parsed); rejection != nil && token != "" || token != "" && !bytes.Contains(raw, []byte(bearerType+token)) {
				t.Fatalf("frame %q parsed to token %q and rejection %v; expected a token only from an accepted frame that contains it", raw, token, rejection)
			}

			pendingBytes += len(parsed.metadata) + len(parsed.data)
			message, complete, err := fragments.addFrame(parsed)
			if err != nil {
				return
			}
			if complete {
				pendingBytes -= len(message.metadata) + len(message.data)
				if route := parseRoute(message.metadata); route != "" && !bytes.Contains(message.metadata, []byte(prefixLength8(route))) {
					t.Fatalf("metadata %q parsed to route %q, which it does not contain", message.metadata, route)
				}
			}
			bufferedBytes := 0
			for _, partial := range fragments.partial {
				bufferedBytes += len(partial.metadata) + len(partial.data)
			}
			if bufferedBytes != fragments.bufferedBytes || bufferedBytes > pendingBytes || len(fragments.partial) > maxPartialMessages {
				t.Fatalf("the reassembler counts %d buffered bytes, and holds %d of %d pending bytes in %d messages; expected equal counts within the limits", fragments.bufferedBytes, bufferedBytes, pendingBytes, len(fragments.partial))
			}
		}
	})
}

// FuzzFragmentReassembly splits a request into fragments of any size, and expects
// reassembly to restore it.
func FuzzFragmentReassembly(f *testing.F) {
	f.Add("metadata", "data", uint8(3))
	f.Add("", strings.Repeat("x", 300), uint8(255))
	f.Fuzz(func(t *testing.T, metadata, data string, size uint8) {
		var fragments reassembler
		restOfMetadata, restOfData := metadata, data
		for kind, follows := uint16(typeRequestResponse), true; follows; kind = typePayload {
			m := min(len(restOfMetadata), int(size)+1)
			d := min(len(restOfData), int(size)+1-m)
			body, flags := prefixLength24(restOfMetadata[:m])+restOfData[:d], uint16(flagMetadata)
			restOfMetadata, restOfData = restOfMetadata[m:], restOfData[d:]
			if follows = len(restOfMetadata)+len(restOfData) > 0; follows {
				flags |= flagFollows
			}
			parsed, err := parseFrame([]byte(buildFrame(1, kind, flags, body)))
			requireNoError(t, err)
			message, complete, err := fragments.addFrame(parsed)
			requireNoError(t, err)
			if complete == follows || complete && (string(message.metadata) != metadata || string(message.data) != data || fragments.bufferedBytes != 0) {
				t.Fatalf("reassembly returned complete=%t, metadata %q and data %q, with %d bytes buffered; expected the original request and 0 bytes", complete, message.metadata, message.data, fragments.bufferedBytes)
			}
		}
	})
}
