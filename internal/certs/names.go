package certs

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"fmt"
	"slices"
	"strings"
)

// Namers are the ways to read a user's name from a certificate, under RabbitMQ's names for them.
// Each returns "" if there is none.
var Namers = map[string]func(*x509.Certificate) string{
	"common_name":              commonNames,
	"distinguished_name":       func(c *x509.Certificate) string { return DistinguishedName(c.RawSubject) },
	"subject_alternative_name": firstHostName,
}

// attributeNames are those that RabbitMQ knows, by OID. It spells any other attribute as its OID.
var attributeNames = map[string]string{
	"2.5.4.3": "CN", "2.5.4.4": "SN", "2.5.4.5": "SERIALNUMBER", "2.5.4.6": "C", "2.5.4.7": "L", "2.5.4.8": "ST",
	"2.5.4.10": "O", "2.5.4.11": "OU", "2.5.4.12": "TITLE", "2.5.4.42": "GIVENNAME", "2.5.4.43": "INITIALS",
	"2.5.4.44": "GENERATIONQUALIFIER", "2.5.4.65": "PSEUDONYM", "1.2.840.113549.1.9.1": "EMAILADDRESS",
	"0.9.2342.19200300.100.1.1": "UID", "0.9.2342.19200300.100.1.25": "DC",
}

// commonNames joins them all, because taking one would let a certificate with two log in as either's user.
func commonNames(c *x509.Certificate) string {
	var names []string
	for _, attribute := range c.Subject.Names {
		if attributeNames[attribute.Type.String()] == "CN" {
			names = append(names, fmt.Sprint(attribute.Value))
		}
	}
	return strings.Join(names, ",")
}

// DistinguishedName spells an encoded subject or issuer as RabbitMQ does, which is close to RFC 4514.
func DistinguishedName(encoded []byte) string {
	var sequence pkix.RDNSequence
	if _, err := asn1.Unmarshal(encoded, &sequence); err != nil {
		return ""
	}
	var parts []string
	for _, set := range slices.Backward(sequence) {
		var attributes []string
		for _, attribute := range set {
			name := attribute.Type.String()
			if known, ok := attributeNames[name]; ok {
				name = known
			}
			attributes = append(attributes, name+"="+escape(fmt.Sprint(attribute.Value)))
		}
		parts = append(parts, strings.Join(attributes, "+"))
	}
	return strings.Join(parts, ",")
}

func escape(value string) string {
	var escaped strings.Builder
	for i, b := range []byte(value) {
		switch {
		case b < ' ' || b > '~':
			fmt.Fprintf(&escaped, `\%02X`, b)
		case strings.IndexByte(`"+,;<>\`, b) >= 0, i == 0 && (b == '#' || b == ' '), i == len(value)-1 && b == ' ':
			escaped.Write([]byte{'\\', b})
		default:
			escaped.WriteByte(b)
		}
	}
	return escaped.String()
}

func firstHostName(c *x509.Certificate) string {
	if len(c.DNSNames) == 0 {
		return ""
	}
	return c.DNSNames[0]
}
