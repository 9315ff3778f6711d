package handlerflags

import "github.com/weirbridge/weir/pkg/legacy"

// SOAPFlags make --http a SOAP client if any is set.
type SOAPFlags struct {
	// SOAPAction is a pointer because the empty action is valid.
	SOAPAction  *string  `name:"soap-action" group:"SOAP, with --http:" placeholder:"ACTION" help:"Use SOAP with this action, which may be empty."`
	SOAPVersion string   `name:"soap-version" group:"SOAP, with --http:" placeholder:"VERSION" help:"1.1 or 1.2. Default: 1.1."`
	SOAPHeader  []string `name:"soap-header" group:"SOAP, with --http:" sep:"none" placeholder:"XML" help:"Add this element to the envelope's Header; may be repeated. $${NAME} in it is read from the environment."`
}

// newSOAPConfig returns nil if no SOAP flag is set.
func (f *Flags) newSOAPConfig() *legacy.SOAPConfig {
	config := &legacy.SOAPConfig{Version: legacy.SOAPVersion(f.SOAPVersion), Headers: f.SOAPHeader, Arrays: f.XMLArray}
	if f.SOAPAction != nil {
		config.Action = *f.SOAPAction
	} else if f.SOAPVersion == "" && len(f.SOAPHeader) == 0 {
		return nil
	}
	return config
}
