package topology

import (
	"crypto/md5"
	"crypto/rand"
	"crypto/sha256"
	"crypto/sha512"
	"crypto/subtle"
	"hash"
	"log/slog"
	"slices"
	"strings"
)

// Password is a salted hash in RabbitMQ's form, so that users move between the two. The zero value
// matches no password.
//
//	salt:4  H(salt + password)
type Password struct {
	Hash      []byte
	Algorithm HashAlgorithm
}

// HashAlgorithm names H. The values are stored.
type HashAlgorithm uint8

// The algorithms that RabbitMQ has. New passwords get the first.
const (
	SHA256 HashAlgorithm = iota
	SHA512
	MD5
)

const (
	saltBytes       = 4
	algorithmPrefix = "rabbit_password_hashing_"
)

var hashAlgorithms = [...]struct {
	name string
	new  func() hash.Hash
}{SHA256: {"sha256", sha256.New}, SHA512: {"sha512", sha512.New}, MD5: {"md5", md5.New}}

// String returns RabbitMQ's name for the algorithm.
func (a HashAlgorithm) String() string { return algorithmPrefix + hashAlgorithms[a].name }

// ParseHashAlgorithm reads RabbitMQ's name for an algorithm, or its last part. No name means SHA256.
func ParseHashAlgorithm(name string) (HashAlgorithm, error) {
	for a, known := range hashAlgorithms {
		if name == "" || strings.EqualFold(strings.TrimPrefix(name, algorithmPrefix), known.name) {
			return HashAlgorithm(a), nil
		}
	}
	return 0, invalid("hashing_algorithm %q is unknown, expected %s, %s or %s", name, SHA256, SHA512, MD5)
}

// AlgorithmOf tells the algorithm by the length of a salted hash, or else returns SHA256.
func AlgorithmOf(hash []byte) HashAlgorithm {
	for a, known := range hashAlgorithms {
		if len(hash) == saltBytes+known.new().Size() {
			return HashAlgorithm(a)
		}
	}
	return SHA256
}

// HashPassword hashes with a fresh salt. The empty password allows no login.
func HashPassword(plain string) Password {
	if plain == "" {
		return Password{}
	}
	salt := make([]byte, saltBytes)
	_, _ = rand.Read(salt) // It never fails.
	return hashPassword(plain, salt, SHA256)
}

func hashPassword(plain string, salt []byte, algorithm HashAlgorithm) Password {
	h := hashAlgorithms[algorithm].new()
	h.Write(salt)
	h.Write([]byte(plain))
	return Password{Hash: h.Sum(slices.Clone(salt)), Algorithm: algorithm}
}

// Matches checks a password in a time that does not depend on the hash. The empty one never matches.
func (p Password) Matches(plain string) bool {
	salt := make([]byte, saltBytes)
	copy(salt, p.Hash)
	return subtle.ConstantTimeCompare(hashPassword(plain, salt, p.Algorithm).Hash, p.Hash) == 1 && plain != ""
}

// IsSet reports whether any password matches.
func (p Password) IsSet() bool { return len(p.Hash) > 0 }

// Equal reports whether both are the same hash, with the same salt.
func (p Password) Equal(other Password) bool {
	return p.Algorithm == other.Algorithm && slices.Equal(p.Hash, other.Hash)
}

// LogValue keeps the hash out of logs.
func (Password) LogValue() slog.Value { return slog.StringValue("hidden") }

func (p Password) check() error {
	if int(p.Algorithm) >= len(hashAlgorithms) {
		return invalid("hashing_algorithm %d is unknown", p.Algorithm)
	}
	if want := saltBytes + hashAlgorithms[p.Algorithm].new().Size(); len(p.Hash) != 0 && len(p.Hash) != want {
		return invalid("password_hash has %d bytes, but %s gives %d: check hashing_algorithm", len(p.Hash), p.Algorithm, want)
	}
	return nil
}
