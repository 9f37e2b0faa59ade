package httpfront

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/trefoil-mq/trefoil/httpfront/internal/listing"
	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/text"
)

// A handler's answer counts only if its error is nil.
type handler func(*request) (answer, error)

// answer is a status and what to encode as JSON. The zero value means that the handler has written its own.
type answer struct {
	status int
	body   any
}

var (
	created   = answer{status: http.StatusCreated}
	noContent = answer{status: http.StatusNoContent}
)

// stored is the answer to a PUT.
func stored(existed bool) answer {
	if existed {
		return noContent
	}
	return created
}

// one answers with an object.
func one(r *request, object any) (answer, error) {
	return answer{http.StatusOK, r.query.One(object)}, nil
}

// list answers with objects, which are in their default order.
func list[T any](r *request, objects []T) (answer, error) {
	body, err := listing.Apply(r.ctx, r.query, objects)
	return answer{http.StatusOK, body}, err
}

// first answers with the first of the objects, or 404.
func first[T any](r *request, objects []T) (answer, error) {
	if len(objects) == 0 {
		return answer{}, errNotFound
	}
	return one(r, objects[0])
}

// plain adapts a handler that writes its own answer.
func plain(serve http.HandlerFunc) handler {
	return func(r *request) (answer, error) {
		for placeholder, name := range r.names {
			r.SetPathValue(placeholder, name)
		}
		serve(r.writer, r.Request)
		return answer{}, nil
	}
}

func (a *API) write(w http.ResponseWriter, reply answer) {
	if reply.status == 0 {
		return
	}
	var body bytes.Buffer
	if reply.body != nil {
		encoder := json.NewEncoder(&body)
		encoder.SetEscapeHTML(false) // Scripts look for the -> in a connection's name.
		if err := encoder.Encode(reply.body); err != nil {
			a.config.Logger.Error("cannot encode an answer of the HTTP API", "error", err)
			a.write(w, (&refusal{http.StatusInternalServerError, "internal_error", err.Error()}).answer())
			return
		}
		w.Header().Set("Content-Type", "application/json")
	}
	if reply.status == http.StatusUnauthorized {
		w.Header().Set("WWW-Authenticate", `Basic realm="RabbitMQ Management"`)
	}
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(transferTimeout)) // Every server of ours supports it.
	w.WriteHeader(reply.status)
	_, _ = w.Write(bytes.TrimSuffix(body.Bytes(), []byte("\n"))) // The client has gone.
}

// refusal is an error with its status. Kinds are RabbitMQ's, which spells "authorised" both ways.
type refusal struct {
	status       int
	kind, reason string
}

var errNotFound = &refusal{http.StatusNotFound, "Object Not Found", "Not Found"}

func (e *refusal) Error() string { return e.reason }

func (e *refusal) answer() answer {
	return answer{e.status, map[string]string{"error": e.kind, "reason": text.Escape(e.reason)}}
}

func badRequest(format string, args ...any) *refusal {
	return &refusal{http.StatusBadRequest, "bad_request", fmt.Sprintf(format, args...)}
}

func notAuthorised(reason string) *refusal {
	return &refusal{http.StatusUnauthorized, "not_authorised", reason}
}

func unavailable(reason string) *refusal {
	return &refusal{http.StatusServiceUnavailable, "unavailable", reason}
}

// refusalFor is the one place that gives an error its status.
func refusalFor(err error) *refusal {
	if known, ok := errors.AsType[*refusal](err); ok {
		return known
	}
	if query, ok := errors.AsType[*listing.Error](err); ok {
		return &refusal{http.StatusBadRequest, query.Kind, query.Reason}
	}
	reason, ok := errors.AsType[*errs.Error](err)
	if !ok {
		return unavailable("the cluster did not answer, so a change may or may not take effect: " + err.Error())
	}
	switch reason.Kind {
	case errs.Forbidden, errs.NotAllowed:
		return notAuthorised(reason.Text)
	case errs.NotFound:
		return &refusal{http.StatusNotFound, "not_found", reason.Text}
	case errs.Disconnected, errs.Failed:
		return unavailable(reason.Text)
	default:
		return badRequest("%s", reason.Text)
	}
}
