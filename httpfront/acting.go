package httpfront

import (
	"github.com/trefoil-mq/trefoil/broker"
	"github.com/trefoil-mq/trefoil/broker/activity"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// submit has the catalog decide on an operator's change.
// It takes the rights that are named, too, unless an administrator asks.
func (r *request) submit(change topology.Change, needs ...topology.Need) error {
	mandate := r.mandate()
	if mandate.VHost != "" {
		mandate.Needs = needs
	}
	if mandate.Scoped { // The catalog does not know these rights.
		if err := r.user.RightsIn(r.table, mandate.VHost).Check(mandate.Needs...); err != nil {
			return err
		}
	}
	_, err := r.broker.Submit(r.ctx, r.actor(), topology.Mandated{Mandate: mandate, Change: change})
	return err
}

// warn adds sentences of printable ASCII to an answer whose status and body RabbitMQ has fixed.
func (r *request) warn(warnings ...string) {
	for _, warning := range warnings[:min(len(warnings), maxWarnings)] {
		r.writer.Header().Add("X-Trefoil-Warning", warning)
	}
}

// put submits a change that creates or replaces an object.
func (r *request) put(existed bool, change topology.Change) (answer, error) {
	return stored(existed), r.submit(change)
}

// remove submits a change that deletes an object.
func (r *request) remove(exists bool, change topology.Change) (answer, error) {
	if !exists {
		return answer{}, errNotFound
	}
	return noContent, r.submit(change)
}

// asClient does something in the request's vhost with the rights that its user has over AMQP.
func (r *request) asClient(do func(*broker.Conn) error) error {
	client, err := r.broker.Connect(r.ctx, r.user, r.name("vhost"), broker.ConnInfo{Listing: activity.Connection{Protocol: "HTTP", Peer: r.actor().Address}, Transient: true})
	if err != nil {
		return err
	}
	defer client.Close(r.ctx)
	return do(client)
}

// onChannel is asClient for what takes a channel.
func (r *request) onChannel(do func(*broker.Channel) error) error {
	return r.asClient(func(client *broker.Conn) error {
		channel, err := client.OpenChannel(r.ctx, 1)
		if err != nil {
			return err
		}
		return do(channel)
	})
}
