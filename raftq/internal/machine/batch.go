package machine

import (
	"fmt"
	"slices"

	"github.com/trefoil-mq/trefoil/internal/format"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/queue"
)

// Batch collects one sender's commands. The zero value is ready to use.
type Batch struct {
	// Format is the level at which commands are written. Zero is the first.
	Format  format.Level
	encoded []byte // empty, or room for the header and then the commands
}

// BatchHeader places a batch in its sender's conversation with the queue.
type BatchHeader struct {
	Sender     ids.Sender
	Sequence   uint64 // from 1
	EventsSeen uint64 // the queue may forget the sender's events up to this one
}

// Request pairs a command with its Replied event. The sender chooses it.
type Request uint64

// The first byte of a command. The values are stored.
const (
	opPublish = 1 + iota
	opSettle
	opSetLimit
	opConsume
	opCancel
	opGet
	opPurge
	opInspect
	opClose
	opFlush
	opBrowse
	opRemove
	opTake
	opPublishOptions // This and the rest need the second level.
	opUnpark
	opRestore
	opAppend
	opAsk
)

// The flags of a control command. The values are stored.
const (
	controlExclusive = 1 << iota
	controlIfUnused
	controlIfEmpty
	controlFlags = 1<<iota - 1
)

const (
	batchHeaderSize     = 1 + 4 + senderSize + 8 + 8
	settleHeaderSize    = 1 + 1 + 4
	selectionHeaderSize = 1 + 8 + 4
	controlSize         = 1 + 1 + 8 + 8 + 4 + 4
)

// Grow makes room for n more bytes of commands.
func (b *Batch) Grow(n int) {
	if len(b.encoded) == 0 {
		b.encoded = make([]byte, batchHeaderSize, batchHeaderSize+n)
		return
	}
	b.encoded = slices.Grow(b.encoded, n)
}

// Len is the number of bytes that Seal would return.
func (b *Batch) Len() int { return max(len(b.encoded), batchHeaderSize) }

// Empty reports whether the batch has no commands.
func (b *Batch) Empty() bool { return len(b.encoded) <= batchHeaderSize }

// HasCommands is false for a sealed batch that only reports the events that its sender has seen.
func HasCommands(item []byte) bool { return len(item) > batchHeaderSize }

// Seal returns the batch as an item of an entry, and leaves b empty.
//
//	| itemBatch 1 | length of the item 4 | node 8 | incarnation 8 | sequence 8 | events seen 8 | commands |
func (b *Batch) Seal(h BatchHeader) []byte {
	b.Grow(0)
	item := b.encoded
	b.encoded = nil
	header := le.AppendUint32(append(item[:0], itemBatch), uint32(len(item)))
	header = le.AppendUint64(appendSender(header, h.Sender), h.Sequence)
	le.PutUint64(item[len(header):], h.EventsSeen)
	return item
}

// PeekBatch returns the header of a sealed batch. It checks the length but not the commands.
func PeekBatch(item []byte) (BatchHeader, error) {
	if len(item) == 0 || item[0] != itemBatch || itemSize(item) != len(item) {
		return BatchHeader{}, fmt.Errorf("%w: %d bytes that are not one batch", ErrMalformed, len(item))
	}
	return decodeBatchHeader(item), nil
}

func decodeBatchHeader(item []byte) BatchHeader {
	return BatchHeader{
		Sender:     decodeSender(item[5:]),
		Sequence:   le.Uint64(item[5+senderSize:]),
		EventsSeen: le.Uint64(item[5+senderSize+8:]),
	}
}

// Publish adds a message whose payload is head followed by body.
func (b *Batch) Publish(meta queue.Meta, head, body []byte) {
	b.Grow(maxRecordHeaderSize + len(head) + len(body))
	b.encoded = appendRecord(b.encoded, b.Format, &meta, head, body)
}

// Settle says what becomes of messages that the sender holds. Others are ignored.
//
//	| opSettle 1 | settlement 1 | count 4 | count × message id 8 |
func (b *Batch) Settle(how queue.Settlement, messages []queue.MessageID) {
	b.Grow(settleHeaderSize + 8*len(messages))
	b.encoded = appendIDs(append(b.encoded, opSettle, byte(how)), messages)
}

func appendIDs(dst []byte, messages []queue.MessageID) []byte {
	dst = le.AppendUint32(dst, uint32(len(messages)))
	for _, id := range messages {
		dst = le.AppendUint64(dst, uint64(id))
	}
	return dst
}

// Browse lists up to limit messages in these states whose ids are above after.
func (b *Batch) Browse(r Request, after queue.MessageID, states queue.State, limit uint32) {
	b.add(control{op: opBrowse, request: r, consumer: queue.ConsumerID(after), limit: limit, priority: int32(states)})
}

// Remove discards those of the messages that nobody holds.
func (b *Batch) Remove(r Request, messages []queue.MessageID) { b.addSelection(opRemove, r, messages) }

// Take makes the sender hold those of the messages that nobody holds, and lists them.
func (b *Batch) Take(r Request, messages []queue.MessageID) { b.addSelection(opTake, r, messages) }

// Unpark returns those of the messages that are parked to their places, and lists them.
func (b *Batch) Unpark(r Request, messages []queue.MessageID) { b.addSelection(opUnpark, r, messages) }

