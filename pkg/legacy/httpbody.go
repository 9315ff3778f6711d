package legacy

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/weirbridge/weir/internal/adapter/http1"
)

// decodeBody decodes body according to Content-Encoding. The decompressed size is
// limited to maxBytes.
func decodeBody(header http.Header, body []byte, maxBytes int) ([]byte, error) {
	encodings := header["Content-Encoding"]
	if len(encodings) == 0 || len(body) == 0 {
		return body, nil
	}
	var decoder io.Reader
	var err error
	switch encoding := strings.ToLower(strings.Join(encodings, ",")); encoding {
	case "", "identity", "none", "utf-8", "utf8": // some servers put the charset here
		return body, nil
	case "gzip", "x-gzip":
		decoder, err = gzip.NewReader(bytes.NewReader(body))
	case "deflate":
		decoder, err = zlib.NewReader(bytes.NewReader(body))
	default:
		return nil, fmt.Errorf("its Content-Encoding is not gzip or deflate: %.40q; try --header 'Accept-Encoding: identity'", encoding)
	}
	if err == nil {
		body, err = readAtMost(decoder, maxBytes)
	}
	if err != nil {
		return nil, fmt.Errorf("decoding its Content-Encoding failed: %w", err)
	}
	return body, nil
}

// isTruncatedJSON reports whether a JSON body with neither Content-Length nor chunked
// encoding is incomplete. Such a body ends when the connection closes, even if the
// server crashed.
func isTruncatedJSON(response http1.Response, body []byte) bool {
	if !response.IsCloseDelimited || !strings.Contains(response.Header.Get("Content-Type"), "json") {
		return false
	}
	decoder := json.NewDecoder(bytes.NewReader(body))
	for {
		if err := decoder.Decode(new(json.RawMessage)); err != nil {
			return errors.Is(err, io.ErrUnexpectedEOF)
		}
	}
}
