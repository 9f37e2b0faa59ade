package conformance

import (
	"bytes"
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

func TestTheClientHangsUpAfterCloseOk(t *testing.T) {
	r := setup(t).raw()
	r.send(0, connectionClose, uint16(200), "", uint16(0), uint16(0))
	r.expect(0, connectionCloseOk)
	if _, err := r.readFrame(time.Now().Add(quietPeriod)); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("after close-ok the socket gave %v, want it left open", err)
	}
}

func TestTheHeaderOfAMQP09Connects(t *testing.T) {
	r := setup(t).rawSocket()
	r.write([]byte("AMQP\x01\x01\x00\x09"))
	r.expect(0, connectionStart)
}

func TestUnroutablePublishesAreAnsweredInOrder(t *testing.T) {
	r := setup(t).raw()
	r.send(1, confirmSelect, uint8(0))
	r.expect(1, confirmSelectOk)
	publish := func(mandatory uint8) []byte {
		return append(methodFrame(1, basicPublish, uint16(0), "", uniqueName(), mandatory), headerFrame(1, 0, []byte{0, 0})...)
	}
	r.write(publish(0), publish(1))
	for tag := range uint64(2) {
		if tag == 1 {
			r.expect(1, basicReturn)
			r.readContent(1)
		}
		ack := r.expect(1, basicAck)
		r.f.equal("tag and multiple", []uint64{ack.longlong(), uint64(ack.octet())}, []uint64{tag + 1, 0})
	}
}

func TestAcksBeforeACancelFreeTheirSlots(t *testing.T) {
	f := setup(t)
	q, r := f.queue(nil), f.raw()
	f.fill(q, numbered(5)...)
	r.send(1, basicQos, uint32(0), uint16(2), uint8(0))
	r.expect(1, basicQosOk)
	r.send(1, basicConsume, uint16(0), q, "tag", uint8(0), table(nil))
	r.expect(1, basicConsumeOk)
	r.delivery(1)
	r.delivery(1)
	r.write(methodFrame(1, basicAck, uint64(1), uint8(0)), methodFrame(1, basicAck, uint64(2), uint8(0)), methodFrame(1, basicCancel, "tag", uint8(0)))
	r.delivery(1)
	r.delivery(1)
	r.expect(1, basicCancelOk)
}

func TestDeathHeadersHaveRabbitMQsOrder(t *testing.T) {
	f := setup(t)
	source, dead := f.deadLettering(nil)
	f.publish("", source, amqp.Publishing{Expiration: "0", Headers: amqp.Table{"zz": "last"}})
	r := f.raw()
	r.consume(1, dead, "tag")
	rest := r.delivery(1).properties
	for name := range strings.FieldsSeq("x-death original-expiration count reason queue time exchange routing-keys x-first-death-exchange zz") {
		var found bool
		if _, rest, found = bytes.Cut(rest, encode(name)); !found {
			t.Fatalf("%s is out of order", name)
		}
	}
}

func padded(size int) amqp.Publishing {
	return withHeaders("large", amqp.Table{"h": strings.Repeat("x", size)})
}

func TestTrefoilOurOwnHeadersNeverOutgrowAFrame(t *testing.T) {
	f := trefoil(t)
	source, dead := f.deadLettering(amqp.Table{"x-queue-type": "quorum"})
	f.publish("", source, padded(131_030))
	ch := f.channel()
	f.must(ch.get(source, "large").Nack(false, true))
	f.must(ch.get(source, "large").Reject(false))
	f.equal("bytes in the header", len(ch.get(dead, "large").Headers["h"].(string)), 131_030)
}

func TestTrefoilTellsAConsumerWhoseFramesAreTooSmall(t *testing.T) {
	f := trefoil(t)
	q := f.queue(amqp.Table{"x-delivery-limit": 0})
	f.fill(q, "before")
	f.publish("", q, padded(20_000))
	f.fill(q, "after")
	refused := func(r *rawClient) {
		d := r.expect(1, channelClose)
		if code, reason := d.short(), d.shortstr(); code != 406 || !strings.Contains(reason, "frame_max is 8192") {
			t.Errorf("the channel closed with %d %s", code, reason)
		}
	}
	consuming := f.rawTuned(tuning{channelMax: 1, frameMax: 8192})
	consuming.send(1, basicConsume, uint16(0), q, "tag", uint8(0), table(nil))
	consuming.expect(1, basicConsumeOk)
	f.equal("body", consuming.delivery(1).body, "before")
	refused(consuming)
	f.expectDepth(q, 3)

	getting := f.rawTuned(tuning{channelMax: 1, frameMax: 8192})
	getting.send(1, basicGet, uint16(0), q, uint8(0))
	getting.expect(1, basicGetOk)
	getting.readContent(1)
	getting.send(1, basicGet, uint16(0), q, uint8(0))
	refused(getting)
	f.expectDepth(q, 3)
	f.expectContents(q, "before", "large", "after")
}

func TestTrefoilAnAckNeverPassesAHeldPublish(t *testing.T) {
	onceIsEnough(t)
	f, cluster := ownCluster(t)
	from, to := f.queue(amqp.Table{"x-queue-type": "quorum"}), f.queue(nil)
	f.fill(from, "only copy")
	f.restart(cluster.Node(len(f.nodes)-1), "--memory-limit=1MiB")
	f.reconnect()
	mover, _ := f.blockedPublisher(f.queue(nil), "low on memory")
	ch := mover.conn.channel()
	d := ch.get(from, "only copy")
	f.must(ch.send("", to, text("only copy")))
	f.must(d.Ack(false))
	f.must(mover.conn.CloseDeadline(time.Now().Add(waitLimit)))
	f.expectDepth(from, 1)
}

func TestTrefoilGrantsWhatAKilledNodesClientHad(t *testing.T) {
	if shared.size == 1 {
		t.Skip("needs three nodes")
	}
	f, cluster := ownCluster(t)
	exclusive, consumed := f.queueName(), f.queue(nil)
	declare := func(ch *channel) error { return errOf(ch.QueueDeclare(exclusive, false, false, true, false, nil)) }
	consume := func(ch *channel) error { return ch.tryConsume(consumed, true, nil) }
	doomed := f.connectTo(cluster.Node(2).URL()).channel()
	f.must(errors.Join(declare(doomed), consume(doomed)))
	f.closesChannel(405, declare)
	f.closesChannel(403, consume)
	f.must(cluster.Node(2).AwaitReplicas())

	first, second := f.connectTo(cluster.Node(0).URL()).channel(), f.connectTo(cluster.Node(1).URL()).channel()
	cluster.Node(2).Kill()
	consuming := make(chan error)
	go func() { consuming <- consume(second) }()
	f.must(errors.Join(declare(first), <-consuming))
	f.must(errors.Join(cluster.Node(2).Start(), cluster.Node(2).AwaitReady()))
}
