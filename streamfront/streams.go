package streamfront

import (
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/trefoil-mq/trefoil/broker"
	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/stream"
	wire "github.com/trefoil-mq/trefoil/internal/streamframe"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// noLeader stands for the leader of a stream that cannot be found.
const noLeader = 0xffff

// argumentsOf gives a stream's settings, which come as text and without their x-, the types that AMQP would.
func argumentsOf(settings map[string]string) amqp.Table {
	arguments := tableOf(settings, "x-")
	for name, text := range arguments {
		if n, err := strconv.ParseInt(strings.TrimSpace(text.(string)), 10, 64); err == nil && topology.TakesNumber(name) {
			arguments[name] = n
		}
	}
	return arguments
}

func (c *connection) create(r *wire.Reader) error {
	if correlation, name, settings := r.U32(), r.Text(), r.Map(); !r.Failed {
		c.send(answer(wire.Create, correlation, c.wait("create a stream", func(ctx context.Context) error {
			return c.Core.CreateStream(ctx, name, argumentsOf(settings))
		})))
	}
	return nil
}

func (c *connection) delete(r *wire.Reader) error {
	if correlation, name := r.U32(), r.Text(); !r.Failed {
		c.send(answer(wire.Delete, correlation, c.wait("delete a stream", func(ctx context.Context) error {
			_, err := c.Core.Stream(ctx, name, topology.Configure)
			if err == nil {
				_, err = c.Core.DeleteQueue(ctx, name, false, false)
			}
			return err
		})))
	}
	return nil
}

func (c *connection) createSuperStream(r *wire.Reader) error {
	if correlation, name, streams, keys, settings := r.U32(), r.Text(), r.Texts(), r.Texts(), r.Map(); !r.Failed {
		c.send(answer(wire.CreateSuperStream, correlation, c.wait("create a super stream", func(ctx context.Context) error {
			if len(keys) != len(streams) {
				return errs.New(errs.Invalid, "a super stream has %d partitions, but %d binding keys", len(streams), len(keys))
			}
			partitions := make([]broker.Partition, len(streams))
			for i := range partitions {
				partitions[i] = broker.Partition{Stream: streams[i], Key: keys[i]}
			}
			return c.Core.CreateSuperStream(ctx, name, partitions, argumentsOf(settings))
		})))
	}
	return nil
}

func (c *connection) deleteSuperStream(r *wire.Reader) error {
	if correlation, name := r.U32(), r.Text(); !r.Failed {
		c.send(answer(wire.DeleteSuperStream, correlation, c.wait("delete a super stream", func(ctx context.Context) error {
			return c.Core.DeleteSuperStream(ctx, name)
		})))
	}
	return nil
}

func (c *connection) partitions(r *wire.Reader) error {
	correlation, name := r.U32(), r.Text()
	var streams []string
	err := c.wait("list partitions", func(ctx context.Context) error {
		partitions, err := c.Core.Partitions(ctx, name)
		for _, p := range partitions {
			streams = append(streams, p.Stream)
		}
		return err
	})
	c.send(answer(wire.Partitions, correlation, err).Texts(streams...))
	return nil
}

func (c *connection) route(r *wire.Reader) error {
	correlation, key, name := r.U32(), r.Text(), r.Text()
	var streams []string
	err := c.wait("route a key", func(ctx context.Context) (err error) {
		streams, err = c.Core.RouteToStreams(ctx, name, key)
		return err
	})
	c.send(answer(wire.Route, correlation, err).Texts(streams...))
	return nil
}

// metadata says where to dial for each stream. Its answer has no code of its own.
func (c *connection) metadata(r *wire.Reader) error {
	correlation, names, placement := r.U32(), r.Texts(), c.Core.Placement()
	var nodes []broker.Endpoint
	reference := func(node broker.Endpoint) uint16 {
		if !slices.Contains(nodes, node) {
			nodes = append(nodes, node)
		}
		return uint16(slices.Index(nodes, node))
	}
	streams := wire.Writer{}.Count(len(names))
	_ = c.wait("describe streams", func(ctx context.Context) error { // Each has its own code.
		for _, name := range names {
			q, err := c.Core.Stream(ctx, name)
			if streams = streams.Text(name).Code(codeOf(err)); err != nil {
				streams = streams.U16(noLeader).Count(0)
				continue
			}
			leader, others := placement.Find(ctx, q)
			streams = streams.U16(reference(leader)).Count(len(others))
			for _, other := range others {
				streams = streams.U16(reference(other))
			}
		}
		return nil
	})
	w := wire.Begin(nil, wire.Metadata|wire.Response).U32(correlation).Count(len(nodes))
	for i, node := range nodes {
		w = w.U16(uint16(i)).Text(node.Host).U32(uint32(node.Port))
	}
	c.send(w.Raw(streams.Fields()))
	return nil
}

// ask needs the right to read, and gives empty answers with an error.
func (c *connection) ask(in, name string, questions ...stream.Question) (answers []stream.Answer, err error) {
	if err = c.wait("answer a query", func(ctx context.Context) error {
		q, err := c.Core.Stream(ctx, in, topology.Read)
		if err == nil {
			answers, err = c.Core.Ask(ctx, q, name, questions...)
		}
		return err
	}); err != nil {
		answers = make([]stream.Answer, len(questions))
	}
	return answers, err
}

func (c *connection) stats(r *wire.Reader) error {
	correlation, name := r.U32(), r.Text()
	found, err := c.ask(name, "", stream.FirstOffset, stream.LastChunk, stream.LastChunk)
	w := answer(wire.Stats, correlation, err).Count(len(found))
	for i, key := range [...]string{"first_chunk_id", "last_chunk_id", "committed_chunk_id"} {
		if !found[i].Found {
			found[i].Value = 1<<64 - 1
		}
		w = w.Text(key).U64(found[i].Value)
	}
	c.send(w)
	return nil
}

func (c *connection) queryOffset(r *wire.Reader) error {
	correlation, name, in := r.U32(), r.Text(), r.Text()
	found, err := c.ask(in, name, stream.StoredOffset)
	if err == nil && !found[0].Found {
		err = fault{code: wire.NoOffset}
	}
	c.send(answer(wire.QueryOffset, correlation, err).U64(found[0].Value))
	return nil
}

// storeOffset has no answer, so a refusal shows only in the log.
func (c *connection) storeOffset(r *wire.Reader) error {
	if name, in, offset := r.Text(), r.Text(), r.U64(); !r.Failed {
		_ = c.wait("store an offset", func(ctx context.Context) error {
			if err := checkName(name); err != nil || name == "" {
				return err
			}
			return c.Core.StoreOffset(ctx, in, stream.Named{Name: name, Value: offset})
		})
	}
	return nil
}
