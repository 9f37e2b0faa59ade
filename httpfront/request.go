package httpfront

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/trefoil-mq/trefoil/broker"
	"github.com/trefoil-mq/trefoil/broker/auth"
	"github.com/trefoil-mq/trefoil/broker/budget"
	"github.com/trefoil-mq/trefoil/httpfront/internal/listing"
	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/jsondoc"
	"github.com/trefoil-mq/trefoil/routing"
)

// table is a field table as JSON, from jsondoc.FromTable.
type table = map[string]any

// request is an HTTP request that has been matched and admitted.
type request struct {
	*http.Request
	writer   http.ResponseWriter
	table    *routing.Table
	cluster  Cluster
	broker   *broker.Broker
	ctx      context.Context // ends operationTimeout after the request has arrived
	cancel   context.CancelFunc
	route    route
	readmit  func() error
	names    map[string]string
	user     *auth.Principal // nil on a route that needs no login
	query    listing.Query
	sampling sampling

	account *budget.Account // of the body
}

const (
	// maxBodyBytes bounds a body that is neither a message nor definitions. It is many times the largest
	// object that can be stored. More gets 413.
	maxBodyBytes = 1 << 20
	// maxBodyValues bounds the JSON values of a body other than definitions. More gets 400.
	maxBodyValues = 32 << 10
	// decodingCopies is how many times over a body is in memory while it is decoded.
	decodingCopies = 4
)

var errNoRoom = unavailable("this node has too many large messages in flight to read the body, so nothing was changed: try again")

// startWork gives the request its time afresh.
func (r *request) startWork() {
	if r.cancel != nil {
		r.cancel()
	}
	r.ctx, r.cancel = context.WithTimeout(r.Context(), operationTimeout)
}

// name returns what stands in the path for a placeholder.
func (r *request) name(placeholder string) string { return r.names[placeholder] }

// flag reports whether a query parameter is true.
func (r *request) flag(parameter string) bool { return r.URL.Query().Get(parameter) == "true" }

func tooLarge(limit int64) error {
	return &refusal{http.StatusRequestEntityTooLarge, "bad_request", fmt.Sprintf("the body is larger than %d bytes", limit)}
}

func unreadable(err error) error {
	if err == nil {
		return nil
	}
	if exceeded, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return tooLarge(exceeded.Limit)
	}
	return badRequest("cannot read the body: %v", err)
}

// read returns the body, of at most limit bytes. It counts against the node's budget until the request ends.
func (r *request) read(limit int64) ([]byte, error) {
	if r.ContentLength > limit {
		return nil, tooLarge(limit)
	}
	body, err := r.receive(limit)
	if err != nil {
		return nil, err
	}
	r.account.Hold(0, decodingCopies*len(body))
	_ = http.NewResponseController(r.writer).SetReadDeadline(time.Time{}) // Left to pass, it would cancel the request.
	r.startWork()
	return body, r.readmit() // The client chose how long that took, and may have lost its rights meanwhile.
}

func (r *request) receive(limit int64) ([]byte, error) {
	if r.ContentLength < 0 {
		return r.receiveChunks(limit)
	}
	if r.account.Reserve(r.ctx, int(r.ContentLength)) != nil {
		return nil, errNoRoom
	}
	body := make([]byte, r.ContentLength)
	_, err := io.ReadFull(r.Body, body)
	return body, unreadable(err)
}

// receiveChunks reads a body of unknown length, which must be taken for the largest once it is not small.
func (r *request) receiveChunks(limit int64) ([]byte, error) {
	source := http.MaxBytesReader(r.writer, r.Body, limit)
	start, err := io.ReadAll(io.LimitReader(source, budget.Unit))
	if err != nil || len(start) < budget.Unit {
		return start, unreadable(err)
	}
	if r.account.Reserve(r.ctx, int(limit)) != nil {
		return nil, errNoRoom
	}
	body, err := io.ReadAll(io.MultiReader(bytes.NewReader(start), source))
	return body, unreadable(err)
}

// decode has a function read the fields of the body, and returns its first mistake. No body is an
// empty object. Fields that it leaves unread are skipped, because tools send back whole objects.
func decode[T any](r *request, read func(*jsondoc.Object) T) (T, error) {
	return decodeUpTo(r, maxBodyBytes, read)
}

func decodeUpTo[T any](r *request, limit int64, read func(*jsondoc.Object) T) (value T, err error) {
	body, err := r.read(limit)
	if err != nil {
		return value, err
	}
	if len(bytes.TrimSpace(body)) == 0 {
		body = []byte("{}")
	}
	object, err := jsondoc.Parse(body, maxBodyValues)
	if err == nil {
		value = read(object)
		err = object.Err()
	}
	if err != nil {
		return value, badRequest("%v", err)
	}
	return value, nil
}

// checkShort refuses what AMQP's wire format could not carry, and so no AMQP client could have sent.
func checkShort(field, value string) error {
	if len(value) > amqp.MaxShortString {
		return badRequest("%s has %d bytes, expected at most %d", field, len(value), amqp.MaxShortString)
	}
	return nil
}
