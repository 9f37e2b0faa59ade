package routing

import (
	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// federationUpstream is a fanout for the messages that may still travel to one downstream.
type federationUpstream struct {
	fanout
	downstream topology.Site
	maxHops    int64
}

func newFederationUpstream(x *topology.Exchange) (matcher, error) {
	maxHops, ok := amqp.Integer(x.Arguments[topology.MaxHopsArgument])
	if !ok {
		return nil, errs.New(errs.Invalid, "an exchange of type %s needs the integer argument '%s'", x.Type, topology.MaxHopsArgument)
	}
	f := &federationUpstream{maxHops: maxHops}
	f.downstream.Cluster, _ = x.Arguments[topology.DownstreamNameArgument].(string)
	f.downstream.VHost, _ = x.Arguments[topology.DownstreamVHostArgument].(string)
	return f, nil
}

func (f *federationUpstream) match(w *walk, properties *amqp.Properties) {
	if properties == nil || f.downstream.Admits(properties.Headers, f.maxHops) {
		f.fanout.match(w)
	}
}

// BindingsRevision returns a value that differs whenever the bindings from an exchange do.
func (t *Table) BindingsRevision(vhost, name string) Revision {
	if v := t.state.Load().vhosts.get(vhost); v != nil {
		if x := v.exchanges.get(name); x != nil {
			return Revision{x, x.revision.Load()}
		}
	}
	return Revision{}
}

// Revision can only be compared. It is zero for an exchange that does not exist.
type Revision struct {
	exchange *exchange
	changes  uint64
}
