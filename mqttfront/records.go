package mqttfront

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/trefoil-mq/trefoil/broker"
	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/message"
	"github.com/trefoil-mq/trefoil/internal/mqtt"
	"github.com/trefoil-mq/trefoil/internal/queue"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// records is what one session keeps in its vhost's store. A key begins with a digest of the client id.
//
//	CLIENT.in.PACKET    | the key by which queues know the publish 16 | digest of the publish 8 |   from before it is routed until its PUBREL
//	CLIENT.out.PACKET   | queue 8 | message 8 |                                                     from before its PUBLISH until its PUBCOMP
//	CLIENT.exists       | 1 |                                                                       while the session has no queue
type records struct {
	store  broker.Store
	prefix string
}

// keptRecords is all of them.
type keptRecords struct {
	keys   []string
	marked bool
	in     map[uint16]*received
	out    map[uint16]broker.Identity
}

const (
	inWord, outWord, markWord = "in.", "out.", "exists"
	// recordLifetime is how long a record outlasts a client that never comes back.
	recordLifetime = queue.OnceFor
)

var (
	le           = binary.LittleEndian
	errStoreFull = mqtt.Errorf(mqtt.QuotaExceeded, "queue '%s' is full, so nothing more can be passed at QoS 2", topology.SessionStore)
)

func (c *connection) records() records { return recordsOf(c.Core, c.clientID) }

func recordsOf(conn *broker.Conn, clientID string) records {
	digest := sha256.Sum256([]byte(clientID))
	return records{conn.Store(topology.SessionStore), hex.EncodeToString(digest[:16]) + "."}
}

func (r records) key(word string, packet uint16) string {
	return r.prefix + word + strconv.Itoa(int(packet))
}

func record(key string, body []byte, lifetime time.Duration) message.Message {
	view := message.View{Flags: amqp.FlagExpiration, Expiration: strconv.AppendInt(nil, lifetime.Milliseconds(), 10)}
	return message.Message{Key: []byte(key), Properties: view.Append(nil), Body: body}
}

func (r records) ofReceived(packet uint16, p *received) message.Message {
	return record(r.key(inWord, packet), le.AppendUint64(slices.Clone(p.once.Key[:]), p.digest), recordLifetime)
}

func (r records) ofSent(packet uint16, m broker.Identity) message.Message {
	return record(r.key(outWord, packet), le.AppendUint64(le.AppendUint64(nil, uint64(m.Queue)), uint64(m.Message)), recordLifetime)
}

func (r records) write(ctx context.Context, all []message.Message) error {
	outcomes, err := r.store.Keep(ctx, all...)
	if slices.Contains(outcomes, queue.Refused) {
		return errStoreFull
	}
	return err
}

func (r records) remove(ctx context.Context, keys ...string) error {
	empty := make([]message.Message, len(keys))
	for i, key := range keys {
		empty[i].Key = []byte(key)
	}
	return r.write(ctx, empty)
}

// mark reports false if the store is full. The client is then told next time that its session is gone.
func (r records) mark(ctx context.Context, lifetime time.Duration) (bool, error) {
	outcomes, err := r.store.Keep(ctx, record(r.prefix+markWord, []byte{1}, min(lifetime, MaxSessionExpiry)))
	return err == nil && outcomes[0] == queue.Stored, err
}

func (r records) unmark(ctx context.Context) error { return r.remove(ctx, r.prefix+markWord) }

func (r records) load(ctx context.Context) (kept keptRecords, _ error) {
	for match := r.store.Match(r.prefix + "#"); !match.Done(); {
		found, err := match.Next(ctx, queue.MaxMatched, maxStagedBytes)
		if err != nil {
			return kept, err
		}
		for _, m := range found {
			kept.keys = append(kept.keys, string(m.Key))
			kept.add(strings.TrimPrefix(string(m.Key), r.prefix), m.Body)
		}
	}
	return kept, nil
}

func (k *keptRecords) add(name string, body []byte) {
	const keySize = len(queue.Key{})
	_, number, _ := strings.Cut(name, ".")
	packet, _ := strconv.ParseUint(number, 10, 16)
	if k.in == nil {
		k.in, k.out = map[uint16]*received{}, map[uint16]broker.Identity{}
	}
	switch {
	case name == markWord:
		k.marked = true
	case strings.HasPrefix(name, inWord) && len(body) == keySize+8:
		k.in[uint16(packet)] = &received{once: broker.Once{Key: queue.Key(body), Repeat: true}, digest: le.Uint64(body[keySize:]), inherited: true}
	case strings.HasPrefix(name, outWord) && len(body) == 16:
		k.out[uint16(packet)] = broker.Identity{Queue: ids.Queue(le.Uint64(body)), Message: queue.MessageID(le.Uint64(body[8:]))}
	}
}
