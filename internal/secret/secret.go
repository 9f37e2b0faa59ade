// Package secret turns the cluster secret, TREFOIL_SECRET, into keys, and says where a node may
// go without one. It keeps no state.
package secret

import (
	"crypto/pbkdf2"
	"crypto/sha256"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"unicode/utf8"
)

const (
	minCharacters = 16
	keyBytes      = 32

	// rounds makes each guess at a secret cost some milliseconds: anyone who can reach a node
	// sees enough to test guesses offline. Changing it changes every key.
	rounds = 50_000

	remedy = "set TREFOIL_SECRET on every node to the same text, such as the output of `openssl rand -hex 16`"
)

// Key derives 32 bytes from the secret. Keys for different purposes are unrelated. It is slow on
// purpose, so call it once. The empty secret gives keys that everybody knows.
func Key(secret, purpose string) []byte {
	key, err := pbkdf2.Key(sha256.New, secret, []byte("trefoil key v1: "+purpose), rounds, keyBytes)
	if err != nil {
		panic(err) // The parameters are constants.
	}
	return key
}

// Check reports whether the secret is good enough for cluster traffic on address, a host with or
// without a port. Of host names only "localhost" counts as loopback: another may change its meaning.
func Check(secret, address string) error {
	switch length := utf8.RuneCountInString(secret); {
	case length == 0 && !IsLoopback(address):
		return fmt.Errorf("address %q is not loopback and there is no cluster secret: %s, or use 127.0.0.1",
			address, remedy)
	case length > 0 && length < minCharacters:
		return fmt.Errorf("the cluster secret has %d characters and needs at least %d: %s",
			length, minCharacters, remedy)
	}
	return nil
}

// IsLoopback takes a host, with or without a port.
func IsLoopback(address string) bool {
	host, _, err := net.SplitHostPort(address)
	if err != nil {
		host = address
	}
	ip, err := netip.ParseAddr(host)
	return strings.EqualFold(host, "localhost") || err == nil && ip.IsLoopback()
}
