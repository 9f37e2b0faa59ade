package routing

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

func randomAdministration(random *rand.Rand) topology.Change {
	vhost, user, operator := pick(random, "/", "/", "v"), pick(random, "guest", "u"), random.IntN(2) > 0
	name, pattern := pick(random, "p1", "p2"), pick(random, "", "1", "^(?!q2)", "(")
	switch random.IntN(20) {
	case 0:
		return pick[topology.Change](random, topology.DeleteVHost{Name: vhost}, topology.DeleteUser{Name: user},
			topology.CreateFirstAdministrator{Name: user})
	case 1, 2:
		return topology.ChangeSet{Changes: []topology.Change{randomAdministration(random), randomAdministration(random)}}
	}
	policy := topology.PutPolicy{Policy: topology.Policy{
		VHost: vhost, Name: name, Operator: operator, Pattern: pattern, Priority: random.Int64N(2),
		ApplyTo:    pick(random, "", "queues", "quorum_queues", "exchanges"),
		Definition: pick(random, amqp.Table{"max-length": random.Int64N(3)}, amqp.Table{"alternate-exchange": "x1"}),
	}}
	return pick[topology.Change](random, policy, policy, policy,
		topology.DeletePolicy{VHost: vhost, Name: name, Operator: operator},
		topology.PutVHost{VHost: topology.VHost{Name: vhost, DefaultQueueType: pick(random, "", "quorum"), Tags: pick(random, nil, []string{})}},
		topology.PutUser{User: topology.User{Name: user, Tags: pick(random, []string{}, []string{"t"})}, KeepPassword: operator},
		topology.SetVHostLimit{VHost: vhost, Name: topology.MaxQueues, Value: pick[int64](random, -1, 5)},
		topology.SetUserLimit{User: user, Name: topology.MaxChannels, Value: pick[int64](random, -1, 5)},
		topology.SetPermission{Permission: topology.Permission{User: user, VHost: vhost, Read: pattern}},
		topology.ClearPermission{User: user, VHost: vhost},
		topology.SetTopicPermission{Permission: topology.TopicPermission{User: user, VHost: vhost, Exchange: name, Read: pattern}},
		topology.ClearTopicPermissions{User: user, VHost: vhost, Exchange: name, All: operator},
		topology.SetGlobalParameter{Parameter: topology.GlobalParameter{Name: name, Value: pick(random, "1", "[ ]", "[]")}},
		topology.ClearGlobalParameter{Name: name})
}

func putPolicy(name, pattern string, priority int64, definition amqp.Table) topology.PutPolicy {
	return topology.PutPolicy{Policy: topology.Policy{VHost: "/", Name: name, Pattern: pattern, Priority: priority, Definition: definition}}
}

func asOperator(c topology.PutPolicy) topology.PutPolicy {
	c.Policy.Operator = true
	return c
}

