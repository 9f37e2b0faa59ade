// Package errs has the errors that clients are told about, in no protocol's terms. Each front maps
// a Kind to its own codes.
package errs

import (
	"errors"
	"fmt"
)

// Kind says why a request failed. The values travel between nodes.
type Kind uint16

const (
	// Disconnected ends a connection for a reason that its client did not cause.
	Disconnected Kind = 320
	// Forbidden means that the user lacks a right.
	Forbidden Kind = 403
	// NotFound means that a named object does not exist.
	NotFound Kind = 404
	// Locked means that another client has the object to itself.
	Locked Kind = 405
	// Invalid means that the request is wrong, or conflicts with what exists.
	Invalid Kind = 406
	// Malformed means that bytes could not be decoded.
	Malformed Kind = 501
	// Overloaded means that the node is short of memory or disk.
	Overloaded Kind = 506
	// NotAllowed refuses a connection: its vhost is closed to it, or a limit is reached.
	NotAllowed Kind = 530
	// Unsupported means that the object cannot do what was asked, whoever asks.
	Unsupported Kind = 540
	// Failed means that the cluster failed or did not answer. The request may have taken effect.
	Failed Kind = 541
)

// Error is a failure of one kind. Clients compare texts, so they are RabbitMQ's where it has one.
type Error struct {
	Kind Kind
	Text string
}

// New returns an Error with a formatted text.
func New(kind Kind, format string, args ...any) *Error {
	return &Error{Kind: kind, Text: fmt.Sprintf(format, args...)}
}

func (e *Error) Error() string { return e.Text }

// KindOf returns zero for an error that is not an Error.
func KindOf(err error) Kind {
	if e, ok := errors.AsType[*Error](err); ok {
		return e.Kind
	}
	return 0
}
