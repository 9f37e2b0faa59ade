package certs

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
)

// Namers are the ways to read a user's name from a certificate, under RabbitMQ's names for them.
// Each returns "" if there is none.
var Namers = map[string]func(*x509.Certificate) string{
	"common_name":              func(c *x509.Certificate) string { return c.Subject.CommonName },
	"distinguished_name":       distinguishedName,
	"subject_alternative_name": firstHostName,
}

// distinguishedName is the form of RFC 4514. Subject.String would put the parts in an order of its own.
func distinguishedName(c *x509.Certificate) string {
	var parts pkix.RDNSequence
	if _, err := asn1.Unmarshal(c.RawSubject, &parts); err != nil {
		return ""
	}
	return parts.String()
}

func firstHostName(c *x509.Certificate) string {
	if len(c.DNSNames) == 0 {
		return ""
	}
	return c.DNSNames[0]
}
