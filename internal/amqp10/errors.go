package amqp10

import (
	"fmt"
	"strings"
)

// Condition is the kind of an Error.
type Condition string

// The conditions that we send.
const (
	InternalError         Condition = "amqp:internal-error"
	NotFound              Condition = "amqp:not-found"
	UnauthorizedAccess    Condition = "amqp:unauthorized-access"
	DecodeError           Condition = "amqp:decode-error"
	ResourceLimitExceeded Condition = "amqp:resource-limit-exceeded"
	NotAllowed            Condition = "amqp:not-allowed"
	InvalidField          Condition = "amqp:invalid-field"
	NotImplemented        Condition = "amqp:not-implemented"
	ResourceLocked        Condition = "amqp:resource-locked"
	PreconditionFailed    Condition = "amqp:precondition-failed"
	ResourceDeleted       Condition = "amqp:resource-deleted"
	IllegalState          Condition = "amqp:illegal-state"
	FrameSizeTooSmall     Condition = "amqp:frame-size-too-small"
	ConnectionForced      Condition = "amqp:connection:forced"
	FramingError          Condition = "amqp:connection:framing-error"
	HandleInUse           Condition = "amqp:session:handle-in-use"
	UnattachedHandle      Condition = "amqp:session:unattached-handle"
	TransferLimitExceeded Condition = "amqp:link:transfer-limit-exceeded"
	MessageSizeExceeded   Condition = "amqp:link:message-size-exceeded"
)

// maxDescription is the most bytes of a description with which every frame that has an error fits MinFrame.
const maxDescription = 400

// Error is why a connection, session or link ends, or why a message is rejected.
type Error struct {
	Condition   Condition
	Description string
}

// Errorf makes an Error whose description any client can read, whatever names it quotes.
func Errorf(condition Condition, format string, args ...any) *Error {
	text := strings.ToValidUTF8(fmt.Sprintf(format, args...), "?")
	return &Error{condition, strings.ToValidUTF8(text[:min(len(text), maxDescription)], "")}
}

func (e *Error) Error() string { return string(e.Condition) + ": " + e.Description }

// Value encodes the error, which may be nil.
func (e *Error) Value() Value {
	if e == nil {
		return Value{}
	}
	return Described(descriptorError, List(Symbol(e.Condition), String(e.Description)))
}

// ErrorOf returns nil for null.
func ErrorOf(v Value) *Error {
	if v.IsNull() {
		return nil
	}
	var fields [2]Value
	v.Fields(fields[:])
	return Errorf(Condition(fields[0].Text()), "%s", fields[1].Bytes())
}
