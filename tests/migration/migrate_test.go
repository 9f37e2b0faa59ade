package migration

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
)

// interrupt runs migrate and kills it under way. It then runs it again, and crashes a node on both sides under way.
func interrupt(ours, other side, moved func() int, args ...string) {
	const some = 5000
	run := ours.migrate("", args...)
	run.until(func() bool { return moved() > some })
	run.Kill()
	run, mark := ours.migrate("", args...), moved()
	run.until(func() bool { return moved() > mark+some })
	ours.crash()
	mark = moved()
	run.until(func() bool { return moved() > mark+some })
	other.crash()
	run.ends(true, "Nothing is left at the source.")
}

func TestBacklogsMoveOverAndBackThroughCrashes(t *testing.T) {
	const queues, each = 200, 1000
	ours, other := pair(t, 3)
	vhosts, only := []side{other.addVHost(), other.addVHost(), other.addVHost()}, []string{"--yes"}
	forEachQueue := func(do func(channel *amqp.Channel, name, kind string)) {
		for i, v := range vhosts {
			channel := v.channel()
			for n := i; n < queues; n += len(vhosts) {
				do(channel, fmt.Sprint("q", n), []string{"classic", "quorum"}[n%2])
			}
		}
	}
	forEachQueue(func(channel *amqp.Channel, name, kind string) {
		_, err := channel.QueueDeclare(name, true, false, false, false, amqp.Table{"x-queue-type": kind})
		other.Check(err)
		other.Check(channel.QueueBind(name, name+".*", "amq.topic", false, nil))
		other.fill(channel, "amq.topic", name+".key", 0, each)
	})
	for _, v := range vhosts {
		only = append(only, "--vhost", v.VHost)
	}
	here := func() (total int) {
		for _, v := range vhosts {
			total += side{Operator: ours.On(1)}.in(v.VHost).ready()
		}
		return total
	}

	interrupt(ours, other, here, slices.Concat(only, []string{"--from", other.api()})...)
	arrived := here()
	ours.in(vhosts[0].VHost).Has("GET queues/{v}/q0/messages?limit=1", "", `{"items":[{"exchange":"amq.topic","routing_key":"q0.key","properties":{"message_id":"0"}}]}`)
	for _, v := range vhosts {
		v.Must(204, "DELETE vhosts/{v}", "")
	}
	interrupt(ours, other, func() int { return arrived - here() }, slices.Concat(only, []string{"--to", other.api()})...)

	forEachQueue(func(channel *amqp.Channel, name, _ string) {
		if d := other.expect(channel, name, name+".key", each); d.RoutingKey != name+".key" || d.UserId != other.User || len(d.Headers) != 1 {
			t.Fatalf("the last of %s came back as %+v", name, d)
		}
	})
	for _, s := range []side{ours, other} {
		if left := s.Must(200, "GET definitions", "").Body; strings.Contains(left, "trefoil-migrate") {
			t.Errorf("migrate has left something behind: %s", left)
		}
	}
}

func TestMigrateReportsAndAsksFirst(t *testing.T) {
	ours, other := pair(t, 1)
	v := other.addVHost()
	v.Must(201, "PUT users/{v}", `{"password":"theirs","tags":"management"}`)
	t.Cleanup(func() { v.Call("DELETE users/{v}", "") })
	v.Must(201, "PUT permissions/{v}/{v}", `{"configure":"","write":"","read":".*"}`)
	ours.in(v.VHost).Must(201, "PUT users/{v}", `{"password":"ours","tags":""}`)
	channel := v.channel()
	for _, name := range []string{"a", "b"} {
		v.Must(201, "PUT queues/{v}/"+name, `{"durable":true}`)
		v.fill(channel, "", name, 0, 10)
	}
	from := []string{"--from", other.api(), "--vhost", v.VHost}
	before := ours.Must(200, "GET definitions", "").Body + other.Must(200, "GET definitions", "").Body

	ours.migrate("", append(from, "--dry-run")...).ends(true, "queue: 2 (a, b)", "Different, and to be replaced:\nuser \""+v.VHost,
		"20 wait in 2 of 2 queues, with 40 B.", "Still connected to the source: 1\ntest ", "Nothing was changed.")
	ours.migrate("n\n", from...).ends(false, "Go ahead? [y/N]", "nothing was changed")
	ours.migrate("", from...).ends(false, "add --yes")
	ours.migrate("", append(from, "--yes", "--queue", "c")...).ends(false, `has no queue "c"`)
	ours.migrate("", "--from", other.api(), "--vhost", "absent").ends(false, `has no vhost "absent"`)
	ours.migrate("", "--from", ours.api()).ends(false, "are the same cluster")
	ours.migrate("", append(from, "--from-amqp", other.Door.HTTP)...).ends(false, "--from-amqp gives another address", "does not answer in AMQP")
	ours.migrate("", "--from", "http://"+other.User+"@"+other.Door.HTTP).ends(false, "set TREFOIL_MIGRATE_PASSWORD")
	for _, url := range []string{"http://u:s3/cret@" + other.Door.HTTP, "http://u:cret@" + other.Door.HTTP} {
		run := ours.migrate("", "--from", url)
		if run.ends(false, "--from"); strings.Contains(run.text(), "cret") {
			t.Error("the password is shown:", run.text())
		}
	}
	if ours.Must(200, "GET definitions", "").Body+other.Must(200, "GET definitions", "").Body != before {
		t.Error("something was changed")
	}

	ours.migrate("y\n", append(from, "--queue", "b")...).ends(true, v.VHost+" b 10 10 0 10\nTotal 10 10 0 10")
	here := ours.in(v.VHost)
	here.Has("GET queues/{v}", "", `[{"name":"a","messages":0},{"name":"b","messages":10}]`)
	here.User, here.Password = v.VHost, "theirs"
	here.Must(200, "GET whoami", "")
}

