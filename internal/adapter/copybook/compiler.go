package copybook

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
)

// maxBinaryPictureDigits is the most digits that always fit in 8 bytes.
const maxBinaryPictureDigits = 18

// A compiler builds a Layout's fields from entries.
type compiler struct {
	*Layout
	fieldsByName map[string][]*field // fieldsByName has upper-case keys.
	// elementaryFields are in source order. elementarySize is the sum of their sizes.
	elementaryFields []*field
	elementarySize   int
	variableArrays   []*field
}

func (f *field) newError(format string, args ...any) error {
	return newLineError(f.line, "%s: %w", cmp.Or(f.name, "FILLER"), fmt.Errorf(format, args...))
}

func (f *field) findAncestor(isMatch func(*field) bool) *field {
	for f != nil && !isMatch(f) {
		f = f.parent
	}
	return f
}

func (f *field) isView() bool { return f.views != nil || f.redefines != "" }

func (c *compiler) compileRecord(record entry) (err error) {
	record.redefines = ""
	if record.children == nil || record.isArray { // The JSON is an object even so.
		record = entry{line: record.line, children: []*entry{new(record)}}
	}
	if c.root, err = c.compileField(&record, nil, 0); err != nil {
		return err
	}
	for _, array := range c.variableArrays {
		if array.findAncestor((*field).isView) != nil || array.counter.findAncestor((*field).isView) != nil {
			return array.newError("DEPENDING ON is unsupported if the array or its counter is within a REDEFINES")
		}
	}
	if len(c.variableArrays) == 1 {
		array := c.variableArrays[0]
		c.endsWithOnlyVariableArray = array.parent.findAncestor(func(f *field) bool { return f.isArray }) == nil &&
			c.elementaryFields[len(c.elementaryFields)-1].findAncestor(func(f *field) bool { return f == array }) != nil
	}
	return collectMembers(c.root, c.root.fields)
}

// compileField compiles e, which starts offset bytes into the record.
func (c *compiler) compileField(e *entry, parent *field, offset int) (f *field, err error) {
	f = &field{entry: *e, parent: parent}
	if parent != nil {
		f.usage = cmp.Or(f.usage, parent.usage)
		if !f.hasSignClause {
			f.isSignLeading, f.isSignSeparate = parent.isSignLeading, parent.isSignSeparate
		}
	}
	if f.dependingOn != nil {
		if err := c.resolveCounter(f); err != nil {
			return nil, err
		}
	}
	if f.children != nil {
		err = c.compileGroup(f, offset)
	} else if err = c.compileElementary(f, offset); err != nil {
		err = f.newError("%w", err)
	}
	if err != nil {
		return nil, err
	}
	if f.size > maxRecordSize/max(1, f.maxOccurs) {
		return nil, f.newError("%w", errRecordSize)
	}
	f.areaSize = f.size * max(1, f.maxOccurs)
	name := strings.ToUpper(f.name)
	c.fieldsByName[name] = append(c.fieldsByName[name], f)
	return f, nil
}

func (c *compiler) compileGroup(group *field, offset int) error {
	switch {
	case group.picture != "":
		return group.newError("a field with a PICTURE can't contain the entry at line %d", group.children[0].line)
	case group.isSynchronized || group.isJustified || group.isBlankWhenZero:
		return group.newError("SYNC, JUSTIFIED and BLANK WHEN ZERO are unsupported on a group")
	case group.value != nil && !group.isUniformValue():
		return group.newError("a group's VALUE must repeat one character, as SPACES does")
	}
	firstElementary := len(c.elementaryFields)
	var base *field
	for _, child := range group.children {
		childOffset := offset + group.size
		if child.redefines != "" {
			isTarget := func(f *field) bool { return strings.EqualFold(cmp.Or(f.name, "FILLER"), child.redefines) }
			if base == nil || !isTarget(base) && !slices.ContainsFunc(base.views, isTarget) {
				return newLineError(child.line, "REDEFINES %s must directly follow that field, in the same group", child.redefines)
			}
			childOffset -= base.areaSize
		}
		f, err := c.compileField(child, group, childOffset)
		switch {
		case err != nil:
			return err
		case child.redefines == "":
			base, group.fields = f, append(group.fields, f)
			group.size += f.slackSize + f.areaSize
		default:
			if base.views == nil {
				base.views = []*field{base}
			}
			growth := max(0, f.areaSize-base.areaSize)
			base.views, base.areaSize, group.size = append(base.views, f), base.areaSize+growth, group.size+growth
		}
		if group.size > maxRecordSize {
			return f.newError("%w", errRecordSize)
		}
	}
	for _, f := range c.elementaryFields[firstElementary:] {
		if group.isArray && group.size%f.getAlignment() != 0 {
			return f.newError("%w", errAmbiguousSlack)
		}
	}
	return nil
}

var errAmbiguousSlack = errors.New("compilers align this SYNC field differently; replace SYNC with a FILLER for any slack bytes")

