package httpfront

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"slices"
	"time"

	"github.com/trefoil-mq/trefoil/broker/definitions"
	"github.com/trefoil-mq/trefoil/broker/event"
	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// importTimeout takes the place of operationTimeout for an import, which may declare 100,000 queues.
const importTimeout = 10 * time.Minute

func (h settingHandlers) exportDefinitions(r *request) (answer, error) {
	return answer{http.StatusOK, json.RawMessage(definitions.Export(h.table, r.name("vhost")))}, nil
}

// importDefinitions answers 204 as RabbitMQ does, unless a report is asked for or something was left out.
func (h settingHandlers) importDefinitions(r *request) (answer, error) { return h.load(r, false) }

// restoreDefinitions replaces nothing unless it is asked to, and has a path of its own as previewDefinitions does.
func (h settingHandlers) restoreDefinitions(r *request) (answer, error) {
	return h.load(r, !r.flag("overwrite"))
}

func (h settingHandlers) load(r *request, keepExisting bool) (answer, error) {
	document, err := readDocument(r)
	if err != nil {
		return answer{}, err
	}
	ctx, cancel := context.WithTimeout(r.Context(), importTimeout)
	defer cancel()
	report, err := definitions.Import(ctx, definitions.Target{Table: h.table, Submit: r.importer(), KeepExisting: keepExisting}, document, r.name("vhost"))
	if mistake, ok := errors.AsType[*definitions.Error](err); ok {
		return answer{}, badRequest("%v", mistake)
	}
	if err != nil {
		return answer{}, unavailable(err.Error())
	}
	r.broker.Emit(r.actor(), event.Event{Kind: event.DefinitionsImported, VHost: r.name("vhost"), Details: amqp.Table{"changed": int64(report.Changed)}})
	for _, sentence := range report.Unsupported {
		h.logger.Warn("a definition was not imported", "user", r.user.Name, "reason", sentence)
	}
	r.warn(report.Warnings...)
	if r.flag("report") || len(report.Unsupported) > 0 {
		return one(r, report)
	}
	return noContent, nil
}

// previewDefinitions has a path of its own, since a broker that did not know a parameter would import for real.
func (h settingHandlers) previewDefinitions(r *request) (answer, error) {
	document, err := readDocument(r)
	if err != nil {
		return answer{}, err
	}
	report, err := definitions.Preview(h.table, document, r.name("vhost"))
	if err != nil {
		return answer{}, badRequest("%v", err)
	}
	return answer{http.StatusOK, report}, nil
}

// importer submits under the request's mandate, which an import that takes its own user's tag away does not end.
func (r *request) importer() func(context.Context, topology.Change) (topology.Result, error) {
	mandate := r.mandate()
	altersUser := func(change topology.Change) bool {
		put, ok := change.(topology.PutUser)
		return ok && put.User.Name == mandate.User && !put.User.HasTag(topology.AdministratorTag)
	}
	return func(ctx context.Context, change topology.Change) (topology.Result, error) {
		result, err := r.broker.Import(ctx, r.actor(), topology.Mandated{Mandate: mandate, Change: change})
		if batch, ok := change.(topology.ChangeSet); ok && slices.ContainsFunc(batch.Changes, altersUser) {
			mandate.Tags = nil // No other change is under way beside a batch.
		}
		return result, err
	}
}

// readDocument returns the body or, of a form, the field named file.
func readDocument(r *request) ([]byte, error) {
	body, err := r.read(definitions.MaxBytes)
	kind, parameters, _ := mime.ParseMediaType(r.Header.Get("Content-Type")) // Whatever is not a form is read as JSON.
	if err != nil || kind != "multipart/form-data" {
		return body, err
	}
	form := multipart.NewReader(bytes.NewReader(body), parameters["boundary"])
	for {
		part, err := form.NextPart()
		if err != nil {
			return nil, badRequest("the form has no field named file: %v", err)
		}
		if part.FormName() != "file" {
			continue
		}
		if body, err = io.ReadAll(part); err != nil {
			return nil, unreadable(err)
		}
		return body, nil
	}
}
