package transport

import (
	"crypto/tls"
	"errors"
	"math"
	"strings"
	"testing"

	"github.com/weirbridge/weir/internal/testutil/testcert"
)

func TestServerStreamLifecycle(t *testing.T) {
	t.Parallel()
	worker, r, stream := startServer(t, Server{}).connectAndSubscribe()

	worker.sendFrames(buildFrame(1, typeRequestN, 0, encodeUint32(math.MaxInt32)))
	r.expectEvents(t, "request 2147483647")
	stream.Send(newEncoder("first"))
	stream.Send(newEncoder(""))
	worker.sendFrames(settleFrame(3, 0, "outcomes"))
	r.expectEvents(t, "settle outcomes")
	stream.Complete()
	stream.Complete()
	worker.expectFrames(buildFrame(1, typePayload, flagNext, "first"), settledFrame(3), buildFrame(1, typePayload, flagComplete, ""))

	// REQUEST_N may already be in flight when the stream completes, and outcomes may follow
	// it.
	worker.sendFrames(buildFrame(1, typeRequestN, 0, encodeUint32(1)), settleFrame(5, 0, "late"), subscribeFrame(7, 1, "again"))
	r.expectEvents(t, "settle late", "subscribe again 1")
	worker.expectFrames(settledFrame(5))
}

func TestServerDefersSettleResponse(t *testing.T) {
	t.Parallel()
	worker, r := startServer(t, Server{}).connect()
	worker.sendFrames(settleFrame(1, 0, "later"), settleFrame(3, 0, ""))
	worker.expectFrames(settledFrame(3))
	receiveValue(t, r.deferredAcks)()
	worker.expectFrames(settledFrame(1))
}

func TestServerAcceptsWrappedStreamIDs(t *testing.T) {
	t.Parallel()
	worker, _ := startServer(t, Server{}).connect()
	for _, id := range []uint32{1, math.MaxInt32, 1} {
		worker.sendFrames(settleFrame(id, 0, ""))
		worker.expectFrames(settledFrame(id))
	}
}

func TestServerRejectsInvalidSetup(t *testing.T) {
	t.Parallel()
	validBody, token := buildSetupBody(version1, compositeType), prefixLength24(bearerMetadata("secret"))
	for name, c := range map[string]struct {
		first rawFrame
		code  uint32
	}{
		"a request first":      {subscribeFrame(1, 1, ""), codeInvalidSetup},
		"a keepalive first":    {keepaliveFrame(0, flagRespond, ""), codeInvalidSetup},
		"an unknown type":      {buildFrame(0, 0x20, 0, ""), codeInvalidSetup},
		"on stream 1":          {buildFrame(1, typeSetup, flagMetadata, validBody+token), codeInvalidSetup},
		"truncated":            {buildFrame(0, typeSetup, 0, validBody[:14]), codeInvalidSetup},
		"metadata truncated":   {buildFrame(0, typeSetup, flagMetadata, validBody+token[:8]), codeInvalidSetup},
		"version 2":            {buildFrame(0, typeSetup, flagMetadata, buildSetupBody("\x00\x02\x00\x00", compositeType)+token), codeUnsupportedSetup},
		"other metadata":       {buildFrame(0, typeSetup, flagMetadata, buildSetupBody(version1, "text/plain")+token), codeUnsupportedSetup},
		"leases":               {buildFrame(0, typeSetup, flagMetadata|flagLease, validBody+token), codeUnsupportedSetup},
		"resumable":            {buildFrame(0, typeSetup, flagMetadata|flagResume, validBody+token), codeRejectedSetup},
		"RESUME":               {buildFrame(0, typeResume, 0, version1), codeRejectedResume},
		"no token":             {buildFrame(0, typeSetup, 0, validBody), codeRejectedSetup},
		"wrong token":          {setupFrame(bearerMetadata("secreT")), codeRejectedSetup},
		"part of the token":    {setupFrame(bearerMetadata("secre")), codeRejectedSetup},
		"not a bearer":         {setupFrame(wellKnownAuthentication + prefixLength24("\x80secret")), codeRejectedSetup},
		"composite truncated":  {setupFrame(wellKnownAuthentication + "\x00\x00\xff" + bearerType + "secret"), codeRejectedSetup},
		"empty authentication": {setupFrame(wellKnownAuthentication + prefixLength24("")), codeRejectedSetup},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			stage := startServer(t, Server{Token: "secret"})
			worker := stage.dial()
			worker.sendFrames(c.first, keepaliveFrame(0, flagRespond, ""), subscribeFrame(1, 1, "eager"))
			worker.expectError(0, c.code)
			worker.expectClosed()
			if len(stage.accepted) > 0 {
				t.Error("the server accepted the worker; expected a rejection")
			}
		})
	}
}

