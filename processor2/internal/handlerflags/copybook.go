package handlerflags

import (
	"cmp"
	"errors"
	"io"
	"strconv"
	"strings"

	"github.com/weirbridge/weir/internal/cli/usage"
	"github.com/weirbridge/weir/pkg/copybook"
	"github.com/weirbridge/weir/pkg/legacy"
	"github.com/weirbridge/weir/pkg/worker"
)

// CopybookFlags convert between JSON and COBOL records.
type CopybookFlags struct {
	Copybook       string `group:"COBOL copybooks:" placeholder:"FILE" help:"Encode each JSON request as this record. FILE#NAME selects one of several level-01 records."`
	ReplyCopybook  string `group:"COBOL copybooks:" placeholder:"FILE" help:"Decode each reply from this record to JSON."`
	SourceCopybook string `group:"COBOL copybooks:" placeholder:"FILE" help:"Decode each value of the source topic from this record to JSON."`

	CopybookFormatFlags
}

// CopybookFormatFlags are the options of the copybook flags.
type CopybookFormatFlags struct {
	Charset              string `group:"COBOL copybooks:" placeholder:"ascii" help:"The records' encoding: ascii, latin1, or the EBCDIC code page ibm037, 273, 277, 278, 280, 284, 285, 297, 500, 871, 1047 or 1140 to 1149."`
	CopybookFloat        string `group:"COBOL copybooks:" placeholder:"ibm|ieee" help:"The form of COMP-1 and COMP-2. Default: ibm in EBCDIC, otherwise ieee."`
	CopybookByteOrder    string `group:"COBOL copybooks:" placeholder:"big|little" help:"The byte order of COMP-5 and IEEE floats. Default: big in EBCDIC, otherwise little."`
	CopybookBinarySize   string `group:"COBOL copybooks:" placeholder:"SIZES" help:"The sizes of binary fields: 2-4-8, 1-2-4-8 or 1-8. Default: 2-4-8 in EBCDIC, otherwise 1-2-4-8."`
	CopybookSign         string `group:"COBOL copybooks:" placeholder:"ascii|ebcdic" help:"In ASCII, write a zoned -1 as q (ascii, the default) or J (ebcdic)."`
	CopybookDecimalComma bool   `group:"COBOL copybooks:" help:"The program has DECIMAL-POINT IS COMMA."`
	CopybookFillMissing  bool   `group:"COBOL copybooks:" help:"Send spaces or zero for a missing or null field."`
	CopybookNullInvalid  bool   `group:"COBOL copybooks:" help:"Decode an invalid field as null."`
}

func (f *CopybookFormatFlags) getCopybookFormat() copybook.Format {
	return copybook.Format{
		Charset: f.Charset, Float: f.CopybookFloat, ByteOrder: f.CopybookByteOrder, BinarySize: f.CopybookBinarySize, Sign: f.CopybookSign,
		DecimalComma: f.CopybookDecimalComma, FillMissing: f.CopybookFillMissing, NullInvalid: f.CopybookNullInvalid,
	}
}

// wrapCopybook must be the innermost step, so that it sees how the handler delimits records.
func (f *Flags) wrapCopybook(handler worker.Handler) (worker.Handler, error) {
	switch hasCopybook := f.Copybook != "" || f.ReplyCopybook != ""; {
	case !hasCopybook && f.SourceCopybook == "" && f.CopybookFormatFlags != CopybookFormatFlags{}:
		return nil, usage.Errorf("--%s needs --copybook, --reply-copybook or --source-copybook", findSetFlag(f.CopybookFormatFlags))
	case !hasCopybook:
		return handler, nil
	case f.HTTPBatch:
		return nil, usage.Errorf("--copybook and --reply-copybook do not apply with --http-batch, which sends a JSON array")
	case f.Framing == "mllp":
		return nil, usage.Errorf("--copybook and --reply-copybook do not apply with --framing mllp, which carries HL7 messages")
	}
	config := copybook.Config{Request: f.Copybook, Reply: f.ReplyCopybook, Format: f.getCopybookFormat()}
	if sizes, isFixed := strings.CutPrefix(f.Framing, "fixed:"); isFixed { // The handler has validated it.
		requestSize, replySize, _ := strings.Cut(sizes, ":")
		config.RequestSize, _ = strconv.Atoi(requestSize)
		config.ReplySize, _ = strconv.Atoi(cmp.Or(replySize, requestSize))
	}
	wrapped, err := copybook.Wrap(handler, config)
	if !errors.Is(err, copybook.ErrLineBased) || f.Exec == "" || cmp.Or(legacy.Mode(f.ExecMode), legacy.DefaultMode) != legacy.Once {
		return wrapped, err
	}
	// A binary record implies --binary.
	_ = handler.(io.Closer).Close()
	binaryFlags := *f
	binaryFlags.Binary = true
	if handler, err = binaryFlags.newProgramHandler(); err != nil {
		return nil, err
	}
	return copybook.Wrap(handler, config)
}

func (f *Flags) wrapSourceCopybook(handler worker.Handler) (worker.Handler, error) {
	if f.SourceCopybook == "" {
		return handler, nil
	}
	return copybook.WrapSource(handler, f.SourceCopybook, f.getCopybookFormat())
}
