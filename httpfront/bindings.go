package httpfront

import (
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"net/url"
	"slices"
	"strings"

	"github.com/trefoil-mq/trefoil/broker"
	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/jsondoc"
	"github.com/trefoil-mq/trefoil/internal/text"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

type bindingInfo struct {
	Source          text.Name `json:"source"`
	VHost           text.Name `json:"vhost"`
	Destination     text.Name `json:"destination"`
	DestinationType string    `json:"destination_type"`
	Key             text.Name `json:"routing_key"`
	Arguments       table     `json:"arguments"`
	PropertiesKey   string    `json:"properties_key"`
}

func describeBindings(bindings []topology.Binding) []bindingInfo {
	all := make([]bindingInfo, 0, len(bindings))
	for _, b := range bindings {
		info := bindingInfo{
			Source: text.Name(b.Source), VHost: text.Name(b.VHost), Destination: text.Name(b.Destination), DestinationType: "queue",
			Key: text.Name(b.Key), Arguments: jsondoc.FromTable(b.Arguments), PropertiesKey: propertiesKey(b),
		}
		if b.ToExchange {
			info.DestinationType = "exchange"
		}
		all = append(all, info)
	}
	return all
}

// argumentsHashBytes keeps apart the bindings between one pair of objects, however many there are.
const argumentsHashBytes = 9

// propertiesKey tells a binding from the others between the same two objects.
func propertiesKey(b topology.Binding) string {
	key := strings.ReplaceAll(url.QueryEscape(b.Key), "~", "%7E")
	if len(b.Arguments) == 0 {
		return cmp.Or(key, "~")
	}
	hash := sha256.Sum256([]byte(amqp.Fingerprint(b.Arguments)))
	return key + "~" + base64.RawURLEncoding.EncodeToString(hash[:argumentsHashBytes])
}

// defaultBindings are those that every queue has from the default exchange.
func defaultBindings(queues ...*topology.Queue) (bindings []topology.Binding) {
	for _, q := range queues {
		bindings = append(bindings, topology.Binding{VHost: q.VHost, Destination: q.Name, Key: q.Name})
	}
	return bindings
}

func (h routingHandlers) listBindings(r *request) (answer, error) {
	var all []topology.Binding
	for _, vhost := range r.vhostsOf() {
		all = append(all, defaultBindings(h.table.QueuesIn(vhost.Name)...)...)
		all = append(all, h.table.Bindings(vhost.Name)...)
	}
	return list(r, describeBindings(all))
}

func (h routingHandlers) listBindingsFromExchange(r *request) (answer, error) {
	vhost, source := r.name("vhost"), r.exchangeName("exchange")
	if source == "" {
		return list(r, describeBindings(defaultBindings(h.table.QueuesIn(vhost)...)))
	}
	return list(r, describeBindings(h.table.BindingsFrom(vhost, source)))
}

func (h routingHandlers) listBindingsToExchange(r *request) (answer, error) {
	return list(r, describeBindings(h.bindingsTo(r.name("vhost"), r.exchangeName("exchange"), true)))
}

func (h routingHandlers) listBindingsToQueue(r *request) (answer, error) {
	return list(r, describeBindings(h.bindingsTo(r.name("vhost"), r.name("queue"), false)))
}

func (h routingHandlers) bindingsTo(vhost, destination string, toExchange bool) (bindings []topology.Binding) {
	if q := h.table.Queue(vhost, destination); q != nil && !toExchange {
		bindings = defaultBindings(q)
	}
	return append(bindings, h.table.BindingsTo(vhost, destination, toExchange)...)
}

// ends returns a binding that has only the source and the destination in the path.
func (r *request) ends() (topology.Binding, error) {
	b := topology.Binding{VHost: r.name("vhost"), Source: r.exchangeName("exchange"), Destination: r.name("destination")}
	switch r.name("kind") {
	case "q":
		return b, nil
	case "e":
		b.Destination, b.ToExchange = r.exchangeName("destination"), true
		return b, nil
	default:
		return b, errNotFound
	}
}

// namedBindings returns the bindings between the path's two objects that have its key, if it has one.
func (h routingHandlers) namedBindings(r *request) ([]topology.Binding, error) {
	ends, err := r.ends()
	key, keyed := r.names["key"]
	return slices.DeleteFunc(h.bindingsTo(ends.VHost, ends.Destination, ends.ToExchange), func(b topology.Binding) bool {
		return b.Source != ends.Source || keyed && !hasPropertiesKey(b, key)
	}), err
}

// hasPropertiesKey also takes a key that is escaped less than ours, as people write them.
func hasPropertiesKey(b topology.Binding, key string) bool {
	if key == propertiesKey(b) {
		return true
	}
	plain, err := url.QueryUnescape(key)
	return err == nil && plain == b.Key && len(b.Arguments) == 0 && !strings.Contains(key, "~")
}

func (h routingHandlers) listBindingsBetween(r *request) (answer, error) {
	bindings, err := h.namedBindings(r)
	if err != nil {
		return answer{}, err
	}
	return list(r, describeBindings(bindings))
}

func (h routingHandlers) getBinding(r *request) (answer, error) {
	bindings, err := h.namedBindings(r)
	if err != nil {
		return answer{}, err
	}
	return first(r, describeBindings(bindings))
}

func (h routingHandlers) postBinding(r *request) (answer, error) {
	b, err := r.ends()
	if err != nil {
		return answer{}, err
	}
	b, err = decode(r, func(o *jsondoc.Object) topology.Binding {
		b.Key, b.Arguments = o.Name("routing_key", ""), o.Table("arguments")
		return b
	})
	if err := cmp.Or(err, checkShort("routing_key", b.Key)); err != nil {
		return answer{}, err
	}
	if err := r.asClient(func(client *broker.Conn) error { return client.Bind(r.ctx, b) }); err != nil {
		return answer{}, err
	}
	// Tools decode the key in either way, so it has neither a plus nor a space.
	escape := func(segment string) string { return strings.ReplaceAll(url.QueryEscape(segment), "+", "%20") }
	r.writer.Header().Set("Location", escape(text.Escape(b.Destination))+"/"+escape(propertiesKey(b)))
	return created, nil
}

func (h routingHandlers) deleteBinding(r *request) (answer, error) {
	bindings, err := h.namedBindings(r)
	if err != nil || len(bindings) == 0 {
		return answer{}, errNotFound
	}
	return noContent, r.asClient(func(client *broker.Conn) error { return client.Unbind(r.ctx, bindings[0]) })
}
