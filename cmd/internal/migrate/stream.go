package migrate

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/cespare/xxhash/v2"
	"google.golang.org/protobuf/proto"

	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/link"
	"github.com/trefoil-mq/trefoil/internal/pb/backuppb"
	"github.com/trefoil-mq/trefoil/internal/stream"
	"github.com/trefoil-mq/trefoil/internal/text"
	"github.com/trefoil-mq/trefoil/links/client"
	"github.com/trefoil-mq/trefoil/links/transfer"
)

// A stream is copied and stays at its source. Its chunks go in as those of a backup do, so they keep their offsets
// and times, and the destination remembers how far it has come.

// streamCopy is one attempt at that.
type streamCopy struct {
	*move
	batch   backuppb.Batch
	bytes   int
	reached struct{ Position, Offset uint64 }
}

// copyStream brings over what the stream has now, and then its stored offsets.
func (m *move) copyStream(ctx context.Context) {
	for {
		err := (&streamCopy{move: m}).run(ctx)
		if err == nil || ctx.Err() != nil {
			return
		}
		if !m.retry(ctx, err) {
			m.failure = err
			return
		}
	}
}

func (c *streamCopy) run(ctx context.Context) error {
	// These first: an offset that is stored meanwhile may be of a message that is not copied.
	tracking, trackingErr := get[struct{ Offsets, Writers map[text.Name]uint64 }](ctx, c.plan.Source, "type=all", "stream", string(c.queue.VHost), string(c.queue.Name), "tracking")
	if trackingErr != nil && temporary(trackingErr) {
		return trackingErr
	}
	if err := c.flush(ctx); err != nil {
		return err
	}
	if err := c.copyChunks(ctx); err != nil {
		return err
	}
	for question, all := range map[stream.Question]map[text.Name]uint64{stream.StoredOffset: tracking.Offsets, stream.Sequence: tracking.Writers} {
		for _, name := range slices.Sorted(maps.Keys(all)) {
			if err := c.add(ctx, &stream.Saved{Question: question, Named: stream.Named{Name: string(name), Value: all[name]}}); err != nil {
				return err
			}
		}
	}
	if err := c.commit(ctx); err != nil || trackingErr == nil {
		return err
	}
	return errs.New(errs.Invalid, "its stored offsets cannot be listed: enable the plugin rabbitmq_stream_management (%v)", trackingErr)
}

func (c *streamCopy) copyChunks(ctx context.Context) error {
	uri := c.plan.streams
	uri.User, uri.Password, uri.VHost = c.plan.Source.uri.User, c.plan.Source.uri.Password, string(c.queue.VHost)
	source, err := client.DialStream(ctx, uri, name)
	if err != nil {
		return fmt.Errorf("the stream protocol at %s (--from-stream gives another address): %w", uri.Address, err)
	}
	defer source.Close()
	end, err := source.End(string(c.queue.Name))
	next := c.reached.Offset
	if c.copied = false; err == nil && next < end {
		err = source.Subscribe(string(c.queue.Name), next)
	}
	for err == nil && next < end {
		var saved stream.Saved
		if saved.Chunk, err = source.Next(); err == nil && saved.Chunk.First >= next {
			for i := range saved.Chunk.Filter { // The source does not tell its filter values, so every reader gets the chunk.
				saved.Chunk.Filter[i] = 0xff
			}
			next, err = saved.Chunk.End(), c.add(ctx, &saved)
		}
	}
	if err == nil {
		err = c.commit(ctx)
	}
	c.copied = err == nil
	return err
}

func (c *streamCopy) add(ctx context.Context, saved *stream.Saved) error {
	payload := saved.Append(nil)
	c.batch.Messages = append(c.batch.Messages, &backuppb.Message{Payload: payload, Records: saved.Chunk.Records})
	if c.bytes += len(payload); c.bytes < maxBatchBytes {
		return nil
	}
	return c.flush(ctx)
}

// commit is flush, and waits until all is stored.
func (c *streamCopy) commit(ctx context.Context) error {
	if err := c.flush(ctx); err != nil {
		return err
	}
	return c.flush(ctx)
}

// flush sends the batch, and hears how far the stream had come before it.
func (c *streamCopy) flush(ctx context.Context) error {
	request, err := proto.Marshal(&c.batch)
	if err != nil {
		return err
	}
	source := xxhash.Sum64String(cmp.Or(c.plan.sourceID, c.plan.Source.URL.Host)) | 1
	answer, err := c.plan.Destination.Call(ctx, http.MethodPost, []string{"restore", string(c.queue.VHost), string(c.queue.Name)}, fmt.Sprintf("source=%d&claim=true", source), request)
	if err == nil {
		err = json.Unmarshal(answer, &c.reached)
	}
	if err == nil && c.reached.Position < c.batch.Position {
		err = errs.New(errs.Failed, "a node went away with a part of the stream")
	}
	if err != nil {
		return err
	}
	var records int
	for _, m := range c.batch.Messages {
		records += int(m.Records)
	}
	c.observe(transfer.Progress{Confirmed: records})
	c.batch.Position, c.batch.Messages, c.bytes = c.reached.Position+uint64(len(c.batch.Messages)), nil, 0
	return nil
}

// locateStreams finds the source's stream protocol, and leaves the address empty if it has none.
func (p *Plan) locateStreams(ctx context.Context) error {
	b, given := p.Source, strings.TrimSpace(p.StreamAddress)
	ports, err := b.ports(ctx)
	secure := ports["stream/ssl"] != 0 && (b.URL.Scheme == "https" || ports["stream"] == 0)
	address, isTLS := strings.CutPrefix(given, "rabbitmq-stream+tls://")
	switch p.streams.Address = strings.TrimPrefix(address, "rabbitmq-stream://"); {
	case given != "":
		secure = isTLS
	case secure:
		p.streams.Address = net.JoinHostPort(b.URL.Hostname(), strconv.Itoa(ports["stream/ssl"]))
	case ports["stream"] != 0:
		p.streams.Address = net.JoinHostPort(b.URL.Hostname(), strconv.Itoa(ports["stream"]))
	}
	host, _, malformed := net.SplitHostPort(p.streams.Address)
	if malformed != nil && given != "" {
		return errs.New(errs.Invalid, "--from-stream is no address: write it like host:5552 or rabbitmq-stream+tls://host:5551")
	}
	if secure {
		p.streams.TLS = &link.TLS{Authorities: b.Authorities, ServerName: host}
	}
	return err
}

// streamObstacle says why streams cannot be copied, or is "".
func (p *Plan) streamObstacle() string {
	switch {
	case p.ToRabbitMQ:
		return "it is a stream, whose offsets RabbitMQ cannot be given"
	case p.streams.Address == "":
		return "it is a stream, and the source does not listen for the stream protocol: enable the plugin rabbitmq_stream"
	}
	return ""
}
