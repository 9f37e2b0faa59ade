package httpfront

import (
	"slices"

	"github.com/trefoil-mq/trefoil/broker"
	"github.com/trefoil-mq/trefoil/broker/activity"
	"github.com/trefoil-mq/trefoil/broker/auth"
	"github.com/trefoil-mq/trefoil/internal/queue"
	"github.com/trefoil-mq/trefoil/internal/stream"
	"github.com/trefoil-mq/trefoil/internal/text"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// streamCounts is part of a queue's counts, if it is a stream.
type streamCounts struct {
	FirstOffset uint64 `json:"first_offset"`
	NextOffset  uint64 `json:"next_offset"`
	Segments    uint64 `json:"segments"`
}

// readingInfo is part of a consumer, if its queue is a stream.
type readingInfo struct {
	Offset uint64    `json:"offset"`
	Lag    *uint64   `json:"offset_lag,omitempty"` // unknown for one that waits for its turn
	Group  text.Name `json:"group,omitempty"`
}

type streamPublisherInfo struct {
	ID         uint8             `json:"publisher_id"`
	Reference  text.Name         `json:"reference"`
	Queue      queueName         `json:"queue"`
	Connection connectionDetails `json:"connection_details"`
}

func (h clientHandlers) listStreamConnections(r *request) (answer, error) {
	view := h.viewClients(r)
	return list(r, view.describe(slices.DeleteFunc(visibleConnections(r, view.Now), func(c *activity.Connection) bool { return c.Protocol != "stream" })...))
}

func (h clientHandlers) listStreamConsumers(r *request) (answer, error) {
	return list(r, h.consumers(h.viewClients(r), func(q *topology.Queue) bool {
		return q.IsStream() && r.covers("vhost", q.VHost) && (r.has(auth.Monitoring) || r.mayEnter(q.VHost))
	}))
}

func (h clientHandlers) listStreamPublishers(r *request) (answer, error) {
	all := []streamPublisherInfo{}
	for _, c := range visibleConnections(r, h.stats.Clients.Now()) {
		for _, ch := range c.Channels {
			for _, p := range ch.Publishers {
				if q := h.table.QueueByID(p.Queue); q != nil && r.covers("queue", q.Name) {
					all = append(all, streamPublisherInfo{p.ID, text.Name(p.Name), queueName{text.Name(q.Name), text.Name(q.VHost)}, detailsOf(c)})
				}
			}
		}
	}
	return list(r, all)
}

// getTracking lists a stream's stored offsets, and its publishers' sequences.
func getTracking(r *request) (answer, error) {
	found := map[string]map[text.Name]uint64{"offsets": {}, "writers": {}}
	err := r.asClient(func(client *broker.Conn) error {
		offsets, sequences, err := client.Tracking(r.ctx, r.name("queue"))
		for kind, all := range map[string][]stream.Named{"offsets": offsets, "writers": sequences} {
			for _, named := range all {
				found[kind][text.Name(named.Name)] = named.Value
			}
		}
		return err
	})
	if err != nil {
		return answer{}, err
	}
	return one(r, found)
}

func (c *consumerInfo) describeReading(r *activity.Reading, stream *queue.Counts) {
	c.readingInfo = &readingInfo{Offset: r.Offset, Group: text.Name(r.Group)}
	if c.Active = r.Active; r.Active {
		c.Lag = new(r.Lag(stream))
	}
	if r.Group != "" {
		c.Status = map[bool]string{true: "single_active", false: waiting}[r.Active]
	}
}
