package chaos

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/trefoil-mq/trefoil/tests/internal/testbed"
)

func TestBindOnOneNodeAndPublishAtOnceOnAnother(t *testing.T) {
	t.Parallel()
	const rounds = 1000
	c := start(t, 3)
	clients := []*client{connect(t, c.Node(0)), connect(t, c.Node(1)), connect(t, c.Node(2))}
	clients[0].declare("bound")
	for round := range rounds {
		binder := round % 3
		publisher := (binder + 1 + round/3%2) % 3 // Every ordered pair has its turn.
		key := fmt.Sprint("key-", round)
		must(t, clients[binder].QueueBind("bound", key, "amq.direct", false, nil))
		clients[publisher].publish("amq.direct", key, []int{round})
	}
	clients[0].expect("bound", span(0, rounds))
}

func TestOneOfTwoConflictingDeclarationsWins(t *testing.T) {
	t.Parallel()
	c := start(t, 3)
	clients := []*client{connect(t, c.Node(0)), connect(t, c.Node(1)), connect(t, c.Node(2))}
	for round := range 60 {
		name := fmt.Sprint("contested-", round)
		// declare makes one side's declaration through a node, of a queue or an exchange by turns.
		declare := func(side, node int) error {
			ch, err := clients[node%3].connection.Channel()
			if err != nil {
				return err
			}
			defer ch.Close()
			if round%2 == 0 {
				return ch.ExchangeDeclare(name, []string{"direct", "fanout"}[side], true, false, false, false, nil)
			}
			_, err = ch.QueueDeclare(name, true, false, false, false, amqp.Table{"x-max-length": 10 + side})
			return err
		}
		var outcomes [2]error
		var both sync.WaitGroup
		for side := range outcomes {
			both.Go(func() { outcomes[side] = declare(side, round+side) })
		}
		both.Wait()

		winner := 0
		if outcomes[0] != nil {
			winner = 1
		}
		if outcomes[winner] != nil || !isConflict(outcomes[1-winner]) {
			t.Fatalf("%s: want one success and one 406, got %v", name, outcomes)
		}
		for node := range clients {
			if won, lost := declare(winner, node), declare(1-winner, node); won != nil || !isConflict(lost) {
				t.Fatalf("%s: node%d answers the winner with %v and the loser with %v", name, node+1, won, lost)
			}
		}
	}
}

func isConflict(err error) bool {
	var reply *amqp.Error
	return errors.As(err, &reply) && reply.Code == amqp.PreconditionFailed
}

func TestFourthNodeRoutesWithoutAVote(t *testing.T) {
	t.Parallel()
	c := start(t, 3)
	founder := connect(t, c.Node(0))
	founder.declare("early", "late")
	must(t, founder.ExchangeDeclare("events", "topic", true, false, false, false, nil))
	must(t, founder.QueueBind("early", "early.#", "events", false, nil))

	fourth, err := c.Add()
	must(t, err)
	newcomer := connect(t, fourth)
	newcomer.publish("events", "early.bird", span(0, 10))
	for n := range 50 {
		key := fmt.Sprint("late.", n)
		must(t, founder.QueueBind("late", key, "events", false, nil))
		newcomer.publish("events", key, []int{n})
	}
	founder.expect("early", span(0, 10))
	newcomer.expect("late", span(0, 50))
	if c.promoted(fourth) {
		t.Error("the fourth node became a voter of the catalog")
	}
}

// promoted reports whether any node has said that it made this one a voter of the catalog.
func (c *cluster) promoted(member *testbed.Node) bool {
	for _, node := range c.Nodes() {
		for line := range strings.Lines(node.Log()) {
			if _, rest, ok := strings.Cut(line, "has become a voter of the catalog"); ok && strings.Contains(rest, "peer="+member.Name()) {
				return true
			}
		}
	}
	return false
}

// The publish is in the node's socket when it wakes, before any news of the binding.
func TestThawedNodeDoesNotRouteByItsOldTable(t *testing.T) {
	t.Parallel()
	c := start(t, 3)
	binder, stale := connect(t, c.Node(0)), connect(t, c.Node(2))
	binder.declare("bound")

	c.Node(2).Freeze()
	for n := range 200 { // The node has all these to apply before the one that counts.
		must(t, binder.QueueBind("bound", fmt.Sprint("key-", n), "amq.direct", false, nil))
	}
	confirmation := stale.send("amq.direct", "key-199", 0, amqp.Persistent)
	c.Node(2).Thaw()

	if !answered(confirmation, patience) {
		t.Fatal("the publish has no answer")
	}
	if len(stale.returned) > 0 {
		t.Fatal("the publish was returned, though its binding had been answered")
	}
	if confirmation.Acked() {
		binder.expect("bound", []int{0})
	} else {
		stale.expectForced()
	}
}
