package amqp10

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/trefoil-mq/trefoil/broker"
	"github.com/trefoil-mq/trefoil/internal/amqp"
	wire "github.com/trefoil-mq/trefoil/internal/amqp10"
	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/message"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// request is one of RabbitMQ's management requests.
type request struct {
	conn                *connection
	ctx                 context.Context
	method, path, query string
	body                wire.Value
	// malformed is the first fault in the path or the body.
	malformed error
}

func (r *request) serve() (status int, body wire.Value, err error) {
	parts := append(strings.SplitN(r.path, "/", 4), "", "", "")
	route, name := r.method+" /"+parts[1], parts[2]
	if parts[0] != "" || name == "" {
		route += parts[0]
	} else if route += "/NAME"; parts[3] != "" {
		route += "/" + parts[3]
	}
	switch {
	case route == "GET /queues/NAME":
		return r.describeQueue(http.StatusOK, r.unescape(name))
	case route == "PUT /queues/NAME":
		return r.declareQueue(r.unescape(name))
	case route == "DELETE /queues/NAME":
		return r.emptyQueue(r.unescape(name), false)
	case route == "DELETE /queues/NAME/messages":
		return r.emptyQueue(r.unescape(name), true)
	case route == "PUT /exchanges/NAME":
		return noContent(r.declareExchange(r.unescape(name)))
	case route == "DELETE /exchanges/NAME":
		return noContent(r.deleteExchange(r.unescape(name)))
	case route == "POST /bindings":
		return noContent(r.bind())
	case route == "GET /bindings":
		return r.listBindings()
	case route == "DELETE /bindings/NAME":
		return noContent(r.unbind(name))
	case route == "PUT /auth/NAME" && name == "tokens":
		return noContent(r.renew())
	}
	return 0, body, errs.New(errs.Malformed, "there is no request %.20q for %.100q", r.method, r.path)
}

func (r *request) statusOf(err error) int {
	switch kind := errs.KindOf(err); {
	case kind == errs.Forbidden:
		return http.StatusForbidden
	case kind == errs.NotFound:
		return http.StatusNotFound
	case kind == errs.Invalid && strings.HasPrefix(err.Error(), "inequivalent arg"):
		return http.StatusConflict
	case kind == errs.Failed, kind == errs.Disconnected, kind == 0:
		return http.StatusServiceUnavailable
	}
	return http.StatusBadRequest
}

func (r *request) fail(format string, args ...any) {
	r.malformed = cmp.Or[error](r.malformed, errs.New(errs.Malformed, format, args...))
}

func (r *request) unescape(escaped string) string {
	name, err := url.PathUnescape(escaped)
	if err != nil {
		r.fail("the name %.100q is not percent-encoded", escaped)
	}
	return r.checkLength(name)
}

func (r *request) checkLength(name string) string {
	if len(name) > message.MaxName {
		r.fail("a name has %d bytes, expected at most %d", len(name), message.MaxName)
	}
	return name
}

// field returns one of the body's, which is null or of one of the kinds.
func (r *request) field(name, expected string, kinds ...wire.Kind) wire.Value {
	v := r.body.Get(name)
	for _, kind := range append(kinds, wire.KindNull) {
		if v.Kind() == kind {
			return v
		}
	}
	r.fail("%s is not %s", name, expected)
	return wire.Value{}
}

func (r *request) flag(name string, byDefault bool) bool {
	v := r.field(name, "a boolean", wire.KindBool)
	return v.Bool() || v.IsNull() && byDefault
}

func (r *request) text(name string) string {
	return r.checkLength(r.field(name, "a string", wire.KindString, wire.KindSymbol).Text())
}

func (r *request) arguments() amqp.Table {
	return message.TableOf(r.field("arguments", "a map", wire.KindMap))
}

func (r *request) declareQueue(name string) (int, wire.Value, error) {
	d := broker.QueueDeclaration{
		Name: name, Durable: r.flag("durable", true), Exclusive: r.flag("exclusive", false), AutoDelete: r.flag("auto_delete", false), Arguments: r.arguments(),
	}
	if r.malformed != nil {
		return 0, wire.Value{}, r.malformed
	}
	status := http.StatusOK
	if r.conn.Core.Missing(broker.Destination{Queue: name}) != nil {
		status = http.StatusCreated
	}
	if _, err := r.conn.Core.DeclareQueue(r.ctx, d); err != nil {
		return 0, wire.Value{}, err
	}
	return r.describeQueue(status, name)
}

