package routing

import (
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// vhost is a namespace for exchanges and queues.
type vhost struct {
	atomic.Pointer[topology.VHost]
	exchanges       index[string, *exchange]
	queues          index[string, *queue]
	defaultExchange *exchange
	rights          index[string, *topology.Rights] // by user
	policies        atomic.Pointer[topology.PolicySet]
	parameters      index[parameterID, *topology.Parameter]

	// For the writer only.
	queueCount     int64
	parameterCount int
}

const reservedPrefix = "amq."

var builtInExchanges = []topology.Exchange{
	{Name: "", Type: directType},
	{Name: "amq.direct", Type: directType},
	{Name: "amq.fanout", Type: fanoutType},
	{Name: "amq.topic", Type: topicType},
	{Name: "amq.headers", Type: headersType},
	{Name: "amq.match", Type: headersType},
	{Name: "amq.rabbitmq.log", Type: topicType, Internal: true},
	{Name: "amq.rabbitmq.trace", Type: topicType, Internal: true},
	{Name: topology.EventExchange, Type: topicType, Internal: true},
}

func isBuiltIn(exchange string) bool {
	return exchange == "" || strings.HasPrefix(exchange, reservedPrefix)
}

func newVHost(described topology.VHost) *vhost {
	v := &vhost{}
	v.Store(&described)
	v.policies.Store(new(topology.PolicySet))
	for _, declared := range builtInExchanges {
		if declared.Name == topology.EventExchange && described.Name != topology.DefaultVHost {
			continue
		}
		declared.VHost, declared.Durable = described.Name, true
		x, err := newExchange(declared)
		if err != nil {
			panic(err)
		}
		v.addExchange(x)
	}
	v.defaultExchange = v.exchanges.get("")
	return v
}

// HasVHost reports whether the vhost exists.
func (t *Table) HasVHost(name string) bool { return t.state.Load().vhosts.get(name) != nil }

func (s *state) vhost(name string) (*vhost, error) {
	if v := s.vhosts.get(name); v != nil {
		return v, nil
	}
	return nil, errs.New(errs.NotFound, "vhost '%s' not found", name)
}

// VHost returns the vhost with this name, or nil.
func (t *Table) VHost(name string) *topology.VHost {
	if v := t.state.Load().vhosts.get(name); v != nil {
		return v.Load()
	}
	return nil
}

// VHosts returns the vhosts by name.
func (t *Table) VHosts() (vhosts []*topology.VHost) {
	for _, v := range t.state.Load().sortedVHosts() {
		vhosts = append(vhosts, v.Load())
	}
	return vhosts
}

func (s *state) sortedVHosts() []*vhost {
	return sortedBy(s.vhosts.values(), func(v *vhost) string { return v.Load().Name })
}

func (s *state) putVHost(c topology.PutVHost) (plan, error) {
	described := c.VHost
	if err := described.Check(); err != nil {
		return plan{}, err
	}
	described.Tags = append([]string(nil), described.Tags...)
	if v := s.vhosts.get(described.Name); v != nil {
		described.Limits, described.Created = v.Load().Limits, v.Load().Created
		return v.describe(described), nil
	}
	described.Limits, described.Created = nil, s.next()
	return plan{do: func(notice *topology.Notice) {
		s.vhosts.set(described.Name, newVHost(described))
		notice.Access = true
	}}, nil
}

func (v *vhost) describe(described topology.VHost) plan {
	if reflect.DeepEqual(*v.Load(), described) {
		return plan{}
	}
	return plan{do: func(notice *topology.Notice) {
		v.Store(&described)
		notice.Access = true
	}}
}

func (s *state) setVHostLimit(c topology.SetVHostLimit) (plan, error) {
	v, err := s.vhost(c.VHost)
	if err != nil {
		return plan{}, err
	}
	described := *v.Load()
	described.Limits, err = withLimit(described.Limits, c.Name, c.Value, topology.MaxConnections, topology.MaxQueues, topology.MaxBytes)
	return v.describe(described), err
}

// withLimit returns altered limits, which are nil if there are none.
func withLimit(limits topology.Limits, name string, value int64, known ...string) (topology.Limits, error) {
	if !slices.Contains(known, name) {
		return nil, errs.New(errs.Invalid, "unknown limit %q, expected %s", name, strings.Join(known, " or "))
	}
	altered := topology.Limits{}
	maps.Copy(altered, limits)
	altered[name] = value
	if value < 0 {
		delete(altered, name)
	}
	if len(altered) == 0 {
		return nil, nil
	}
	return altered, nil
}

func (s *state) deleteVHost(c topology.DeleteVHost) (plan, error) {
	v := s.vhosts.get(c.Name)
	if v == nil {
		return plan{}, nil
	}
	if v.Load().Protected {
		return plan{}, errs.New(errs.Invalid, "vhost '%s' is protected from deletion: lift that first", c.Name)
	}
	for _, q := range sortedBy(v.queues.values(), func(q *queue) string { return q.Load().Name }) {
		if err := q.Load().CheckUnprotected(); err != nil {
			return plan{}, err
		}
	}
	return plan{do: func(notice *topology.Notice) {
		s.removeQueues(slices.Collect(v.queues.values()), onRequest, notice)
		s.vhosts.delete(c.Name)
		notice.Access = true
	}}, nil
}
