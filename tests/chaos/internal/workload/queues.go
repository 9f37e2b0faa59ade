package workload

import (
	"math/rand/v2"
	"strconv"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/trefoil-mq/trefoil/tests/chaos/internal/history"
)

// The queues, each with a part of the broker to exercise.
const (
	shared   = "shared"   // Has a consumer on every node.
	left     = "left"     // Gets the fanout.
	right    = "right"    // Gets the fanout too, and is of type quorum.
	retried  = "retried"  // Its consumers requeue some messages and reject others.
	expiring = "expiring" // Has no consumer, so all its messages expire.
	dead     = "dead"     // Takes the dead letters of both.
	sleepy   = "sleepy"   // Has a consumer, and so little traffic that it sleeps.
	backlog  = "backlog"  // Is read only at the end, so its messages pin old segments.
	probed   = "probed"   // Is reached through bindings that were made a moment before.
	bulk     = "bulk"     // Takes the bursts.
	delayed  = "delayed"  // Its messages are published with a delay.
	pausing  = "pausing"  // Its consumer requeues messages, which then pause.
	unique   = "unique"   // Deduplicates, and is sent most keys several times, through any nodes.
	parked   = "parked"   // Has no consumer, and is replayed through every node.
	replayed = "replayed" // Takes those replays.
	ordered  = "ordered"  // Is ordered by account and shared by tenant. It has a consumer on every node, which requeues some.

	log = "log" // Is a stream, with a reader on every node.

	shovelled = "shovelled" // Has no consumer but a shovel.
	carried   = "carried"   // Is that shovel's destination.
	collected = "collected" // Stands for the queue that a federation link keeps behind the exchange origin.
	federated = "federated" // Is bound to the exchange mirror, which that link feeds.
)

// The exchanges.
const (
	fanout = "fanout"
	probes = "probes"
	origin = "origin"
	mirror = "mirror"
)

var queues = []history.Queue{
	{Name: shared}, {Name: left}, {Name: right}, {Name: dead}, {Name: sleepy}, {Name: backlog}, {Name: probed}, {Name: bulk},
	{Name: retried, DeadLetter: dead},
	{Name: expiring, DeadLetter: dead, TTL: 700 * time.Millisecond},
	{Name: delayed}, {Name: unique}, {Name: replayed},
	{Name: pausing, Retry: 400 * time.Millisecond},
	{Name: parked, DeadLetter: replayed, Replayed: true},
	{Name: ordered, Ordered: true}, {Name: log, Stream: true},
	{Name: shovelled, DeadLetter: carried, Replayed: true}, {Name: carried},
	{Name: collected, DeadLetter: federated, Replayed: true}, {Name: federated},
}

const (
	// longestDelay lets messages wait through a fault.
	longestDelay = 3 * time.Second
	// A deduplication key is the number of a tick among the last keyTicks, which span most faults.
	keyTicks = 400
	// One tenant of the ordered queue floods it with this many messages now and then, over floodAccounts.
	floodSize, floodAccounts = 200, 50
	floodPause               = 4 * time.Second
)

// An order is a publish that a publisher is asked to make.
type order struct {
	exchange, key   string
	routes          []string // The queues that it must reach.
	size            int
	delay           time.Duration
	uniqueKey       string
	account, tenant string
}

func toQueue(queue string, size int) order {
	return order{key: queue, routes: []string{queue}, size: size}
}

// randomOrder draws from the steady traffic.
func randomOrder(random *rand.Rand, now time.Duration, links bool) order {
	size := random.IntN(512)
	if random.IntN(100) == 0 {
		size = random.IntN(maxBody)
	}
	choices := []string{shared, shared, shared, fanout, fanout, retried, retried, expiring, backlog, delayed, pausing, unique, unique, parked, ordered, ordered}
	if links {
		choices = append(choices, shovelled, origin, log, log)
	}
	target := choices[random.IntN(len(choices))]
	o := toQueue(target, size)
	switch target {
	case fanout:
		o = order{exchange: fanout, routes: []string{left, right}, size: size}
	case origin:
		o = order{exchange: origin, routes: []string{collected}, size: size}
	case delayed:
		o.delay = time.Duration(1+random.Int64N(longestDelay.Milliseconds())) * time.Millisecond
	case unique:
		o.uniqueKey = strconv.Itoa(max(0, int(now/tick)-random.IntN(keyTicks)))
	case ordered:
		o = toAccount("quiet"+strconv.Itoa(random.IntN(2)), random.IntN(3), size)
	}
	return o
}

func toAccount(tenant string, account, size int) order {
	o := toQueue(ordered, size)
	o.tenant, o.account = tenant, tenant+"-"+strconv.Itoa(account)
	return o
}

func (w *Workload) declare(ch *amqp.Channel) error {
	for exchange, kind := range map[string]string{fanout: "fanout", probes: "direct", origin: "fanout", mirror: "fanout"} {
		if err := ch.ExchangeDeclare(w.name(exchange), kind, true, false, false, false, nil); err != nil {
			return err
		}
	}
	for _, q := range w.History().Queues {
		arguments := amqp.Table{}
		if q.Name == right {
			arguments["x-queue-type"] = "quorum"
		}
		if q.Stream {
			arguments["x-queue-type"], arguments["x-stream-max-segment-size-bytes"] = "stream", 256<<10
		}
		if q.TTL > 0 {
			arguments["x-message-ttl"] = q.TTL.Milliseconds()
		}
		if q.Name == unique {
			arguments["x-message-deduplication"] = true
		}
		if q.Ordered {
			arguments["x-order-by"], arguments["x-share-by"], arguments["x-share-limit"] = "header:account", "header:tenant", shareLimit
		}
		if q.Retry > 0 {
			arguments["x-delayed-retry-min"], arguments["x-delayed-retry-max"] = q.Retry.Milliseconds(), q.Retry.Milliseconds()
		}
		if q.DeadLetter != "" && !q.Replayed {
			arguments["x-dead-letter-exchange"] = ""
			arguments["x-dead-letter-routing-key"] = w.name(q.DeadLetter)
		}
		if _, err := ch.QueueDeclare(w.name(q.Name), true, false, false, false, arguments); err != nil {
			return err
		}
	}
	for queue, exchange := range map[string]string{left: fanout, right: fanout, federated: mirror} {
		if err := ch.QueueBind(w.name(queue), "", w.name(exchange), false, nil); err != nil {
			return err
		}
	}
	return nil
}

// name returns the broker's name for a queue or exchange of the history.
func (w *Workload) name(name string) string {
	if name == "" {
		return "" // The default exchange.
	}
	return w.prefix + name
}