func TestServerFindsEntriesInCompositeMetadata(t *testing.T) {
	t.Parallel()
	namedEntry := func(mime, entry string) string { return string(rune(len(mime)-1)) + mime + prefixLength24(entry) }
	others := "\x85" + prefixLength24("{}") + namedEntry("x/y", "z")
	stage := startServer(t, Server{Token: "secret"})
	for _, metadata := range []string{others + bearerMetadata("secret"), namedEntry("message/x.rsocket.authentication.v0", bearerType+"secret") + others} {
		worker := stage.dial()
		route := others + namedEntry("message/x.rsocket.routing.v0", prefixLength8(RouteSettle)+prefixLength8("a second tag"))
		worker.sendFrames(setupFrame(metadata), buildFrame(1, typeRequestResponse, flagMetadata, prefixLength24(route)))
		worker.expectFrames(settledFrame(1))
	}
}

func TestServerAcceptsTLS(t *testing.T) {
	t.Parallel()
	ca := testcert.NewCA(t)
	stage := startServer(t, Server{TLS: &tls.Config{Certificates: ca.Issue(t).ToTLSCertificates()}})
	worker := newRawConn(t, tls.Client(stage.dial(), &tls.Config{RootCAs: ca.NewCertPool(), ServerName: "127.0.0.1"}))
	worker.sendFrames(setupFrame(""), settleFrame(1, 0, ""))
	worker.expectFrames(settledFrame(1))
}

// These cases are from the specification's sections on "Handling the Unexpected" and the
// IGNORE flag.
func TestServerIgnoresUnexpectedFrames(t *testing.T) {
	t.Parallel()
	for name, f := range map[string]rawFrame{
		"a stream on an id in use":     subscribeFrame(1, 5, "again"),
		"a request on an id in use":    settleFrame(1, 0, "outcomes"),
		"CANCEL on an unknown stream":  buildFrame(9, typeCancel, 0, ""),
		"CANCEL on stream 0":           buildFrame(0, typeCancel, 0, ""),
		"ERROR on an unknown stream":   errorFrame(9, codeApplicationError, "no"),
		"PAYLOAD on an unknown stream": buildFrame(9, typePayload, flagNext, "data"),
		"PAYLOAD on stream 0":          buildFrame(0, typePayload, flagNext, "data"),
		"PAYLOAD from the requester":   buildFrame(1, typePayload, flagNext|flagComplete, "data"),
		"credit for an unknown stream": buildFrame(9, typeRequestN, 0, encodeUint32(1)),
		"credit of 0":                  buildFrame(1, typeRequestN, 0, encodeUint32(0)),
		"credit over 31 bits":          buildFrame(1, typeRequestN, 0, encodeUint32(1<<31)),
		"METADATA_PUSH":                buildFrame(0, typeMetadataPush, flagMetadata, "news"),
		"METADATA_PUSH on a stream":    buildFrame(1, typeMetadataPush, flagMetadata, "news"),
		"fire-and-forget":              buildFrame(3, typeFireAndForget, flagMetadata, routeMetadata(RouteSettle)+"outcomes"),
		"a second SETUP":               setupFrame(""),
		"LEASE":                        buildFrame(0, typeLease, 0, encodeUint32(1000)+encodeUint32(1)),
		"RESUME_OK":                    buildFrame(0, typeResumeOK, 0, encodeUint32(0)+encodeUint32(0)),
		"INVALID_SETUP":                errorFrame(0, codeInvalidSetup, "no"),
		"UNSUPPORTED_SETUP":            errorFrame(0, codeUnsupportedSetup, "no"),
		"REJECTED_SETUP":               errorFrame(0, codeRejectedSetup, "no"),
		"REJECTED_RESUME":              errorFrame(0, codeRejectedResume, "no"),
		"KEEPALIVE without RESPOND":    keepaliveFrame(0, 0, "data"),
		"KEEPALIVE on a stream":        keepaliveFrame(1, flagRespond, "data"),
		"an extension with IGNORE":     buildFrame(0, typeExt, flagIgnore, encodeUint32(1)),
		"an unknown type with IGNORE":  buildFrame(1, 0x20, flagIgnore, ""),
		"a bad length with IGNORE":     buildFrame(3, typeRequestResponse, flagIgnore|flagMetadata, "\x00\x00\x09short"),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			worker, r, _ := startServer(t, Server{}).connectAndSubscribe()
			const undefinedFlags = 0x1f
			worker.sendFrames(f, buildFrame(1, typeRequestN, undefinedFlags, encodeUint32(7)), settleFrame(11, 0, ""))
			r.expectEvents(t, "request 7")
			worker.expectFrames(settledFrame(11))
			worker.expectNoResponse()
		})
	}
}

