package httpapi

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"time"

	"github.com/trefoil-mq/trefoil/internal/definitions"
)

// importTimeout takes the place of operationTimeout for an import, which may declare 100,000 queues.
const importTimeout = 10 * time.Minute

func (a *API) exportDefinitions(r *request) (answer, error) {
	return answer{http.StatusOK, json.RawMessage(definitions.Export(a.table, r.name("vhost")))}, nil
}

// importDefinitions answers 204 as RabbitMQ does, unless a report is asked for or something was left out.
func (a *API) importDefinitions(r *request) (answer, error) {
	document, err := readDocument(r)
	if err != nil {
		return answer{}, err
	}
	ctx, cancel := context.WithTimeout(r.Context(), importTimeout)
	defer cancel()
	report, err := definitions.Import(ctx, definitions.Target{Table: a.table, Submit: a.config.Cluster.Submit}, document, r.name("vhost"))
	if mistake, ok := errors.AsType[*definitions.Error](err); ok {
		return answer{}, badRequest("%v", mistake)
	}
	if err != nil {
		return answer{}, unavailable(err.Error())
	}
	a.config.Logger.Info("imported definitions", "user", r.user.Name, "changed", report.Changed, "unsupported", report.Unsupported)
	if r.flag("report") || len(report.Unsupported) > 0 {
		return one(r, report)
	}
	return noContent, nil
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
