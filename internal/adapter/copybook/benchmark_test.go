package copybook

import (
	"encoding/json"
	"testing"
)

const orderSource = `01 ORDER.
  05 ID PIC 9(9) COMP.
  05 CUSTOMER.
     10 NAME PIC X(30).
     10 CITY PIC X(20).
  05 PLACED PIC 9(8).
  05 TOTAL PIC S9(9)V99 COMP-3.
  05 COUNT PIC 99.
  05 ITEMS OCCURS 0 TO 9 DEPENDING ON COUNT.
     10 PRODUCT PIC X(12).
     10 QUANTITY PIC S9(4) COMP.
     10 PRICE PIC S9(7)V99 COMP-3.`

const orderJSON = `{"ID":123456789,"CUSTOMER":{"NAME":"Northwind Trading Company","CITY":"Johannesburg"},"PLACED":20270107,"TOTAL":12345.67,"COUNT":3,"ITEMS":[` +
	`{"PRODUCT":"WIDGET-0001","QUANTITY":12,"PRICE":19.99},{"PRODUCT":"GEAR-17","QUANTITY":250,"PRICE":4.25},{"PRODUCT":"SPROCKET-220","QUANTITY":-3,"PRICE":1200.75}]}`

// order is a struct because encoding/json is faster with one than with a map.
type order struct {
	ID       int
	CUSTOMER struct{ NAME, CITY string }
	PLACED   int
	TOTAL    float64
	COUNT    int
	ITEMS    []struct {
		PRODUCT  string
		QUANTITY int
		PRICE    float64
	}
}

// BenchmarkCodec compares Encode with json.Unmarshal, which read the same JSON, and Decode with
// json.Marshal, which write it.
func BenchmarkCodec(b *testing.B) {
	layout, document := compileLayout(b, orderSource, ebcdic), []byte(orderJSON)
	record, _ := layout.Encode(document)
	var value order
	_ = json.Unmarshal(document, &value)
	decoded, _ := layout.Decode(record)
	if marshaled, _ := json.Marshal(value); string(decoded) != orderJSON || string(marshaled) != orderJSON {
		b.Fatalf("the outputs are %s and %s; expected %s", decoded, marshaled, orderJSON)
	}
	runBenchmark := func(name string, convert func()) {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				convert()
			}
		})
	}
	runBenchmark("FromJSON/copybook", func() { _, _ = layout.Encode(document) })
	runBenchmark("FromJSON/json", func() { _ = json.Unmarshal(document, new(order)) })
	runBenchmark("ToJSON/copybook", func() { _, _ = layout.Decode(record) })
	runBenchmark("ToJSON/json", func() { _, _ = json.Marshal(&value) })
}
