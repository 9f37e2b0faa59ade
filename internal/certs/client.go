package certs

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
)

// maxClientFile bounds a file that a URI names, in bytes. A system's whole list of authorities has a tenth of it.
const maxClientFile = 4 << 20

// ForClient reads the files of a connection that we dial. Without authorities it trusts the system's,
// and without a certificate it shows none.
func ForClient(authorities, cert, key string) (*tls.Config, error) {
	var texts [3]string
	for i, path := range []string{authorities, cert, key} {
		if path == "" {
			continue
		}
		if info, err := os.Stat(path); err == nil && (!info.Mode().IsRegular() || info.Size() > maxClientFile) {
			return nil, fmt.Errorf("%q is not a PEM file of at most %d MiB", path, maxClientFile>>20)
		}
		var err error
		if texts[i], err = readText("file", path); err != nil {
			return nil, err
		}
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if authorities != "" {
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM([]byte(texts[0])) {
			return nil, fmt.Errorf("the file of authorities, %q, holds no PEM certificate", authorities)
		}
	}
	if cert != "" {
		own, err := Files{Cert: cert, Key: key}.configure(contents{cert: texts[1], key: texts[2]})
		if err != nil {
			return nil, err
		}
		config.Certificates = own.Certificates
	}
	return config, nil
}
