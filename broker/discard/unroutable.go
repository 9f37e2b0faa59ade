package discard

import (
	"context"
	"log/slog"
	"slices"
	"time"

	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

const (
	// MaxRecent is how many unroutable keys are kept. The one unseen for longest makes room.
	MaxRecent = 100
	// maxHeaderBytes bounds the headers kept with a key. Larger ones get no near misses.
	maxHeaderBytes = 4 << 10
	// nearMissLife is how long near misses stand before a repeat of their key has them looked for anew.
	nearMissLife = 5 * time.Second
	// The log gets a line every logPause at most, and one for the same key every relogPause.
	// Keys beyond the maxWaitingLogs that wait for their turn are left out.
	logPause       = time.Second
	relogPause     = time.Minute
	maxWaitingLogs = 8
)

// Key is a routing key that led nowhere.
type Key struct {
	VHost, Exchange, RoutingKey string
	Count                       uint64 // since it entered the list
	LastAt                      time.Time
	Headers                     []byte // of the latest message, as encoded fields
	NearMisses                  []NearMiss
}

// NearMiss is a topology.NearMiss that can travel between nodes.
type NearMiss struct {
	Source, Destination, Key string
	ToExchange               bool
	Arguments                []byte // encoded fields
	Differences              []string
	Detail                   string
}

type address struct{ vhost, exchange, key string }

// recentKey is under the ledger's mutex.
type recentKey struct {
	Key
	headers           []byte // of the latest message
	explained, logged time.Time
}

// Unroutable counts a message that no queue took. It keeps none of the slices.
func (l *Ledger) Unroutable(vhost string, exchange, key, headers []byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	s := l.promote(vhost, exchange, key)
	l.add(Line{vhost, Exchange, s.Exchange, Unroutable}, 1)
	l.remember(s, headers)
}

// RememberKey lists the key of a dead letter that no queue took. Its own queue counts the discard.
func (l *Ledger) RememberKey(vhost string, exchange, key, headers []byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.remember(l.promote(vhost, exchange, key), headers)
}

func (l *Ledger) remember(s *recentKey, headers []byte) {
	now := time.Now()
	s.Count, s.LastAt, s.headers = s.Count+1, now, s.headers[:0]
	if len(headers) <= maxHeaderBytes {
		s.headers = append(s.headers, headers...)
	}
	if now.Sub(s.logged) > relogPause {
		select {
		case l.toLog <- s:
			s.logged = now
		default:
		}
	}
}

// promote puts a key first in the list.
func (l *Ledger) promote(vhost string, exchange, key []byte) *recentKey {
	if known := l.byKey[address{vhost, string(exchange), string(key)}]; known != nil {
		l.recent.MoveToFront(known)
		return known.Value.(*recentKey)
	}
	if l.recent.Len() == MaxRecent {
		delete(l.byKey, l.recent.Remove(l.recent.Back()).(*recentKey).address())
	}
	s := &recentKey{Key: Key{VHost: vhost, Exchange: string(exchange), RoutingKey: string(key)}}
	l.byKey[s.address()] = l.recent.PushFront(s)
	return s
}

func (k *Key) address() address { return address{k.VHost, k.Exchange, k.RoutingKey} }

// Recent returns the unroutable keys, the latest first. Once ctx has ended it looks for no more
// near misses, and leaves those keys for the next call.
func (l *Ledger) Recent(ctx context.Context) (keys []Key) {
	var recent []*recentKey
	l.mu.Lock()
	for e := l.recent.Front(); e != nil; e = e.Next() {
		recent = append(recent, e.Value.(*recentKey))
	}
	l.mu.Unlock()
	for _, s := range recent {
		keys = append(keys, l.explain(ctx, s))
	}
	return keys
}

func (l *Ledger) explain(ctx context.Context, s *recentKey) Key {
	l.mu.Lock()
	key, headers, current := s.Key, slices.Clone(s.headers), s.LastAt.Sub(s.explained) < nearMissLife
	l.mu.Unlock()
	if key.Headers = headers; current || ctx.Err() != nil {
		return key
	}
	explanation, _ := l.routes.Explain(key.VHost, &topology.Routable{
		Exchange: []byte(key.Exchange), Key: []byte(key.RoutingKey), Properties: &amqp.Properties{Headers: headers},
	})
	key.NearMisses = nil
	for _, m := range explanation.NearMisses {
		key.NearMisses = append(key.NearMisses, NearMiss{
			Source: m.Source, Destination: m.Destination, Key: m.Key, ToExchange: m.ToExchange,
			Arguments: amqp.SetFields(nil, m.Arguments), Differences: m.Differences, Detail: m.Detail,
		})
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	s.NearMisses, s.explained = key.NearMisses, time.Now()
	return key
}

// Log writes unroutable keys to the logger until ctx ends.
func (l *Ledger) Log(ctx context.Context, logger *slog.Logger) {
	for {
		select {
		case s := <-l.toLog:
			key := l.explain(ctx, s)
			line := logger.With("vhost", key.VHost, "exchange", key.Exchange, "routing_key", key.RoutingKey, "count", key.Count)
			if len(key.NearMisses) > 0 {
				line = line.With("near_miss", key.NearMisses[0].Detail)
			}
			line.Warn("discarded a message that reached no queue")
		case <-ctx.Done():
			return
		}
		select {
		case <-time.After(logPause):
		case <-ctx.Done():
			return
		}
	}
}

// Merge joins the lists of several nodes into one, the latest first.
func Merge(lists ...[]Key) (merged []Key) {
	all := slices.Concat(lists...)
	slices.SortStableFunc(all, func(a, b Key) int { return b.LastAt.Compare(a.LastAt) })
	at := map[address]int{}
	for _, key := range all {
		if i, seen := at[key.address()]; seen {
			merged[i].Count += key.Count
		} else {
			at[key.address()], merged = len(merged), append(merged, key)
		}
	}
	return merged
}

// ForgetKeys drops the keys of vhosts that are gone, lest a later vhost of the same name show them.
func (l *Ledger) ForgetKeys(exists func(vhost string) bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for key, element := range l.byKey {
		if !exists(key.vhost) {
			l.recent.Remove(element)
			delete(l.byKey, key)
		}
	}
}