// addSelection encodes a request that names messages.
//
//	| op 1 | request 8 | count 4 | count × message id 8 |
func (b *Batch) addSelection(op byte, r Request, messages []queue.MessageID) {
	b.Grow(selectionHeaderSize + 8*len(messages))
	b.encoded = appendIDs(le.AppendUint64(append(b.encoded, op), uint64(r)), messages)
}

func decodeSelection(command []byte) (r Request, messages []queue.MessageID) {
	for list := command[selectionHeaderSize:]; len(list) > 0; list = list[8:] {
		messages = append(messages, queue.MessageID(le.Uint64(list)))
	}
	return Request(le.Uint64(command[1:])), messages
}

// SetLimit changes how many messages a consumer may hold.
func (b *Batch) SetLimit(consumer queue.ConsumerID, limit uint32) {
	b.add(control{op: opSetLimit, consumer: consumer, limit: limit})
}

// Consume adds a consumer. The reply precedes its deliveries.
func (b *Batch) Consume(r Request, consumer queue.ConsumerID, options queue.ConsumerOptions) {
	b.add(control{
		op: opConsume, request: r, consumer: consumer,
		limit: options.Limit, priority: options.Priority, flags: flagIf(options.Exclusive, controlExclusive),
	})
}

// Cancel removes a consumer. Its sender goes on holding its messages.
func (b *Batch) Cancel(r Request, consumer queue.ConsumerID) {
	b.add(control{op: opCancel, request: r, consumer: consumer})
}

// Get takes the next ready message, if there is one.
func (b *Batch) Get(r Request) { b.add(control{op: opGet, request: r}) }

// Purge discards the ready, delayed and parked messages.
func (b *Batch) Purge(r Request) { b.add(control{op: opPurge, request: r}) }

// Inspect counts the ready messages and the consumers, and is a use of the queue.
func (b *Batch) Inspect(r Request) { b.add(control{op: opInspect, request: r}) }

// Close ends the queue, if it meets the conditions.
func (b *Batch) Close(r Request, ifUnused, ifEmpty bool) {
	b.add(control{op: opClose, request: r, flags: flagIf(ifUnused, controlIfUnused) | flagIf(ifEmpty, controlIfEmpty)})
}

// Flush only replies, after the events of all earlier commands.
func (b *Batch) Flush(r Request) { b.add(control{op: opFlush, request: r}) }

// control is any command of a fixed size. These are rare enough to share one layout, in which a
// browse keeps its starting id as the consumer and its states as the priority.
type control struct {
	op, flags byte
	request   Request
	consumer  queue.ConsumerID
	limit     uint32
	priority  int32
}

// add encodes a control command.
//
//	| op 1 | flags 1 | request 8 | consumer 8 | limit 4 | priority 4 |
func (b *Batch) add(c control) {
	b.Grow(controlSize)
	encoded := le.AppendUint64(append(b.encoded, c.op, c.flags), uint64(c.request))
	encoded = le.AppendUint32(le.AppendUint64(encoded, uint64(c.consumer)), c.limit)
	b.encoded = le.AppendUint32(encoded, uint32(c.priority))
}

func decodeControl(b []byte) control {
	return control{
		op:       b[0],
		flags:    b[1],
		request:  Request(le.Uint64(b[2:])),
		consumer: queue.ConsumerID(le.Uint64(b[10:])),
		limit:    le.Uint32(b[18:]),
		priority: int32(le.Uint32(b[22:])),
	}
}

// commandSize returns the length of the command that begins b, or 0 if that is not a whole, known one.
func commandSize(b []byte) int {
	switch op := b[0]; {
	case op == opPublish, op == opPublishOptions:
		return recordSize(b)
	case op == opSettle && len(b) >= settleHeaderSize && queue.Settlement(b[1]) < queue.Settlements:
		return sizeWithin(settleHeaderSize+8*uint64(le.Uint32(b[2:])), settleHeaderSize, b)
	case (op == opRemove || op == opTake || op == opUnpark) && len(b) >= selectionHeaderSize:
		return sizeWithin(selectionHeaderSize+8*uint64(le.Uint32(b[9:])), selectionHeaderSize, b)
	case op == opRestore && len(b) >= restoreHeaderSize:
		return sizeWithin(restoreHeaderSize+uint64(acceptedSize)*uint64(le.Uint32(b[9:])), restoreHeaderSize, b)
	case op == opAppend && len(b) >= appendHeaderSize:
		return sizeWithin(uint64(le.Uint32(b[1:])), appendHeaderSize+int(le.Uint16(b[5:])), b)
	case op == opAsk && len(b) >= askHeaderSize && knownAsk(b[1]):
		return sizeWithin(askHeaderSize+uint64(le.Uint16(b[askHeaderSize-2:])), askHeaderSize, b)
	case op >= opSetLimit && op <= opBrowse && len(b) >= controlSize && b[1]&^controlFlags == 0:
		return controlSize
	}
	return 0
}

// checkCommands checks the commands that run from offset at to the end of entry.
func checkCommands(entry []byte, at int) error {
	for at < len(entry) {
		size := commandSize(entry[at:])
		op := entry[at]
		if size == 0 || op >= opPublishOptions && format.Level(entry[0]) < format.Second || op == opPublishOptions && !decodeMeta(entry[at:], new(queue.Meta)) {
			return fmt.Errorf("%w: bad command at offset %d", ErrMalformed, at)
		}
		if (op == opPublish || op == opPublishOptions) && at > queue.MaxOffset {
			return fmt.Errorf("%w: a publish at offset %d, beyond what a message id can name", ErrMalformed, at)
		}
		at += size
	}
	return nil
}
