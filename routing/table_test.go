package routing

import (
	"bytes"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// furnished has exchanges x and hash, queue q bound to x, and an exclusive queue, mine.
func furnished(t *testing.T) (fixture, topology.Owner) {
	f := newFixture(t)
	owner := topology.Owner{Sender: f.begin(1), Connection: 1}
	mine := bind("x", "k", "mine")
	mine.Connection = owner
	f.apply(declareExchange("x", "direct", nil), declareExchange("hash", consistentHashType, nil),
		declareQueue("q"), declareExclusive("mine", owner), mine, bindWith("x", amqp.Table{"n": int8(1)}, "q"))
	return f, owner
}

func TestRefusalsChangeNothing(t *testing.T) {
	f, owner := furnished(t)
	queueWith := func(arguments amqp.Table) topology.Change {
		return topology.DeclareQueue{VHost: "/", Name: "new", Arguments: arguments}
	}
	const onDefault = "forbidden: operation not permitted on the default exchange"
	const locked = "locked: cannot obtain exclusive access to locked queue "
	before := f.export()
	for _, c := range []struct {
		change topology.Change
		want   string // how the text starts
	}{
		{topology.DeclareQueue{VHost: "other", Name: "q"}, "not found: vhost 'other' not found"},
		{topology.DeclareQueue{VHost: "/", Name: "q"},
			"invalid: inequivalent arg 'durable' for queue 'q' in vhost '/': received 'false' but current is 'true'"},
		{topology.DeclareQueue{VHost: "/", Name: "q", Durable: true, AutoDelete: true}, "invalid: inequivalent arg 'auto_delete'"},
		{declareExclusive("q", owner), locked + "'q'"},
		{topology.DeclareQueue{VHost: "/", Name: "mine", Connection: owner}, locked + "'mine'"},
		{declareExclusive("mine", topology.Owner{Sender: owner.Sender, Connection: 2}), locked + "'mine'"},
		{declareExclusive("new", topology.Owner{Sender: ids.Sender{Node: 9, Incarnation: 1}}), "disconnected"},
		{declareQueue(strings.Repeat("q", 256)), "invalid: queue name has 256 bytes, expected at most 255"},
		{queueWith(amqp.Table{"x-dead-letter-exchange": int8(1)}),
			"invalid: invalid type 'byte' for arg 'x-dead-letter-exchange' in queue 'new' in vhost '/'"},
		{queueWith(amqp.Table{"x-max-age": "1D"}),
			"invalid: invalid arg 'x-max-age' for queue 'new' in vhost '/' of queue type rabbit_classic_queue"},
		{queueWith(amqp.Table{"a": make([]byte, topology.MaxArgumentBytes)}), "invalid: arguments take 32775 bytes"},

		{declareExchange("", "direct", nil), onDefault},
		{declareExchange("amq.new", "direct", nil), "forbidden: exchange name 'amq.new' contains reserved prefix 'amq.*'"},
		{declareExchange("new", "odd", nil), "invalid: unknown exchange type 'odd'"},
		{declareExchange("x", "topic", nil),
			"invalid: inequivalent arg 'type' for exchange 'x' in vhost '/': received 'topic' but current is 'direct'"},
		{declareExchange("x", "direct", amqp.Table{"alternate-exchange": "y"}), "invalid: inequivalent arg 'alternate-exchange'"},
		{declareExchange("amq.rabbitmq.trace", "topic", nil), "invalid: inequivalent arg 'internal'"},
		{declareExchange("new", "direct", amqp.Table{"alternate-exchange": int32(1)}),
			"invalid: invalid type 'signedint' for arg 'alternate-exchange' in exchange 'new' in vhost '/'"},
		{declareExchange("new", consistentHashType, amqp.Table{"hash-property": "type"}), "invalid: Unsupported property: type"},
		{declareExchange("new", consistentHashType, amqp.Table{"hash-property": "timestamp", "hash-header": "h"}),
			"invalid: hash-header and hash-property are mutually exclusive"},
		{topology.DeleteExchange{VHost: "/"}, onDefault},
		{topology.DeleteExchange{VHost: "/", Name: "amq.topic"},
			"forbidden: deletion of system exchange 'amq.topic' in vhost '/' not allowed"},
		{topology.DeleteExchange{VHost: "/", Name: "x", IfUnused: true}, "invalid: exchange 'x' in vhost '/' in use"},

		{bind("", "k", "q"), onDefault},
		{bindExchange("x", "k", ""), onDefault},
		{topology.Unbind(bind("", "q", "q")), onDefault},
		{bind("absent", "k", "absent"), "not found: no exchange 'absent' in vhost '/'"},
		{bind("x", "k", "absent"), "not found: no queue 'absent' in vhost '/'"},
		{bindExchange("x", "k", "q"), "not found: no exchange 'q' in vhost '/'"},
		{bind("x", "k", "mine"), locked + "'mine'"},
		{topology.Unbind(bind("x", "k", "mine")), locked + "'mine'"},
		{bind("hash", "heavy", "q"), `invalid: The binding key must be an integer: <<"heavy">>`},
		{bind("hash", "0", "q"), "invalid: The binding key must be greater than 0"},
		{bindWith("amq.match", amqp.Table{"x-match": "most"}, "q"),
			`invalid: Invalid x-match field value <<"most">>; expected all, any, all-with-x, or any-with-x`},
		{bindWith("amq.match", amqp.Table{"x-match": true}, "q"),
			"invalid: Invalid x-match field type bool (value true); expected longstr"},
		{topology.SetMemberState{Node: 9, Draining: true}, "not found"},
	} {
		kinds := map[errs.Kind]string{errs.Forbidden: "forbidden", errs.Locked: "locked", errs.NotFound: "not found", errs.Invalid: "invalid", errs.Disconnected: "disconnected"}
		_, err := f.Apply(c.change)
		if got := fmt.Sprint(kinds[errs.KindOf(err)], ": ", err); !strings.HasPrefix(got, c.want) {
			t.Errorf("got  %s\nwant %s", got, c.want)
		}
	}
	if !bytes.Equal(f.export(), before) {
		t.Error("a refusal changed the table")
	}
}

func TestRepeatsKeepTheVersion(t *testing.T) {
	f, owner := furnished(t)
	durableExclusive := declareExclusive("mine", owner)
	durableExclusive.Durable = true
	version := f.Version()
	f.Watch(func(topology.Notice) { t.Error("a watcher was called") })
	for _, change := range []topology.Change{
		declareQueue("q"), durableExclusive,
		declareExchange("x", "direct", amqp.Table{"own": true}), declareExchange("amq.topic", "topic", nil),
		bindWith("x", amqp.Table{"n": int64(1)}, "q"),
		topology.Unbind(bind("x", "", "q")), topology.Unbind(bind("absent", "", "absent")),
		topology.DeleteExchange{VHost: "/", Name: "absent"}, topology.DeleteQueue{ID: 99},
		topology.ClearTombstones{Node: 1, Queues: []ids.Queue{99}}, topology.RemoveMember{Node: 9},
		topology.EndIncarnation{Sender: ids.Sender{Node: 1, Incarnation: 99}}, topology.SetMemberState{Node: 1},
	} {
		if result := f.apply(change); result.Changed || result.Version != version {
			t.Errorf("%#v gave %+v", change, result)
		}
	}
	if got := f.apply(declareQueue("q")).Queue; got != f.Queue("/", "q").ID {
		t.Errorf("declaring again gave queue %d", got)
	}
}

func TestBindingsDifferByArguments(t *testing.T) {
	f, _ := furnished(t)
	f.apply(bind("x", "", "q"), topology.Unbind(bindWith("x", amqp.Table{"n": int32(1)}, "q")))
	f.expect(message("x", ""), "q")
	f.apply(topology.Unbind(bind("x", "", "q")))
	f.expect(message("x", ""))
}

func TestBindingsDieWithEitherEnd(t *testing.T) {
	f, _ := furnished(t)
	f.apply(topology.DeleteQueue{ID: f.Queue("/", "q").ID}, declareQueue("q"))
	f.expect(message("x", ""))
	f.apply(bindExchange("amq.fanout", "", "x"), topology.DeleteExchange{VHost: "/", Name: "x"}, declareExchange("x", "direct", nil))
	f.expect(message("x", "k"))
	f.apply(bind("x", "k", "q"))
	f.expect(message("amq.fanout", "k"))
}

func TestAutoDeleteCascades(t *testing.T) {
	f := newFixture(t)
	f.queues("q", "other")
	f.apply(declareAutoDelete("near"), declareAutoDelete("far"), declareAutoDelete("shared"), declareAutoDelete("never bound"),
		bind("near", "", "q"), bindExchange("far", "", "near"), bindExchange("shared", "", "near"), bind("shared", "", "other"),
		bindExchange("near", "", "never bound"))
	f.apply(topology.Unbind(bindExchange("near", "", "never bound")), topology.DeleteQueue{ID: f.Queue("/", "q").ID})
	for name, remains := range map[string]bool{"near": false, "far": false, "shared": true, "never bound": true} {
		if (f.Exchange("/", name) != nil) != remains {
			t.Errorf("exchange %q: want remains = %v", name, remains)
		}
	}
}

func TestExclusiveQueuesEndWithTheirIncarnation(t *testing.T) {
	for name, end := range map[string]func(ids.Sender) topology.Change{
		"ended":      func(s ids.Sender) topology.Change { return topology.EndIncarnation{Sender: s} },
		"restarted":  func(s ids.Sender) topology.Change { return topology.BeginIncarnation{Node: s.Node} },
		"removed":    func(s ids.Sender) topology.Change { return topology.RemoveMember{Node: s.Node} },
		"cold start": func(ids.Sender) topology.Change { return topology.ColdStart{} },
	} {
		t.Run(name, func(t *testing.T) {
			f, owner := furnished(t)
			f.apply(declareExclusive("another node's", topology.Owner{Sender: f.begin(2)}))
			mine, version := f.Queue("/", "mine").ID, f.Version()
			if f.Ended(owner.Sender) || f.Ended(ids.Sender{Node: 1, Incarnation: ids.Incarnation(version + 1)}) {
				t.Error("a present or future incarnation counts as ended")
			}
			told := false
			f.Watch(func(n topology.Notice) {
				told = n.Members && slices.Contains(n.Queues, mine) && f.QueueByID(mine) == nil && f.Version() == version+1
			})
			f.apply(end(owner.Sender))
			if !told || !f.Ended(owner.Sender) {
				t.Errorf("told = %v, ended = %v", told, f.Ended(owner.Sender))
			}
			f.expect(message("x", "k", ""), "q")
			if (f.Queue("/", "another node's") == nil) != (name == "cold start") {
				t.Error("the other node's exclusive queue met the wrong fate")
			}
		})
	}
}

func TestColdStartKeepsOnlyWhatIsDurable(t *testing.T) {
	f, _ := furnished(t)
	f.apply(topology.DeclareQueue{VHost: "/", Name: "transient"}, bind("x", "", "transient"),
		topology.DeclareExchange{Exchange: topology.Exchange{VHost: "/", Name: "transient", Type: "fanout"}},
		bind("transient", "", "q"), bindExchange("amq.fanout", "", "transient"))
	if result := f.apply(topology.ColdStart{}); f.ColdStart() != result.Version {
		t.Errorf("cold start at %d, want %d", f.ColdStart(), result.Version)
	}
	f.expect(message("x", ""), "q")
	f.expect(message("amq.fanout", ""))
	if f.Queue("/", "transient") != nil || f.Exchange("/", "transient") != nil {
		t.Error("a transient object remains")
	}
}

func TestPlacementAndTombstones(t *testing.T) {
	f := newFixture(t)
	f.begin(2)
	f.begin(4)
	f.apply(declareQueue("q"), bind("amq.fanout", "", "q"))
	q := f.Queue("/", "q")
	move := topology.PlaceQueue{ID: q.ID, Was: q.Replicas, Replicas: []topology.Replica{{Node: 4}, q.Replicas[1], q.Replicas[2]}}
	moved := f.apply(move)
	routed, _ := f.Route("/", message("amq.fanout", ""), nil)
	if got := routed[0].Replicas[0]; got != (topology.Replica{Node: 4, Epoch: moved.Version}) || q.Replicas[0].Node != 1 {
		t.Errorf("the first replica is %+v, and was %+v", got, q.Replicas[0])
	}
	if f.apply(move).Changed {
		t.Error("a stale placement was applied")
	}
	for node, want := range map[ids.Node]load{1: {0, 0}, 2: {1, 0}, 4: {1, 1}} {
		if replicas, leads := f.Load(node); (load{replicas, leads}) != want {
			t.Errorf("node %d has %d replicas and leads %d", node, replicas, leads)
		}
	}
	for _, step := range []struct {
		change topology.Change
		awaits []ids.Node
	}{
		{topology.RemoveMember{Node: 2}, nil},
		{topology.DeleteQueue{ID: q.ID}, []ids.Node{4, 3}},
		{topology.RemoveMember{Node: 4}, []ids.Node{3}},
		{topology.ClearTombstones{Node: 3, Queues: []ids.Queue{q.ID}}, nil},
	} {
		f.apply(step.change)
		if stone, ok := f.Tombstone(q.ID); !reflect.DeepEqual(stone.Nodes, step.awaits) || ok != (step.awaits != nil) {
			t.Errorf("after %#v the tombstone awaits %v", step.change, stone.Nodes)
		}
	}
}
