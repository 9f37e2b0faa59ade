package amqp

import "testing"

func BenchmarkDecodeTable(b *testing.B) {
	fields := fieldsOf(everyType())
	b.ReportAllocs()
	for b.Loop() {
		if _, err := DecodeTable(fields); err != nil {
			b.Fatal(err)
		}
	}
}

func BenchmarkAppendTable(b *testing.B) {
	table := everyType()
	out := AppendTable(nil, table)
	b.ReportAllocs()
	for b.Loop() {
		out = AppendTable(out[:0], table)
	}
}

func BenchmarkParseProperties(b *testing.B) {
	raw := []byte(allProperties)
	b.ReportAllocs()
	for b.Loop() {
		if _, err := ParseProperties(raw); err != nil {
			b.Fatal(err)
		}
	}
}