func (c *compiler) compileElementary(f *field, offset int) (err error) {
	if err := c.applyUsage(f); err != nil {
		return err
	}
	if c.elementarySize += f.size; c.elementarySize > maxRecordSize {
		return errRecordSize
	}
	c.elementaryFields = append(c.elementaryFields, f)
	switch isSignedZoned := f.kind == zonedKind && f.isSigned; {
	case f.hasSignClause && !isSignedZoned:
		return errors.New("SIGN needs USAGE DISPLAY and a picture that starts with S")
	case f.isJustified && (f.kind != textKind || f.symbols != nil):
		return errors.New("JUSTIFIED needs an unedited alphanumeric picture")
	case !isSignedZoned:
		f.isSignLeading, f.isSignSeparate = false, false
	case f.isSignSeparate:
		f.size++
	}
	if alignment := f.getAlignment(); alignment > 1 {
		f.slackSize = -offset & (alignment - 1)
		// IBM aligns an 8-byte integer on 4 bytes, and GnuCOBOL on 8.
		if f.kind == binaryKind && f.slackSize >= 4 || f.size&(f.size-1) != 0 || c.variableArrays != nil || f.slackSize > 0 && f.redefines != "" {
			return errAmbiguousSlack
		}
	}
	var groupValue *token
	if owner := f.findAncestor(func(f *field) bool { return f.value != nil }); owner != nil {
		f.hasValue, groupValue = true, owner.value
	}
	if f.initialValue, err = c.encodeInitialValue(f, groupValue); err != nil {
		return fmt.Errorf("VALUE: %w", err)
	}
	if c.binaryReason == "" && (f.kind >= packedKind || bytes.ContainsAny(f.initialValue, "\x00\r\n")) {
		c.binaryReason = fmt.Sprintf("has a binary field at line %d", f.line)
	}
	return nil
}

func (f *field) getAlignment() int {
	if f.isSynchronized && (f.kind == binaryKind || f.kind == floatKind) {
		return f.size
	}
	return 1
}

// applyUsage sets f's kind and size.
func (c *compiler) applyUsage(f *field) error {
	isLittleEndian := c.options.ByteOrder == "little"
	if f.usage == singleFloatUsage || f.usage == doubleFloatUsage {
		if f.picture != "" {
			return errors.New("COMP-1 and COMP-2 take no PICTURE")
		}
		if f.kind, f.size, f.isLittleEndian = floatKind, 4, isLittleEndian && c.options.Float == "ieee"; f.usage == doubleFloatUsage {
			f.size = 8
		}
		return nil
	}
	if f.picture == "" {
		return errors.New("the field has no PICTURE and no subordinate entries")
	}
	if err := f.applyPicture(c.options.DecimalComma); err != nil {
		return fmt.Errorf("PIC %.40q: %w", f.picture, err)
	}
	switch {
	case f.usage <= displayUsage:
	case f.kind != zonedKind:
		return errors.New("a binary or packed field's picture can have only S, 9, V and P")
	case f.usage == packedUsage:
		f.kind, f.size = packedKind, f.digitCount/2+1
	case f.digitCount > maxBinaryPictureDigits:
		return fmt.Errorf("a binary field has at most %d digits", maxBinaryPictureDigits)
	default:
		f.kind, f.size, f.isLittleEndian = binaryKind, c.getBinarySize(f), isLittleEndian && f.usage == nativeBinaryUsage
	}
	return nil
}

func (c *compiler) getBinarySize(f *field) int {
	switch {
	case c.options.BinarySize == "1-8":
		bitCount := int(math.Ceil(float64(f.digitCount) * math.Log2(10)))
		if f.isSigned {
			bitCount++
		}
		return (bitCount + 7) / 8
	case f.digitCount <= 2 && c.options.BinarySize == "1-2-4-8":
		return 1
	case f.digitCount <= 4:
		return 2
	case f.digitCount <= 9:
		return 4
	}
	return 8
}

// resolveCounter finds the field that array's DEPENDING ON names.
func (c *compiler) resolveCounter(array *field) error {
	name := array.dependingOn[0]
	for _, candidate := range c.fieldsByName[strings.ToUpper(name)] {
		scope := candidate
		for _, qualifier := range array.dependingOn[1:] {
			if scope != nil {
				scope = scope.parent.findAncestor(func(f *field) bool { return strings.EqualFold(f.name, qualifier) })
			}
		}
		if scope != nil && array.counter != nil {
			return array.newError("DEPENDING ON %s is ambiguous; qualify it with OF", name)
		} else if scope != nil {
			array.counter = candidate
		}
	}
	counter := array.counter
	if counter == nil || counter.digitCount == 0 || counter.scale != 0 {
		return array.newError("DEPENDING ON %s must name an earlier integer field of the same record", name)
	}
	if outer := counter.findAncestor(func(f *field) bool { return f.isArray }); outer != nil && array.findAncestor(func(f *field) bool { return f == outer }) == nil {
		return array.newError("DEPENDING ON %s names a field of another array", name)
	}
	if counter.counterIndex == 0 {
		c.counterCount++
		counter.counterIndex = c.counterCount
	}
	c.variableArrays = append(c.variableArrays, array)
	return nil
}

// collectMembers adds the named fields among fields and their views to object's members.
func collectMembers(object *field, fields []*field) error {
	if object.memberIndexes == nil {
		object.memberIndexes = map[string]int{}
	}
	for _, base := range fields {
		views := base.views
		if views == nil {
			views = []*field{base}
		}
		for _, f := range views {
			f.firstMember = len(object.members)
			if err := addMember(object, f); err != nil {
				return err
			}
			f.endMember = len(object.members)
		}
	}
	return nil
}

func addMember(object, f *field) error {
	if f.name == "" && !f.isArray {
		return collectMembers(object, f.fields)
	}
	if err := collectMembers(f, f.fields); err != nil || f.name == "" && f.members == nil {
		return err
	}
	if f.name == "" { // An array of named fields needs a name of its own.
		f.name = "FILLER"
		if _, exists := object.memberIndexes[f.name]; exists {
			f.name = fmt.Sprint("FILLER-", len(object.members)+1)
		}
	}
	if index, exists := object.memberIndexes[f.name]; exists {
		return f.newError("line %d has the same name in the same group; rename one", object.members[index].line)
	}
	f.key = `"` + f.name + `":`
	object.memberIndexes[f.name], object.members = len(object.members), append(object.members, f)
	return nil
}
