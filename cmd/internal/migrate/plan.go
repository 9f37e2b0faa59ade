package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/trefoil-mq/trefoil/broker/definitions"
	"github.com/trefoil-mq/trefoil/internal/link"
	"github.com/trefoil-mq/trefoil/internal/text"
)

// Options describe a migration.
type Options struct {
	Source, Destination *Broker
	// ToRabbitMQ uses nothing at the destination that only Trefoil has.
	ToRabbitMQ bool
	// StreamAddress is where the source speaks the stream protocol. If it is empty, its API is asked.
	StreamAddress string
	// VHosts and Queues narrow it, unless they are empty.
	VHosts, Queues []string
	// Follow goes on until no publisher is connected to the source, and no message has come for Quiet.
	Follow bool
	Quiet  time.Duration
	// Patience is how long a queue is tried again without progress.
	Patience time.Duration
}

// Plan is what a migration would do.
type Plan struct {
	Options
	// Definitions says what would change at the destination, and what is left out.
	Definitions definitions.Report
	Backlogs    []Backlog
	// Delayed lists the exchanges in which RabbitMQ's plugin holds messages, out of any client's reach.
	Delayed []Backlog
	Clients []Client

	sourceID string
	streams  link.URI
	vhosts   []string
	document []byte
	progress progress
}

// Survey looks at both brokers, and changes nothing.
func Survey(ctx context.Context, options Options) (*Plan, error) {
	p := &Plan{Options: options}
	defer p.Source.disconnect(ctx)
	for _, step := range []func(context.Context) error{p.locate, p.locateStreams, p.choose, p.surveyDefinitions, p.surveyMessages} {
		if err := step(ctx); err != nil {
			return nil, err
		}
	}
	return p, nil
}

func (p *Plan) locate(ctx context.Context) error {
	from, err := p.Source.clusterID(ctx)
	if err != nil {
		return err
	}
	p.sourceID = from
	to, err := p.Destination.clusterID(ctx)
	switch {
	case err != nil:
		return err
	case from == to && from != "":
		return fmt.Errorf("%s and %s are the same cluster: --node names the Trefoil cluster, and the URL the other broker", p.Source.URL.Host, p.Destination.URL.Host)
	case p.ToRabbitMQ:
		return cmp.Or(p.Source.locate(ctx), p.Destination.locate(ctx))
	}
	return p.Source.locate(ctx)
}

// choose settles the vhosts, and refuses a name that matches nothing.
func (p *Plan) choose(ctx context.Context) error {
	vhosts, err := get[[]struct{ Name text.Name }](ctx, p.Source, "columns=name", "vhosts")
	if err != nil {
		return err
	}
	for _, v := range vhosts {
		if len(p.VHosts) == 0 || slices.Contains(p.VHosts, string(v.Name)) {
			p.vhosts = append(p.vhosts, string(v.Name))
		}
	}
	for _, vhost := range p.VHosts {
		if !slices.Contains(p.vhosts, vhost) {
			return fmt.Errorf("%s has no vhost %q", p.Source.URL.Host, vhost)
		}
	}
	if len(p.Queues) == 0 {
		return nil
	}
	queues, err := p.list(ctx, p.Source)
	for _, queue := range p.Queues {
		if err == nil && !slices.ContainsFunc(queues, func(q Backlog) bool { return string(q.Name) == queue }) {
			err = fmt.Errorf("%s has no queue %q in the vhosts %q", p.Source.URL.Host, queue, p.vhosts)
		}
	}
	p.vhosts = slices.DeleteFunc(p.vhosts, func(vhost string) bool {
		return !slices.ContainsFunc(queues, func(q Backlog) bool { return string(q.VHost) == vhost })
	})
	return err
}

func (p *Plan) narrowed() bool { return len(p.VHosts)+len(p.Queues) > 0 }

func (p *Plan) covers(vhost text.Name) bool { return slices.Contains(p.vhosts, string(vhost)) }

func (p *Plan) surveyMessages(ctx context.Context) (err error) {
	if p.Backlogs, err = p.count(ctx, p.Source, true); err != nil {
		return err
	}
	if p.Delayed, err = p.delayedInExchanges(ctx); err != nil {
		return err
	}
	p.Clients, err = p.clients(ctx)
	return err
}

// Client is a connection to the source.
type Client struct {
	Name        string
	Label       string `json:"user_provided_name"`
	User, VHost text.Name
	Type        string
	// Publishes means that it has, at any time.
	Publishes, Consumes bool `json:"-"`
}

// clients leaves out our own connections, and those that the broker has to itself.
func (p *Plan) clients(ctx context.Context) ([]Client, error) {
	clients, err := get[[]Client](ctx, p.Source, "columns=name,user_provided_name,user,vhost,type", "connections")
	if err != nil {
		return nil, err
	}
	clients = slices.DeleteFunc(clients, func(c Client) bool {
		return !p.covers(c.VHost) || c.Label == name || strings.HasPrefix(string(c.User), name) || c.Type == "direct"
	})
	channels, err := optional(get[[]struct {
		Connection struct{ Name string }    `json:"connection_details"`
		Consumers  int                      `json:"consumer_count"`
		Stats      struct{ Publish uint64 } `json:"message_stats"`
	}](ctx, p.Source, "columns=connection_details.name,consumer_count,message_stats.publish", "channels"))
	byName := map[string]*Client{}
	for i := range clients {
		byName[clients[i].Name] = &clients[i]
	}
	for _, channel := range channels {
		if c := byName[channel.Connection.Name]; c != nil {
			c.Publishes, c.Consumes = c.Publishes || channel.Stats.Publish > 0, c.Consumes || channel.Consumers > 0
		}
	}
	return clients, err
}

// optional forgives the refusal of a RabbitMQ whose statistics are switched off.
func optional[T any](value T, err error) (T, error) {
	if answer, ok := errors.AsType[StatusError](err); ok && !temporary(answer) {
		return value, nil
	}
	return value, err
}
