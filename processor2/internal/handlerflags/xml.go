package handlerflags

import (
	"github.com/weirbridge/weir/internal/adapter/xmljson"
	"github.com/weirbridge/weir/internal/cli/usage"
)

// XMLFlags configure the conversion of XML to JSON, for SOAP replies and in expressions.
type XMLFlags struct {
	XMLArray []string `name:"xml-array" sep:"," group:"With a handler:" placeholder:"[PARENT/]NAME" help:"Always convert these XML elements to an array. With PARENT, it may be empty."`
}

func (f *XMLFlags) validateXMLArrays() error {
	if err := xmljson.ValidateArrays(f.XMLArray); err != nil {
		return usage.Errorf("--xml-array: %v", err)
	}
	return nil
}