func TestWhatCannotMoveIsNamed(t *testing.T) {
	ours, other := pair(t, 1)
	here := ours.addVHost()
	t.Cleanup(func() { other.in(here.VHost).Call("DELETE vhosts/{v}", "") })
	channel := here.channel()
	for name, body := range map[string]string{
		"later": `{}`, "full": `{}`, "held": `{}`, "fleeting": `{"auto_delete":true}`,
		"parking": `{"arguments":{"x-message-ttl":0,"x-dead-letter-exchange":"missing"}}`, "ordered": `{"arguments":{"x-order-by":"routing-key"}}`,
	} {
		here.Must(201, "PUT queues/{v}/"+name, body)
		here.fill(channel, "", name, 0, 3)
	}
	here.Must(200, "POST exchanges/{v}/amq.default/publish", `{"routing_key":"later","payload":"","properties":{"headers":{"x-opt-delivery-delay":3600000}}}`)
	_, _, err := channel.Get("held", false)
	here.Check(err)
	here.Shows("queues/{v}/parking", `{"messages_parked":3}`)
	here.Check(here.cluster.Node(0).Retain(here.VHost, "lamp", "on"))
	there := other.in(here.VHost)
	there.Must(201, "PUT vhosts/{v}", "")
	there.Must(201, "PUT queues/{v}/full", `{"durable":true,"arguments":{"x-max-length":1,"x-overflow":"reject-publish"}}`)

	left := func(queue string) string { return fmt.Sprintf("Left in %q in vhost %q: ", queue, here.VHost) }
	ours.migrate("", "--yes", "--to", other.api(), "--vhost", here.VHost).ends(false,
		`the key "x-order-by"`, "so the existing one stays as it is", "Not carried:",
		left("later")+"1 delayed", left("parking")+"3 parked", left("held")+"1 unacknowledged", left("fleeting")+"3 cannot be moved",
		left("full")+"2 ready: it refuses messages", left("amq.mqtt.retained")+"1 cannot be moved", "messages left at the source: 11")
	there.Must(404, "GET queues/{v}/amq.mqtt.retained", "")
	if d := there.expect(there.channel(), "ordered", "ordered", 3); d.Exchange != "" {
		t.Errorf("a message of the default exchange came through %q", d.Exchange)
	}
}

func TestAFullQueueHereDropsNothing(t *testing.T) {
	ours, other := pair(t, 1)
	v := other.addVHost()
	v.Must(201, "PUT queues/{v}/q", `{"durable":true}`)
	v.fill(v.channel(), "", "q", 0, 5)
	here := ours.in(v.VHost)
	here.Must(201, "PUT vhosts/{v}", "")
	here.Must(201, "PUT operator-policies/{v}/cap", `{"pattern":"","definition":{"max-length":2}}`)
	args := []string{"--yes", "--from", other.api(), "--vhost", v.VHost}
	ours.migrate("", args...).ends(false, "q 5 2 3 2", "is full: raise its length limit")
	here.Must(204, "DELETE operator-policies/{v}/cap", "")
	ours.migrate("", args...).ends(true, "q 3 3 0 5")
	here.expect(here.channel(), "q", "q", 5)
}

func TestFollowGoesOnUntilThePublishersHaveLeft(t *testing.T) {
	ours, other := pair(t, 1)
	v := other.addVHost()
	v.Must(201, "PUT queues/{v}/q", `{"durable":true}`)
	connection, channel := v.Connect()
	v.Check(channel.Confirm(false))
	v.fill(channel, "", "q", 0, 1)
	v.Shows("vhosts/{v}/channels", `[{"message_stats":{"publish":1}}]`)
	here, args := ours.in(v.VHost), []string{"--yes", "--follow", "--quiet", "0s", "--from", other.api(), "--vhost", v.VHost}

	run := ours.migrate("", args...)
	run.until(func() bool { return here.ready() == 1 })
	run.Signal(syscall.SIGINT)
	run.ends(true, "q 1 1 0 1")

	run = ours.migrate("", args...)
	run.until(func() bool { return strings.Contains(run.text(), "Publishers still on the source: 1.") })
	v.fill(channel, "", "q", 1, 50)
	v.Check(connection.Close())
	run.ends(true, "q 0 49 0 50")
	here.expect(here.channel(), "q", "q", 50)
}
