package definitions

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"

	"github.com/trefoil-mq/trefoil/internal/jsondoc"
	"github.com/trefoil-mq/trefoil/internal/text"
	"github.com/trefoil-mq/trefoil/internal/topology"
	"github.com/trefoil-mq/trefoil/routing"
)

// formatVersion is the RabbitMQ whose form an export has. Its importer chooses defaults by it.
const formatVersion = "4.2.5"

// The components of parameters that are not those of links.
const (
	operatorPolicyComponent = "operator_policy"
	vhostLimitsComponent    = "vhost-limits"
)

type document struct {
	RabbitVersion   string `json:"rabbit_version"`
	RabbitMQVersion string `json:"rabbitmq_version"`
	ProductName     string `json:"product_name"`
	Format          string `json:"rabbitmq_definition_format"`
	ClusterName     string `json:"original_cluster_name,omitempty"`

	Users            []User            `json:"users,omitzero"`
	VHosts           []VHost           `json:"vhosts,omitzero"`
	Permissions      []Permission      `json:"permissions,omitzero"`
	TopicPermissions []TopicPermission `json:"topic_permissions,omitzero"`
	GlobalParameters []GlobalParameter `json:"global_parameters,omitzero"`

	Parameters []parameter `json:"parameters"`
	Policies   []Policy    `json:"policies"`
	Queues     []queue     `json:"queues"`
	Exchanges  []exchange  `json:"exchanges"`
	Bindings   []binding   `json:"bindings"`
}

type parameter struct {
	VHost     text.Name `json:"vhost,omitempty"`
	Component string    `json:"component"`
	Name      text.Name `json:"name"`
	Value     any       `json:"value"`
	// Author keeps a link from gaining rights by an export and an import. RabbitMQ ignores it.
	Author text.Name `json:"author,omitempty"`
}

type queue struct {
	Name       text.Name      `json:"name"`
	VHost      text.Name      `json:"vhost,omitempty"`
	Durable    bool           `json:"durable"`
	AutoDelete bool           `json:"auto_delete"`
	Arguments  map[string]any `json:"arguments"`
	Protected  bool           `json:"protected_from_deletion,omitempty"`
}

type exchange struct {
	Name       text.Name      `json:"name"`
	VHost      text.Name      `json:"vhost,omitempty"`
	Type       string         `json:"type"`
	Durable    bool           `json:"durable"`
	AutoDelete bool           `json:"auto_delete"`
	Internal   bool           `json:"internal"`
	Arguments  map[string]any `json:"arguments"`
}

type binding struct {
	Source          text.Name      `json:"source"`
	VHost           text.Name      `json:"vhost,omitempty"`
	Destination     text.Name      `json:"destination"`
	DestinationType string         `json:"destination_type"`
	RoutingKey      text.Name      `json:"routing_key"`
	Arguments       map[string]any `json:"arguments"`
}

// Export returns the definitions of one vhost, or of the whole cluster if vhost is empty. Exclusive
// queues and their bindings are left out. Equal tables give equal bytes.
func Export(table *routing.Table, vhost string) []byte {
	table, bindings := table.Apart() // So that no binding is listed without its queue.
	d := document{
		RabbitVersion: formatVersion, RabbitMQVersion: formatVersion, ProductName: "Trefoil", Format: singleVHostFormat,
		Parameters: []parameter{}, Policies: []Policy{}, Queues: []queue{}, Exchanges: []exchange{}, Bindings: []binding{},
	}
	if vhost == "" {
		d.addCluster(table, bindings)
	} else if v := table.VHost(vhost); v != nil {
		d.addPolicies(table, v, "")
		d.addTopology(table, bindings[v.Name], v.Name, "")
	}
	return d.encode()
}

func (d *document) encode() []byte {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	if err := encoder.Encode(d); err != nil {
		panic(err) // Every value was made for JSON.
	}
	return out.Bytes()
}

func (d *document) addCluster(table *routing.Table, bindings map[string][]topology.Binding) {
	d.Format, d.ClusterName = "cluster", table.ClusterName()
	d.Users, d.VHosts = each(table.Users(), ShowUser), each(table.VHosts(), ShowVHost)
	d.Permissions = each(table.Permissions(), ShowPermission)
	d.TopicPermissions = each(table.TopicPermissions(), ShowTopicPermission)
	d.GlobalParameters = each(table.GlobalParameters(), ShowGlobalParameter)
	for _, v := range table.VHosts() {
		d.addPolicies(table, v, text.Name(v.Name))
		d.addTopology(table, bindings[v.Name], v.Name, text.Name(v.Name))
	}
}

// addPolicies marks each entry with label, which is empty in the export of one vhost.
func (d *document) addPolicies(table *routing.Table, v *topology.VHost, label text.Name) {
	if len(v.Limits) > 0 {
		d.Parameters = append(d.Parameters, parameter{label, vhostLimitsComponent, "limits", v.Limits, ""})
	}
	for _, p := range table.Parameters(v.Name) {
		d.Parameters = append(d.Parameters, parameter{label, p.Component, text.Name(p.Name), json.RawMessage(p.Value), text.Name(p.Author)})
	}
	for _, p := range each(table.Policies(v.Name, true), ShowPolicy) {
		name := p.Name
		p.VHost, p.Name = "", ""
		d.Parameters = append(d.Parameters, parameter{label, operatorPolicyComponent, name, p, ""})
	}
	for _, p := range each(table.Policies(v.Name, false), ShowPolicy) {
		p.VHost = label
		d.Policies = append(d.Policies, p)
	}
}

func (d *document) addTopology(table *routing.Table, bindings []topology.Binding, vhost string, label text.Name) {
	for _, q := range table.QueuesIn(vhost) {
		if !q.Lasts() {
			continue
		}
		arguments := jsondoc.FromTable(q.Arguments)
		if _, typed := arguments[typeArgument]; !typed {
			arguments[typeArgument] = classic // The importer's vhost may have another default.
		}
		d.Queues = append(d.Queues, queue{text.Name(q.Name), label, q.Durable, q.AutoDelete, arguments, q.Protected})
	}
	for _, x := range table.Exchanges(vhost) {
		if !builtIn(x.Name) {
			d.Exchanges = append(d.Exchanges,
				exchange{text.Name(x.Name), label, x.Type, x.Durable, x.AutoDelete, x.Internal, jsondoc.FromTable(x.Arguments)})
		}
	}
	d.Bindings = slices.Grow(d.Bindings, len(bindings))
	for _, b := range bindings {
		if b.ToExchange || !table.Queue(vhost, b.Destination).Exclusive() {
			d.Bindings = append(d.Bindings,
				binding{text.Name(b.Source), label, text.Name(b.Destination), kindOf(b.ToExchange), text.Name(b.Key), jsondoc.FromTable(b.Arguments)})
		}
	}
}

func builtIn(exchange string) bool { return exchange == "" || strings.HasPrefix(exchange, "amq.") }

func kindOf(isExchange bool) string {
	if isExchange {
		return "exchange"
	}
	return "queue"
}
