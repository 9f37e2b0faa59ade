package secret

import (
	"bytes"
	"encoding/hex"
	"strings"
	"testing"
)

const good = "0123456789abcdef"

// Nodes of different releases must derive the same keys. The value is from Python's hashlib.
func TestKeyIsStable(t *testing.T) {
	const want = "a8568b35690c517a8a68ab9132ea9e461d3463d7bf85bafd05bf63deb872985f"
	if got := hex.EncodeToString(Key(good, "gossip")); got != want {
		t.Fatalf("key is %s, want %s", got, want)
	}
}

func TestKeyDependsOnSecretAndPurpose(t *testing.T) {
	key := Key(good, "gossip")
	if bytes.Equal(key, Key(good, "rpc")) || bytes.Equal(key, Key("", "gossip")) {
		t.Fatal("different inputs gave the same key")
	}
}

func TestCheck(t *testing.T) {
	for _, c := range []struct{ secret, address, want string }{
		{"", "127.0.0.1:7000", ""},
		{"", "127.0.0.2", ""},
		{"", "[::1]:7000", ""},
		{"", "localhost:7000", ""},
		{"", ":7000", "not loopback"},
		{"", "", "not loopback"},
		{"", "0.0.0.0:7000", "not loopback"},
		{"", "localhost.example:7000", "not loopback"},
		{good, "0.0.0.0:7000", ""},
		{good[1:], "127.0.0.1:7000", "has 15 characters"},
		{strings.Repeat("é", 8), "127.0.0.1:7000", "has 8 characters"},
	} {
		err := Check(c.secret, c.address)
		if (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("Check(%q, %q) = %v, want %q", c.secret, c.address, err, c.want)
		}
	}
}
