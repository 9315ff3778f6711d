package registry

import (
	"encoding/binary"
	"errors"
	"slices"
	"strconv"

	"github.com/google/uuid"
	"github.com/twmb/franz-go/pkg/kgo"
)

// Confluent's serializers can put the schema's id or GUID in these headers instead of a prefix.
const (
	KeySchemaHeader   = "__key_schema_id"
	ValueSchemaHeader = "__value_schema_id"
)

// Hint is advice for a user whose records are framed, but who has configured no registry.
const Hint = "records appear to be framed by a schema registry's serializer; set --schema-registry to decode them to JSON"

const (
	magicID, magicGUID = 0, 1
	prefixSize         = 5
	// maxPlausibleID distinguishes a prefix from other binary data. Registries count ids from 1.
	maxPlausibleID = 1<<24 - 1
)

// A schemaID is a numeric id, or else a GUID.
type schemaID struct {
	number uint32
	guid   uuid.UUID
}

func (id schemaID) String() string {
	if id.guid != uuid.Nil {
		return id.guid.String()
	}
	return strconv.FormatUint(uint64(id.number), 10)
}

// A frame is a key or value that names its schema.
type frame struct {
	id         schemaID
	payload    []byte
	isInHeader bool
	// headerSuffix is what follows the id in the header: Protobuf's message indexes.
	headerSuffix []byte
}

// parseFrame reads the last header named headerName, or else the prefix of data.
func parseFrame(data []byte, headers []kgo.RecordHeader, headerName string) (f frame, isFramed bool, err error) {
	if data == nil {
		return f, false, nil
	}
	for _, header := range slices.Backward(headers) {
		if header.Key != headerName || header.Value == nil {
			continue
		}
		f = frame{payload: data, isInHeader: true}
		switch value := header.Value; {
		case len(value) >= prefixSize && value[0] == magicID:
			f.id.number, f.headerSuffix = binary.BigEndian.Uint32(value[1:]), value[prefixSize:]
		case len(value) > len(f.id.guid) && value[0] == magicGUID:
			f.headerSuffix = value[1+copy(f.id.guid[:], value[1:]):]
		default:
			err = errors.New("the header " + headerName + " contains no schema id or GUID")
		}
		return f, true, err
	}
	if len(data) < prefixSize || data[0] != magicID {
		return f, false, nil
	}
	return frame{id: schemaID{number: binary.BigEndian.Uint32(data[1:])}, payload: data[prefixSize:]}, true, nil
}

func (f frame) hasPlausibleID() bool {
	return f.isInHeader || f.id.number > 0 && f.id.number <= maxPlausibleID
}

// IsFramed reports whether a record's value appears to name a schema. It does not allocate.
func IsFramed(value []byte, headers []kgo.RecordHeader) bool {
	f, isFramed, _ := parseFrame(value, headers, ValueSchemaHeader)
	return isFramed && f.hasPlausibleID()
}
