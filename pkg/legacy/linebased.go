package legacy

import "github.com/weirbridge/weir/internal/adapter/framing"

// The IsLineBased methods tell pkg/copybook whether a handler gives line endings or other
// delimiter bytes a meaning, so that it can't carry a binary record.

func (p *program) IsLineBased() bool { return !p.config.Binary }

func (s *streamProgram) IsLineBased() bool {
	framed, isFramed := s.Handler.(*framedHandler)
	return !isFramed || framed.IsLineBased()
}

func (h *framedHandler) IsLineBased() bool {
	_, isLine := h.protocol.format.(framing.Line)
	return isLine || h.protocol.isHL7
}
