package link

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// Upstream is where federated exchanges and queues draw from.
type Upstream struct {
	Name           string
	URIs           []URI // each with a vhost
	Prefetch       int
	AckMode        AckMode
	ReconnectDelay time.Duration
	TrustUserID    bool

	// Exchange and Queue are the names upstream, if those are not the federated object's own.
	Exchange, Queue string
	ConsumerTag     string
	MaxHops         int64
	// QueueArguments are those of the queue that collects for an exchange. KeepQueue lets it outlive its link.
	QueueArguments amqp.Table
	KeepQueue      bool
}

// SetMember names an upstream, and may override its settings.
type SetMember struct {
	Upstream string
	Settings json.RawMessage
}

// ReadUpstream reads a parameter of the upstream component, as a set's member changes it if that is not nil.
func ReadUpstream(p *topology.Parameter, member *SetMember) (Upstream, error) {
	v, err := parse(p.Value)
	if err != nil {
		return Upstream{}, err
	}
	u := newUpstream(p.Name)
	u.URIs = v.uris("uri")
	for i := range u.URIs {
		if u.URIs[i].VHost == "" {
			u.URIs[i].VHost = p.VHost
		}
	}
	if err := u.read(v); err != nil || member == nil {
		return u, err
	}
	_, err = u.readMember(member.Settings)
	return u, err
}

// ReadUpstreamSet reads a parameter of the upstream set component.
func ReadUpstreamSet(p *topology.Parameter) (set []SetMember, err error) {
	var members []json.RawMessage
	if p.Name == topology.AllUpstreams {
		return nil, fmt.Errorf("name %q is that of the set of every upstream: choose another", p.Name)
	}
	if json.Unmarshal([]byte(p.Value), &members) != nil {
		return nil, errors.New(`value is not a list such as [{"upstream": "name"}]`)
	}
	for i, settings := range members {
		name, err := new(newUpstream("")).readMember(settings)
		if err != nil {
			return nil, fmt.Errorf("member %d: %w", i+1, err)
		}
		set = append(set, SetMember{name, settings})
	}
	return set, nil
}

func newUpstream(name string) Upstream {
	return Upstream{
		Name: name, Prefetch: defaultPrefetch, AckMode: OnConfirm, ReconnectDelay: defaultReconnectDelay, ConsumerTag: "federation-link-" + name, MaxHops: 1,
		QueueArguments: amqp.Table{"x-internal-purpose": "federation", "x-queue-type": "classic"},
	}
}

func (u *Upstream) readMember(settings json.RawMessage) (name string, err error) {
	v, err := parse(string(settings))
	if err != nil {
		return "", err
	}
	v.Require("upstream")
	name = v.name("upstream", "")
	return name, u.read(v)
}

// read changes what the value has a key for.
func (u *Upstream) read(v value) error {
	u.Prefetch, u.AckMode = v.prefetch("prefetch-count", u.Prefetch), v.ackMode(u.AckMode)
	u.ReconnectDelay = max(v.reconnectDelay(u.ReconnectDelay), time.Second) // Unlike a shovel, it never gives up.
	u.TrustUserID = v.Bool("trust-user-id", u.TrustUserID)
	u.Exchange, u.Queue = v.name("exchange", u.Exchange), v.name("queue", u.Queue)
	u.ConsumerTag = v.name("consumer-tag", u.ConsumerTag[:min(len(u.ConsumerTag), amqp.MaxShortString)])
	u.MaxHops = v.number("max-hops", u.MaxHops, 1, math.MaxInt16)
	for key, least := range map[string]int64{"expires": 1, "message-ttl": 0} {
		if v.Has(key) {
			u.QueueArguments["x-"+key] = v.number(key, 0, least, math.MaxInt64)
		}
	}
	if v.Has("queue-type") {
		u.QueueArguments["x-queue-type"] = v.choice("queue-type", "", "classic", "quorum")
	}
	if v.Has("resource-cleanup-mode") {
		u.KeepQueue = v.choice("resource-cleanup-mode", "", "default", "never") == "never"
	}
	// These tune RabbitMQ's own links, and change nothing here.
	v.Bool("bind-nowait", false)
	v.choice("channel-use-mode", "", "multiple", "single")
	v.Text("ha-policy", "")
	return v.finish()
}
