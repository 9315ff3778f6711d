package main

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/twmb/avro"
	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"

	"github.com/weirbridge/weir/test/bench/work"
)

// An order is a structured value, before or after orderMapping. Its field names are those of
// testdata/order.cpy.
type order struct {
	Stamp    string `json:"STAMP" avro:"STAMP"`
	Account  string `json:"ACCOUNT" avro:"ACCOUNT"`
	Quantity int    `json:"QUANTITY" avro:"QUANTITY"`
	Price    int    `json:"PRICE" avro:"PRICE"`
	Total    int    `json:"TOTAL,omitempty" avro:"TOTAL"`
	Currency string `json:"CURRENCY" avro:"CURRENCY"`
	Note     string `json:"NOTE" avro:"NOTE"`
}

// orderMapping is the jq equivalent of mapOrder, and of the mapping in peers/bento/avro.yaml.
const orderMapping = `.value | {STAMP, ACCOUNT, TOTAL: (.QUANTITY * .PRICE), CURRENCY: (.CURRENCY | ascii_upcase), NOTE}`

func mapOrder(o order) order {
	return order{Stamp: o.Stamp, Account: o.Account, Total: o.Quantity * o.Price, Currency: strings.ToUpper(o.Currency), Note: o.Note}
}

// newOrder derives every field from stamp, so that the audit can compute the expected result.
func newOrder(stamp work.Stamp) order {
	var text [work.StampSize]byte
	stamp.Encode(text[:])
	hash := uint64(stamp.Offset+1) * 0x9e3779b97f4a7c15
	return order{
		Stamp: string(text[:]), Account: fmt.Sprintf("%016x", hash), Quantity: 1 + stamp.Offset%50, Price: int(hash % 100_000),
		Currency: "eur", Note: fmt.Sprint("Deliver to the loading dock, reference ", hash>>24),
	}
}

// A format is an encoding of orders, in the source and in the sink.
type format struct {
	name     string
	encode   func(order) ([]byte, error)
	decode   func(value []byte, o *order) error
	isMapped bool // If isMapped is set, each result is expected to be the output of mapOrder.
}

// parseResult returns the stamp of value, or an error if any field differs from the expected one.
func (f *format) parseResult(value []byte) (work.Stamp, error) {
	var actual order
	if err := f.decode(value, &actual); err != nil {
		return work.Stamp{}, err
	}
	stamp, err := work.ParseStamp([]byte(actual.Stamp))
	expected := newOrder(stamp)
	if f.isMapped {
		expected = mapOrder(expected)
	}
	if err == nil && actual != expected {
		err = fmt.Errorf("the result is %+v, expected %+v", actual, expected)
	}
	return stamp, err
}

func newJSONFormat(isMapped bool) *format {
	return &format{
		name: "json", isMapped: isMapped,
		encode: func(o order) ([]byte, error) { return json.Marshal(o) },
		decode: func(value []byte, o *order) error { return json.Unmarshal(value, o) },
	}
}

const (
	orderSchemaID, invoiceSchemaID = 1, 2
	invoiceSubject                 = "invoices-value"

	orderSchema = `{"type": "record", "name": "Order", "fields": [
		{"name": "STAMP", "type": "string"}, {"name": "ACCOUNT", "type": "string"}, {"name": "QUANTITY", "type": "int"},
		{"name": "PRICE", "type": "long"}, {"name": "CURRENCY", "type": "string"}, {"name": "NOTE", "type": "string"}]}`
	invoiceSchema = `{"type": "record", "name": "Invoice", "fields": [
		{"name": "STAMP", "type": "string"}, {"name": "ACCOUNT", "type": "string"}, {"name": "TOTAL", "type": "long"},
		{"name": "CURRENCY", "type": "string"}, {"name": "NOTE", "type": "string"}]}`
)

// newAvroFormat returns the format with orderSchema in the source and invoiceSchema in the sink.
func newAvroFormat() *format {
	orders, invoices := avro.MustParse(orderSchema), avro.MustParse(invoiceSchema)
	var header sr.ConfluentHeader
	return &format{
		name: "avro", isMapped: true,
		encode: func(o order) ([]byte, error) {
			prefix, err := header.AppendEncode(nil, orderSchemaID, nil)
			if err != nil {
				return nil, err
			}
			return orders.AppendEncode(prefix, &o)
		},
		decode: func(value []byte, o *order) error {
			id, payload, err := header.DecodeID(value)
			if err != nil {
				return err
			}
			if id != invoiceSchemaID {
				return fmt.Errorf("the schema id is %d, expected %d", id, invoiceSchemaID)
			}
			_, err = invoices.Decode(payload, o)
			return err
		},
	}
}

func startRegistry() *srfake.Registry {
	registry := srfake.New()
	registry.SeedSchema("orders-value", 1, orderSchemaID, sr.Schema{Schema: orderSchema})
	registry.SeedSchema(invoiceSubject, 1, invoiceSchemaID, sr.Schema{Schema: invoiceSchema})
	return registry
}
