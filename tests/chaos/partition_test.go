package chaos

import (
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/trefoil-mq/trefoil/tests/chaos/internal/faults"
	"github.com/trefoil-mq/trefoil/tests/chaos/internal/netlab"
)

func TestNodeCutOff(t *testing.T) {
	t.Parallel()
	c, lab := startInLab(t)
	majority, alone := connect(t, c.Node(0)), connect(t, c.Node(2))
	alone.fill(span(0, 10))

	must(t, lab.Drop(netlab.Between(100, 2, 0, 1)...))
	forgotten := time.After(faults.Forgetting)
	// The node still has its lease and leads some of the queues, but has no majority for any.
	var confirmations []*amqp.DeferredConfirmation
	for _, queue := range spread {
		confirmations = append(confirmations, alone.send("", queue, -1, amqp.Persistent))
	}
	majority.fill(span(10, 20))
	majority.declare("meanwhile")

	if blocking := receive(t, "connection.blocked", alone.blocked); !blocking.Active || blocking.Reason == "" {
		t.Errorf("got %+v, want connection.blocked with a reason", blocking)
	}
	alone.expectForced()
	for i, confirmation := range confirmations {
		if confirmation.Acked() {
			t.Errorf("the node confirmed a publish to %s by itself", spread[i])
		}
	}
	if c.Node(2).Ready() {
		t.Error("the node says that it is ready")
	}

	<-forgotten
	must(t, lab.Drop())
	must(t, c.Node(2).AwaitReady())
	back := connect(t, c.Node(2))
	back.publish("", "meanwhile", span(0, 1))
	back.expectFilled(span(0, 20))
	majority.expect("meanwhile", span(0, 1))
}

func TestMinorityConfirmsNothingUntilTheMajorityIsBack(t *testing.T) {
	t.Parallel()
	c := start(t, 3)
	alone := connect(t, c.Node(0))
	alone.fill(span(0, 1))

	c.Node(1).Kill()
	c.Node(2).Kill()
	var confirmations []*amqp.DeferredConfirmation
	for _, queue := range spread {
		confirmations = append(confirmations, alone.send("", queue, 1, amqp.Persistent))
	}
	receive(t, "connection.blocked", alone.blocked)
	for i, confirmation := range confirmations {
		if confirmation.Acked() {
			t.Fatalf("one node of three confirmed a publish to %s", spread[i])
		}
	}

	c.revive(c.Node(1))
	back := connect(t, c.Node(1))
	for i, queue := range spread {
		if !answered(confirmations[i], patience) {
			t.Fatalf("the publish to %s has no answer", queue)
		}
		if confirmations[i].Acked() {
			back.expect(queue, span(0, 2))
		} else if !alone.IsClosed() { // It may have lost its incarnation meanwhile.
			t.Errorf("the publish to %s was nacked", queue)
		}
	}
}