func TestPoliciesReconfigureLiveQueues(t *testing.T) {
	f := newFixture(t)
	capped := declareQueue("q.capped")
	capped.Arguments = amqp.Table{"x-max-length": 5, "x-dead-letter-exchange": "own"}
	f.apply(declareQueue("q.plain"), capped, declareQueue("other"))
	var notice topology.Notice
	f.Watch(func(n topology.Notice) { notice = n })

	step := func(change topology.Change, plain, capped uint64, touched ...ids.Queue) {
		t.Helper()
		version := f.apply(change).Version
		a, b := f.Queue("/", "q.plain").Behaviour.Settings.MaxLength, f.Queue("/", "q.capped").Behaviour.Settings.MaxLength
		if a.Value != plain || b.Value != capped || !slices.Equal(notice.Queues, touched) {
			t.Fatalf("lengths %v and %v with notice %v, want %d and %d with %v", a, b, notice.Queues, plain, capped, touched)
		}
		for q := range f.Queues() {
			if slices.Contains(touched, q.ID) != (q.Configured == version) {
				t.Fatalf("%s was configured at %d, and the table is at %d", q.Name, q.Configured, version)
			}
		}
	}
	step(putPolicy("low", `^q\.`, 0, amqp.Table{"max-length": 10, "dead-letter-exchange": "shared"}), 10, 5, 1)
	if a, b := f.Queue("/", "q.plain").Behaviour, f.Queue("/", "q.capped").Behaviour; a.DeadLetterExchange != "shared" || b.DeadLetterExchange != "own" {
		t.Errorf("dead letters go to %q and %q", a.DeadLetterExchange, b.DeadLetterExchange)
	}
	step(putPolicy("high", `^q\.`, 1, amqp.Table{"max-length": 3}), 3, 3, 1, 2)
	step(asOperator(putPolicy("high", `^q\.`, 0, amqp.Table{"max-length": 7})), 3, 3)
	step(topology.DeletePolicy{VHost: "/", Name: "high"}, 7, 5, 1, 2)

	f.queues("q.late")
	if p := f.Queue("/", "q.late").Policy; p.Name != "low" || p.Operator != "high" ||
		!amqp.Equal(p.Definition, amqp.Table{"max-length": 7, "dead-letter-exchange": "shared"}) {
		t.Errorf("a later queue is under %+v", p)
	}
}

func TestAPolicyGivesAnAlternateExchange(t *testing.T) {
	f := newFixture(t)
	f.apply(declareQueue("rest"), bind("amq.fanout", "", "rest"),
		declareExchange("own", "direct", amqp.Table{"alternate-exchange": "missing"}),
		putPolicy("spare", "", 0, amqp.Table{"alternate-exchange": "amq.fanout"}), declareExchange("late", "direct", nil))
	f.expect(message("amq.direct", "k"), "rest")
	f.expect(message("late", "k"), "rest")
	f.expect(message("own", "k"))
	f.expect(message("", "k"))
	f.apply(topology.DeletePolicy{VHost: "/", Name: "spare"})
	f.expect(message("amq.direct", "k"))
}

func TestTheDefaultQueueTypeFillsInNewDurableQueues(t *testing.T) {
	f := newFixture(t)
	temporary := declareQueue("temporary")
	temporary.AutoDelete = true
	f.apply(declareQueue("old"), topology.PutVHost{VHost: topology.VHost{Name: "/", DefaultQueueType: "quorum"}},
		declareQueue("old"), declareQueue("new"), declareQueue("new"), temporary)
	for _, q := range f.QueuesIn("/") {
		if q.Behaviour.Quorum != (q.Name == "new") {
			t.Errorf("%s has the arguments %v", q.Name, q.Arguments)
		}
	}
}

func TestDeletingTakesDependantsAlong(t *testing.T) {
	f, _ := furnished(t)
	id := f.Queue("/", "q").ID
	f.apply(topology.PutUser{User: topology.User{Name: "u"}},
		topology.SetPermission{Permission: topology.Permission{User: "u", VHost: "/"}},
		topology.SetTopicPermission{Permission: topology.TopicPermission{User: "u", VHost: "/"}}, topology.DeleteUser{Name: "u"})
	if len(f.Permissions()) != 1 || len(f.TopicPermissions()) != 0 {
		t.Errorf("a deleted user left %v and %v", f.Permissions(), f.TopicPermissions())
	}
	f.apply(topology.DeleteVHost{Name: "/"}, topology.PutVHost{VHost: topology.VHost{Name: "/"}})
	if _, buried := f.Tombstone(id); !buried || f.QueueByID(id) != nil || len(f.Bindings("/"))+len(f.Permissions()) > 0 {
		t.Errorf("a deleted vhost left %v, %v and %v", f.QueueByID(id), f.Bindings("/"), f.Permissions())
	}
}