func TestInvalidRequestKeepsConnectionOpen(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		request rawFrame
		code    uint32
	}{
		"a channel":              {buildFrame(1, typeRequestChannel, flagMetadata, encodeUint32(1)+routeMetadata(RouteRecords)), codeInvalid},
		"no route":               {buildFrame(1, typeRequestResponse, 0, ""), codeInvalid},
		"an unknown route":       {buildFrame(1, typeRequestResponse, flagMetadata, routeMetadata("weir.v2.settle")), codeInvalid},
		"the other route":        {buildFrame(1, typeRequestStream, flagMetadata, encodeUint32(1)+routeMetadata(RouteSettle)), codeInvalid},
		"composite truncated":    {buildFrame(1, typeRequestResponse, flagMetadata, prefixLength24(wellKnownRouting+"\x00\x01")), codeInvalid},
		"a tag truncated":        {buildFrame(1, typeRequestResponse, flagMetadata, prefixLength24(wellKnownRouting+prefixLength24("\xff"+RouteSettle))), codeInvalid},
		"no credit":              {subscribeFrame(1, 0, ""), codeInvalid},
		"credit over 31 bits":    {subscribeFrame(1, 1<<31, ""), codeInvalid},
		"a malformed Settle":     {settleFrame(1, 0, "bad"), codeInvalid},
		"unacceptable Subscribe": {subscribeFrame(1, 1, "bad"), codeRejected},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			worker, r := startServer(t, Server{}).connect()
			worker.sendFrames(c.request, subscribeFrame(3, 1, "options"))
			worker.expectError(1, c.code)
			r.expectEvents(t, "subscribe options 1")
		})
	}
}

func TestServerClosesOnAMalformedFrame(t *testing.T) {
	t.Parallel()
	for name, f := range map[string]rawFrame{
		"empty":                 "",
		"half a header":         "\x00\x00\x00",
		"bad metadata length":   buildFrame(3, typeRequestResponse, flagMetadata, "\xff\xff\xffshort"),
		"half a length":         buildFrame(3, typePayload, flagMetadata|flagNext, "\x00"),
		"a stream with no n":    buildFrame(3, typeRequestStream, 0, "\x00"),
		"REQUEST_N with no n":   buildFrame(1, typeRequestN, 0, ""),
		"ERROR with no code":    buildFrame(1, typeError, 0, "\x00"),
		"KEEPALIVE truncated":   buildFrame(0, typeKeepalive, flagRespond, encodeUint32(0)),
		"the reserved type":     buildFrame(0, 0, 0, ""),
		"an extension":          buildFrame(0, typeExt, 0, encodeUint32(1)),
		"a server's stream id":  settleFrame(2, 0, ""),
		"a request on stream 0": settleFrame(0, 0, ""),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			stage := startServer(t, Server{})
			otherWorker, _ := stage.connect()
			worker, r, _ := stage.connectAndSubscribe()
			worker.sendFrames(f)
			worker.expectError(0, codeConnectionError)
			worker.expectClosed()
			if cause := receiveValue(t, r.closed); !errors.As(cause, new(protocolError)) {
				t.Errorf("the close cause is %v; expected a protocolError", cause)
			}
			otherWorker.expectNoResponse()
		})
	}
}

