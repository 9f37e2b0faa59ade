package bench

import (
	"bytes"
	"context"
	"encoding/hex"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"time"
)

// publisher is one connection's publishing. A slot is taken for each publish and freed by its confirm.
type publisher struct {
	*run
	*client
	slots chan struct{}
}

// startPublishers publishes on every node while more holds for the message's number in the run.
// The function that it returns waits for the last confirm. A failure ends ctx.
func (r *run) startPublishers(ctx context.Context, more func(number int) bool) (wait func()) {
	var publishers sync.WaitGroup
	for i, t := range r.targets {
		publishers.Go(func() {
			c, err := t.dial(ctx)
			if err != nil {
				r.fail(err)
				return
			}
			p := publisher{run: r, client: c, slots: make(chan struct{}, r.InFlight)}
			p.work(ctx, i, more)
		})
	}
	return publishers.Wait
}

func (p publisher) work(ctx context.Context, first int, more func(number int) bool) {
	if err := p.call(method(confirmSelect).u8(0)); err != nil {
		p.fail(err)
		return
	}
	finished, read := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(read)
		err := p.readConfirms()
		select {
		case <-finished:
		default:
			p.fail(err)
		}
	}()
	p.publish(ctx, first, more)
	for range p.InFlight {
		p.takeSlot(ctx)
	}
	close(finished)
	p.close()
	<-read
}

func (p publisher) publish(ctx context.Context, first int, more func(number int) bool) {
	header, keyDigits := p.contentHeader()
	var methods []fields
	for _, key := range p.queues {
		methods = append(methods, method(basicPublish).u16(0).short(p.exchange).short(key).u8(0))
	}
	body, began := bytes.Clone(p.filler), time.Since(p.epoch)
	sent := 0
	if p.Rate > 0 { // Paced publishers would otherwise reach each queue together.
		sent = first * len(methods) / len(p.targets)
	}
	for number := first; more(number); sent, number = sent+1, number+len(p.targets) {
		stamp := uint64(p.awaitTurn(ctx, began, number))
		if !p.takeSlot(ctx) {
			return
		}
		be.PutUint64(body, stamp)
		p.checksum.Add(stamp * uint64(p.copies()))
		p.send(frameMethod, 1, methods[sent%len(methods)])
		if p.Keys > 0 {
			var key [4]byte
			be.PutUint32(key[:], rand.Uint32N(uint32(p.Keys)))
			hex.Encode(keyDigits, key[:])
		}
		p.send(frameHeader, 1, header)
		for part := range slices.Chunk(body, p.frameMax-frameOverhead) {
			p.send(frameBody, 1, part)
		}
	}
}

// contentHeader also returns the place in it for a message's key, if the run has keys.
func (p publisher) contentHeader() (header fields, keyDigits []byte) {
	const basicClass, hasHeaders, hasDeliveryMode, persistent, digits = 60, 0x2000, 0x1000, 2, "00000000"
	header = fields{}.u16(basicClass).u16(0).u64(uint64(p.Size))
	if p.Keys == 0 {
		return header.u16(hasDeliveryMode).u8(persistent), nil
	}
	header = header.u16(hasHeaders | hasDeliveryMode).table(fields{}.short(keyHeader).u8('S').long(digits)).u8(persistent)
	return header, header[len(header)-1-len(digits):][:len(digits)]
}

// awaitTurn gives the time from which a message's latency counts. For a message that is behind its
// schedule that is when it was due, or a stall would hide every delay but the first.
func (p publisher) awaitTurn(ctx context.Context, began time.Duration, number int) time.Duration {
	now := time.Since(p.epoch)
	if p.Rate == 0 {
		return now
	}
	due := began + time.Duration(float64(number)/float64(p.Rate)*float64(time.Second))
	if due <= now {
		return due
	}
	_ = p.out.Flush() // The reader learns why a connection broke.
	sleep(ctx, due-now)
	return time.Since(p.epoch)
}

func (p publisher) takeSlot(ctx context.Context) bool {
	select {
	case p.slots <- struct{}{}:
		return true
	default:
	}
	_ = p.out.Flush() // The reader learns why a connection broke.
	select {
	case p.slots <- struct{}{}:
		return true
	case <-ctx.Done():
		return false
	}
}

func (p publisher) readConfirms() error {
	var tags confirmedTags
	for {
		_, id, payload, err := p.next()
		switch {
		case err != nil:
			return err
		case id == basicNack:
			return errors.New("the broker refused a publish: see its log and its policies")
		case id != basicAck:
			continue
		case len(payload) < 13:
			return errNotAMQP
		}
		const multiple = 1
		fresh := tags.add(be.Uint64(payload[4:]), payload[12]&multiple != 0)
		if fresh > len(p.slots) {
			return errors.New("the broker confirmed a message that was not published")
		}
		p.confirmed.Add(int64(fresh))
		for range fresh {
			<-p.slots
		}
	}
}

// confirmedTags follows confirms, which may come out of order and may overlap.
type confirmedTags struct {
	floor uint64          // Every tag up to here is confirmed.
	early map[uint64]bool // Tags above the floor that were confirmed singly.
}

// add says how many messages a confirm covers that none covered before.
func (c *confirmedTags) add(tag uint64, multiple bool) (fresh int) {
	switch {
	case tag <= c.floor:
	case tag == c.floor+1:
		c.floor, fresh = tag, 1
	case multiple:
		fresh = int(tag - c.floor)
		for early := range c.early {
			if early <= tag {
				delete(c.early, early)
				fresh--
			}
		}
		c.floor = tag
	case !c.early[tag]:
		if c.early == nil {
			c.early = map[uint64]bool{}
		}
		c.early[tag], fresh = true, 1
	}
	for ; c.early[c.floor+1]; c.floor++ {
		delete(c.early, c.floor+1)
	}
	return fresh
}
