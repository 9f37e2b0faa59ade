package auth

import (
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"net/netip"
)

// guest is the name and the password of the one user.
const guest = "guest"

// The reasons for a refusal. They are for the log: a client learns only that it was refused.
var (
	ErrCredentials = errors.New("wrong user name or password")
	ErrNotLoopback = errors.New("user 'guest' may connect from loopback only")
)

// Login checks a user's password and where the user connects from.
func Login(user, password string, from netip.Addr) error {
	if matches(user, guest)&matches(password, guest) == 0 {
		return ErrCredentials
	}
	if !from.IsLoopback() {
		return ErrNotLoopback
	}
	return nil
}

// matches compares digests, so that its time depends on neither the content nor the length of want.
func matches(got, want string) int {
	a, b := sha256.Sum256([]byte(got)), sha256.Sum256([]byte(want))
	return subtle.ConstantTimeCompare(a[:], b[:])
}