func TestCancelOrErrorFrameCancelsStream(t *testing.T) {
	t.Parallel()
	for _, f := range []rawFrame{buildFrame(1, typeCancel, 0, ""), errorFrame(1, codeApplicationError, "no")} {
		worker, r, stream := startServer(t, Server{}).connectAndSubscribe()
		worker.sendFrames(f, f, settleFrame(3, 0, "outcomes"))
		r.expectEvents(t, "cancel", "settle outcomes")
		stream.Complete()
		worker.sendFrames(settleFrame(5, 0, ""))
		worker.expectFrames(settledFrame(3), settledFrame(5))
	}
}

// The stage counts every close except CONNECTION_CLOSE as a possible crash caused by the
// worker's records.
func TestOnlyConnectionCloseReportsErrPeerClosed(t *testing.T) {
	t.Parallel()
	for code, expected := range map[uint32]bool{codeConnectionClose: true, codeConnectionError: false} {
		worker, r, _ := startServer(t, Server{}).connectAndSubscribe()
		worker.sendFrames(errorFrame(0, code, "bye"))
		if cause := receiveValue(t, r.closed); errors.Is(cause, ErrPeerClosed) != expected {
			t.Errorf("after error code %#x, the close cause is %v; expected ErrPeerClosed: %v", code, cause, expected)
		}
	}
}

func TestServerReassemblesFragments(t *testing.T) {
	t.Parallel()
	worker, r := startServer(t, Server{}).connect()
	route := wellKnownRouting + prefixLength24(prefixLength8(RouteSettle))
	worker.sendFrames(
		buildFrame(1, typeRequestResponse, flagMetadata|flagFollows, prefixLength24(route[:5])),
		settleFrame(3, flagFollows, "COMPLETE overrules "),
		settleFrame(5, flagFollows, "canceled"),
		buildFrame(1, typePayload, flagMetadata|flagFollows|flagNext, prefixLength24(route[5:])+"split "),
		settleFrame(1, 0, "an id in use"),
		buildFrame(5, typeCancel, 0, ""),
		buildFrame(5, typePayload, flagNext, "too late"),
		buildFrame(3, typePayload, flagFollows|flagComplete|flagNext, "FOLLOWS"),
		buildFrame(1, typePayload, flagNext, "metadata"),
	)
	r.expectEvents(t, "settle COMPLETE overrules FOLLOWS", "settle split metadata")
	worker.expectFrames(settledFrame(3), settledFrame(1))
}

func TestServerSendsFragments(t *testing.T) {
	t.Parallel()
	worker, _, stream := startServer(t, Server{}).connectAndSubscribe()
	full := strings.Repeat("x", fragmentSize)
	stream.Send(newEncoder(full))
	stream.Send(newEncoder(full + "y"))
	worker.expectFrames(buildFrame(1, typePayload, flagNext, full), buildFrame(1, typePayload, flagNext|flagFollows, full), buildFrame(1, typePayload, flagNext, "y"))
}

func TestServerSendsErrorOnShutdown(t *testing.T) {
	t.Parallel()
	stage := startServer(t, Server{})
	unauthenticated := stage.dial()
	worker, r, _ := stage.connectAndSubscribe()
	stage.stop()
	if len(r.closed) == 0 {
		t.Error("Serve returned before Responder.Closed was called")
	}
	worker.expectFrames(errorFrame(0, codeConnectionError, "the stage is stopping"))
	unauthenticated.expectClosed()
}
