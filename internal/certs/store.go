package certs

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"time"
)

// recheckInterval is the least time between two readings of the files.
const recheckInterval = time.Second

// Files names PEM files.
type Files struct {
	Cert, Key string // the certificate with its chain, and its key
	// ClientCA, if given, holds the authorities that a client's certificate must come from.
	ClientCA string
	// RequireClientCert refuses a client that shows none.
	RequireClientCert bool
}

// Store holds the last good contents of the files. It is safe for concurrent use.
type Store struct {
	files  Files
	logger *slog.Logger

	mu      sync.Mutex
	config  *tls.Config
	loaded  contents
	readAt  time.Time
	problem string // the last that was logged
}

type contents struct{ cert, key, clientCA string }

// Load reads the files for the first time.
func Load(files Files, logger *slog.Logger) (*Store, error) {
	s := &Store{files: files, logger: logger}
	if _, err := s.read(); err != nil {
		return nil, err
	}
	return s, nil
}

// Config returns the configuration for a listener.
func (s *Store) Config() *tls.Config {
	return &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return s.current(), nil }}
}

// NotAfter is when the certificate in use expires.
func (s *Store) NotAfter() time.Time { return s.current().Certificates[0].Leaf.NotAfter }

// Reread looks at the files now, and not only at the next handshake.
func (s *Store) Reread() {
	s.mu.Lock()
	s.readAt = time.Time{}
	s.mu.Unlock()
	s.current()
}

// current keeps to the old files while the new are bad, as they are halfway through a renewal.
func (s *Store) current() *tls.Config {
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Since(s.readAt) < recheckInterval {
		return s.config
	}
	switch changed, err := s.read(); {
	case err == nil:
		if s.problem = ""; changed {
			s.logger.Info("reloaded the TLS files", "expires", s.config.Certificates[0].Leaf.NotAfter)
		}
	case err.Error() != s.problem:
		s.problem = err.Error()
		s.logger.Warn("keeping the TLS certificate in use", "error", err)
	}
	return s.config
}

func (s *Store) read() (changed bool, err error) {
	s.readAt = time.Now()
	var found contents
	if found.cert, err = readText("certificate", s.files.Cert); err != nil {
		return false, err
	}
	if found.key, err = readText("key", s.files.Key); err != nil {
		return false, err
	}
	if s.files.ClientCA != "" {
		if found.clientCA, err = readText("client authorities", s.files.ClientCA); err != nil {
			return false, err
		}
	}
	if s.config != nil && found == s.loaded {
		return false, nil
	}
	config, err := s.files.configure(found)
	if err != nil {
		return false, err
	}
	s.config, s.loaded = config, found
	return true, nil
}

func readText(what, path string) (string, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return "", fmt.Errorf("cannot read the TLS %s: %w", what, err)
	}
	return string(bytes.TrimPrefix(text, []byte("\uFEFF"))), nil
}

func (f Files) configure(found contents) (*tls.Config, error) {
	pair, err := tls.X509KeyPair([]byte(found.cert), []byte(found.key))
	if err != nil {
		return nil, fmt.Errorf("cannot use the certificate %q with the key %q, which must be PEM without a passphrase: %w", f.Cert, f.Key, err)
	}
	config := &tls.Config{Certificates: []tls.Certificate{pair}, MinVersion: tls.VersionTLS12}
	if f.ClientCA == "" {
		return config, nil
	}
	config.ClientAuth, config.ClientCAs = tls.VerifyClientCertIfGiven, x509.NewCertPool()
	if f.RequireClientCert {
		config.ClientAuth = tls.RequireAndVerifyClientCert
	}
	if !config.ClientCAs.AppendCertsFromPEM([]byte(found.clientCA)) {
		return nil, fmt.Errorf("the file of client authorities, %q, holds no PEM certificate", f.ClientCA)
	}
	return config, nil
}