func TestTheFirstAdministratorReplacesGuestOnce(t *testing.T) {
	f := newFixture(t)
	first := topology.CreateFirstAdministrator{Name: "root", Password: topology.HashPassword("p")}
	f.apply(first)
	if f.User("guest") != nil || !f.User("root").Password.Matches("p") || !f.Rights("root", "/").Allows(topology.Configure, "q") {
		t.Fatalf("the users are %v", f.Users())
	}
	if f.apply(topology.DeleteUser{Name: "root"}, first).Changed {
		t.Error("a deleted administrator came back")
	}
}

func TestRefusedAdministrationChangesNothing(t *testing.T) {
	f := newFixture(t)
	f.apply(topology.SetVHostLimit{VHost: "/", Name: topology.MaxQueues, Value: 1}, declareQueue("q"), declareQueue("q"))
	before := f.export()
	for want, change := range map[string]topology.Change{
		"queue limit in vhost '/' (1) is reached":   declareQueue("second"),
		`unknown limit "max-channels"`:              topology.SetVHostLimit{VHost: "/", Name: topology.MaxChannels},
		"name is empty":                             topology.PutVHost{},
		"name has 256 bytes":                        topology.PutUser{User: topology.User{Name: strings.Repeat("u", 256)}},
		"password_hash has 1 bytes":                 topology.PutUser{User: topology.User{Name: "u", Password: topology.Password{Hash: []byte{1}}}},
		`default_queue_type "log"`:                  topology.PutVHost{VHost: topology.VHost{Name: "v", DefaultQueueType: "log"}},
		"user 'u' not found":                        topology.SetPermission{Permission: topology.Permission{User: "u", VHost: "/"}},
		`write "*" is not a valid`:                  topology.SetPermission{Permission: topology.Permission{User: "guest", VHost: "/", Write: "*"}},
		`"max-lenght" is not a recognised`:          putPolicy("p", "", 0, amqp.Table{"max-lenght": 1}), //nolint:misspell // It is the point.
		"leave out the x-":                          putPolicy("p", "", 0, amqp.Table{"x-max-length": 1}),
		"belongs to sharding":                       putPolicy("p", "", 0, amqp.Table{"shards-per-node": 2}),
		`the value "soon", expected a whole number`: putPolicy("p", "", 0, amqp.Table{"expires": "soon"}),
		"not allowed in an operator policy":         asOperator(putPolicy("p", "", 0, amqp.Table{"dead-letter-exchange": "x"})),
		"value is no cluster name":                  topology.SetGlobalParameter{Parameter: topology.GlobalParameter{Name: "cluster_name", Value: "1"}},
		"a batch cannot hold":                       topology.ChangeSet{Changes: []topology.Change{declareQueue("q")}},
		"no queue 'absent'":                         topology.ChangeSet{Changes: []topology.Change{declareExchange("x", "direct", nil), bind("x", "", "absent")}},
	} {
		if _, err := f.Apply(change); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if !bytes.Equal(f.export(), before) {
		t.Error("a refusal changed the table")
	}
}

func TestBindingsAreListedFromBothEnds(t *testing.T) {
	f := newFixture(t)
	toQueue, toExchange, other := bind("amq.direct", "k", "x"), bindExchange("amq.direct", "k", "x"), bind("x", "k", "x")
	f.apply(declareQueue("x"), topology.ChangeSet{Changes: []topology.Change{declareExchange("x", "direct", nil), other, toExchange, toQueue}})
	expect := func(got []topology.Binding, want ...topology.Bind) {
		t.Helper()
		if !slices.EqualFunc(got, want, func(a topology.Binding, b topology.Bind) bool {
			return a.Source == b.Binding.Source && idOf(a) == idOf(b.Binding)
		}) {
			t.Errorf("got %v, want %v", got, want)
		}
	}
	expect(f.Bindings("/"), toQueue, toExchange, other)
	expect(f.BindingsFrom("/", "amq.direct"), toQueue, toExchange)
	expect(f.BindingsTo("/", "x", false), toQueue, other)
	expect(f.BindingsTo("/", "x", true), toExchange)
}
