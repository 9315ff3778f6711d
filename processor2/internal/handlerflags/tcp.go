package handlerflags

import (
	"github.com/weirbridge/weir/pkg/legacy"
	"github.com/weirbridge/weir/pkg/worker"
)

// TCPFlags are the options of --tcp.
type TCPFlags struct {
	TCPTLS       bool   `name:"tcp-tls" group:"With --tcp:" help:"Use TLS, trusting the system's authorities. The next four flags imply it."`
	TCPCA        string `name:"tcp-ca" group:"With --tcp:" placeholder:"FILE" help:"Trust only this PEM authority."`
	TCPCert      string `name:"tcp-cert" group:"With --tcp:" placeholder:"FILE" help:"Present this PEM client certificate."`
	TCPKey       string `name:"tcp-key" group:"With --tcp:" placeholder:"FILE" help:"The client certificate's PEM key."`
	TCPLegacyTLS bool   `name:"tcp-legacy-tls" group:"With --tcp:" help:"As --http-legacy-tls."`
}

// FramingFlags are the options of both --tcp and --exec.
type FramingFlags struct {
	Framing string `group:"With --tcp or --exec-mode stream:" placeholder:"FORMAT" help:"length2 or length4, with :little and :inclusive; ascii4, with :inclusive; mllp; line, with :crlf; or fixed:SIZE[:REPLY_SIZE]."`
	ReplyID string `name:"reply-id" group:"With --tcp or --exec-mode stream:" placeholder:"OFFSET:LENGTH" help:"Fail a call unless its reply repeats these bytes of the request. Add :OFFSET if the reply has them elsewhere."`
}

func (f *Flags) newTCPHandler() (worker.Handler, error) {
	return legacy.TCP(legacy.TCPConfig{
		Address: f.TCP, Framing: f.Framing, ReplyID: f.ReplyID, MaxReply: int(f.MaxReply),
		TLS: f.TCPTLS, CA: f.TCPCA, Cert: f.TCPCert, Key: f.TCPKey, LegacyTLS: f.TCPLegacyTLS,
	})
}