func (r *request) describeQueue(status int, name string) (int, wire.Value, error) {
	if r.malformed != nil {
		return 0, wire.Value{}, r.malformed
	}
	q, err := r.conn.Core.DescribeQueue(r.ctx, name)
	if err != nil {
		return 0, wire.Value{}, err
	}
	nodes := make([]wire.Value, len(q.Nodes))
	for i, node := range q.Nodes {
		nodes[i] = text(node)
	}
	return status, wire.Map(
		text("name"), text(q.Name), text("vhost"), text(q.VHost), text("type"), text(q.Type()),
		text("durable"), wire.Bool(q.Durable), text("exclusive"), wire.Bool(q.Exclusive()), text("auto_delete"), wire.Bool(q.AutoDelete),
		text("arguments"), message.MapOf(q.Arguments, false), text("leader"), text(q.Leader), text("replicas"), wire.Array(wire.KindString, nodes...),
		text("message_count"), wire.Ulong(q.Ready), text("consumer_count"), wire.Uint(uint32(q.Consumers)),
	), nil
}

func text(s string) wire.Value { return wire.String(strings.ToValidUTF8(s, "?")) }

func (r *request) emptyQueue(name string, keep bool) (_ int, _ wire.Value, err error) {
	var removed uint64
	if err = r.malformed; err == nil && keep {
		removed, err = r.conn.Core.PurgeQueue(r.ctx, name)
	} else if err == nil {
		removed, err = r.conn.Core.DeleteQueue(r.ctx, name, false, false)
	}
	return http.StatusOK, wire.Map(text("message_count"), wire.Ulong(removed)), err
}

func (r *request) declareExchange(name string) error {
	x := topology.Exchange{
		Name: name, Type: cmp.Or(r.text("type"), "direct"), Durable: r.flag("durable", true),
		AutoDelete: r.flag("auto_delete", false), Internal: r.flag("internal", false), Arguments: r.arguments(),
	}
	if r.malformed != nil {
		return r.malformed
	}
	return r.conn.Core.DeclareExchange(r.ctx, x)
}

func (r *request) deleteExchange(name string) error {
	if r.malformed != nil {
		return r.malformed
	}
	return r.conn.Core.DeleteExchange(r.ctx, name, false)
}

func (r *request) bind() error {
	b := r.bindingOf(r.text("source"), r.text("destination_queue"), r.text("destination_exchange"), r.text("binding_key"))
	if b.Arguments = r.arguments(); r.malformed != nil {
		return r.malformed
	}
	return r.conn.Core.Bind(r.ctx, b)
}

func (r *request) bindingOf(source, queue, exchange, key string) topology.Binding {
	if (queue == "") == (exchange == "") {
		r.fail("a binding needs one destination: a queue or an exchange")
	}
	return topology.Binding{Source: source, Destination: queue + exchange, ToExchange: queue == "", Key: key}
}

// find lists the bindings that a query or a location names, whatever their arguments.
func (r *request) find(parameters, separator string, unescape func(string) (string, error)) (found []topology.Binding, hash string, _ error) {
	values := map[string]string{}
	for parameter := range strings.SplitSeq(parameters, separator) {
		name, escaped, _ := strings.Cut(parameter, "=")
		var err error
		if values[name], err = unescape(escaped); err != nil {
			r.fail("%.100q is not percent-encoded", escaped)
		}
	}
	like := r.bindingOf(values["src"], values["dstq"], values["dste"], values["key"])
	if r.malformed != nil {
		return nil, "", r.malformed
	}
	found, err := r.conn.Core.BindingsLike(r.ctx, like)
	return found, values["args"], err
}

func (r *request) listBindings() (int, wire.Value, error) {
	found, _, err := r.find(r.query, "&", url.QueryUnescape)
	listed := make([]wire.Value, len(found))
	for i, b := range found {
		kind := "queue"
		if b.ToExchange {
			kind = "exchange"
		}
		location := fmt.Sprintf("/bindings/src=%s;dst%c=%s;key=%s;args=%s",
			message.Escape(b.Source), kind[0], message.Escape(b.Destination), message.Escape(b.Key), hashOf(b.Arguments))
		listed[i] = wire.Map(text("source"), text(b.Source), text("destination_"+kind), text(b.Destination),
			text("binding_key"), text(b.Key), text("arguments"), message.MapOf(b.Arguments, false), text("location"), text(location))
	}
	return http.StatusOK, wire.List(listed...), err
}

// hashOf is empty for no arguments, which lets clients make that location themselves.
func hashOf(arguments amqp.Table) string {
	if len(arguments) == 0 {
		return ""
	}
	digest := sha256.Sum256([]byte(amqp.Fingerprint(arguments)))
	return base64.RawURLEncoding.EncodeToString(digest[:12])
}

func (r *request) unbind(location string) error {
	found, hash, err := r.find(location, ";", url.PathUnescape)
	for _, b := range found {
		if hashOf(b.Arguments) == hash {
			return r.conn.Core.Unbind(r.ctx, b)
		}
	}
	return err
}

func (r *request) renew() error {
	err := r.conn.Core.Renew(r.ctx, r.body.Text())
	if err != nil {
		r.conn.Abort(wire.Errorf(wire.UnauthorizedAccess, "%v", err))
	}
	return err
}
