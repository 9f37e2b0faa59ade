package metrics

import (
	"slices"

	"github.com/trefoil-mq/trefoil/internal/queue"
)

// streams reports the lag of this node's readers, and with perObject that of each and the ends of the streams that it speaks for.
func (s *scrape) streams(queues []subject, perObject bool) {
	var readers, worst uint64
	for _, c := range s.Stats.LocalReaders() {
		q, state := s.Table.QueueByID(c.Queue), s.Stats.Queues.Now()
		if q == nil {
			continue
		}
		counts := state.Of(q).Counts
		lag := c.Reading.Lag(&counts)
		if readers, worst = readers+1, max(worst, lag); perObject && c.Reading.Active {
			s.gauge("trefoil_stream_consumer_offset_lag", "Offsets between a reader and the end of its stream.", lag,
				"vhost", q.VHost, "queue", q.Name, "connection", c.Connection, "consumer", c.Name)
		}
	}
	s.gauge("rabbitmq_stream_consumers", "Readers of streams on this node.", readers)
	s.gauge("rabbitmq_stream_consumer_max_offset_lag", "The most offsets that one of them is behind.", worst)
	if perObject {
		s.each(slices.DeleteFunc(slices.Clone(queues), func(q subject) bool { return !q.IsStream() }), "trefoil_", streamSeries)
	}
}

var streamSeries = []series{
	count(gauge, "stream_first_offset", "The oldest offset that the stream keeps.", func(c *queue.Counts) uint64 { return c.FirstOffset }),
	count(gauge, "stream_next_offset", "The offset that its next message gets.", func(c *queue.Counts) uint64 { return c.NextOffset }),
	count(gauge, "stream_segments", "Its files on each replica.", func(c *queue.Counts) uint64 { return c.Segments }),
}
