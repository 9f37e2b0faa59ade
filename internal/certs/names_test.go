package certs

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"testing"
)

// The spellings are those that RabbitMQ 4.2.5 gave for such a subject.
func TestNamesAreSpeltAsInRabbitMQ(t *testing.T) {
	type attribute = pkix.AttributeTypeAndValue
	x520 := func(n int, value string) attribute {
		return attribute{Type: asn1.ObjectIdentifier{2, 5, 4, n}, Value: value}
	}
	pilot := func(n int, value string) attribute {
		return attribute{Type: asn1.ObjectIdentifier{0, 9, 2342, 19200300, 100, 1, n}, Value: value}
	}
	subject := pkix.RDNSequence{
		{pilot(25, "com")}, {x520(10, `Sh,o+p;<>"=`)}, {x520(11, "a"), x520(11, "b")}, {pilot(1, "u1")}, {x520(17, "123")},
		{x520(3, "#one ")}, {x520(3, "twö")}, {{Type: asn1.ObjectIdentifier{1, 2, 840, 113549, 1, 9, 1}, Value: "ops@example.com"}},
	}
	var c x509.Certificate
	var err error
	if c.RawSubject, err = asn1.Marshal(subject); err != nil {
		t.Fatal(err)
	}
	c.Subject.FillFromRDNSequence(&subject)
	for namer, want := range map[string]string{
		"distinguished_name": `EMAILADDRESS=ops@example.com,CN=tw\C3\B6,CN=\#one\ ,2.5.4.17=123,UID=u1,OU=a+OU=b,O=Sh\,o\+p\;\<\>\"=,DC=com`,
		"common_name":        "#one ,twö",
	} {
		if got := Namers[namer](&c); got != want {
			t.Errorf("%s is %s, want %s", namer, got, want)
		}
	}
}
