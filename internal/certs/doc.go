// Package certs gives the client listeners their TLS configuration, and follows the files that it
// came from, so that a renewed certificate needs no restart. It starts no goroutine: a handshake
// looks at the files when they are due. Connections between nodes use the cluster secret instead.
package certs
