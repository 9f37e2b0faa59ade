package console

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/trefoil-mq/trefoil/tests/internal/testbed"
)

type ledger struct {
	Total      int
	Unroutable []struct {
		Key        string `json:"routing_key"`
		NearMisses []struct {
			Key         string `json:"binding_key"`
			Differences []string
		} `json:"near_misses"`
	}
}

func TestFourSlipsAreSeenInTheAPIOnTheCommandLineAndInTheConsole(t *testing.T) {
	p := open(t, 1)
	slips := map[string]string{"Moi": "case", "MOI": "case", "moi ": "whitespace", " moi": "whitespace"}
	p.exchange("greetings", "direct", nil)
	p.bound("greetings", "moi", "inbox")
	for key := range slips {
		p.publish("greetings", key, bodies("hello")...)
	}

	p.eventually(func() string {
		found, explained := read[ledger](p.broker, "discarded"), 0
		for _, key := range found.Unroutable {
			if misses := key.NearMisses; len(misses) == 1 && misses[0].Key == "moi" && slices.Equal(misses[0].Differences, []string{slips[key.Key]}) {
				explained++
			}
		}
		if found.Total != len(slips) || explained != len(slips) {
			return fmt.Sprintf("the API has %+v", found)
		}
		return ""
	})

	binary, err := testbed.Binary()
	p.must(err)
	table, err := exec.CommandContext(t.Context(), binary, "discarded", "--node", p.site()).Output()
	p.must(err)
	for key := range slips {
		if want := fmt.Sprintf(`the routing key %q differs from the binding key "moi" by`, key); !strings.Contains(string(table), want) {
			t.Errorf("trefoil discarded does not say %s:\n%s", want, table)
		}
	}

	p.logIn()
	p.sees(".problems", "Messages are being discarded: 4 unroutable keys")
	p.click(".problems a", "Discards")
	p.seesOnly(".tiles > div", "Discarded 4", "Unroutable 4")
	p.seesOnly(".miss",
		"Moi is not moi, which leads to inbox case", "MOI is not moi, which leads to inbox case",
		"moi␣ is not moi, which leads to inbox white space", "␣moi is not moi, which leads to inbox white space")
	p.seesOnly(".miss mark", "M", "m", "MOI", "moi", "␣", "␣")

	p.click(".unroutable a", "moi␣")
	p.sees(".problems", "moi␣ reaches no queue")
	p.seesOnly(".stop.near a", "inbox")
}

func TestTheMapLightsThePathOfATypedKey(t *testing.T) {
	p := open(t, 1)
	p.exchange("lost", "fanout", nil)
	p.exchange("events", "topic", amqp.Table{"alternate-exchange": "lost"})
	p.exchange("money", "headers", nil)
	p.must(p.channel.ExchangeBind("money", "order.#", "events", false, nil))
	p.must(p.channel.ExchangeBind("events", "", "money", false, amqp.Table{"again": true}))
	p.bound("lost", "", "lost-and-found")
	p.bound("events", "user.*", "mail")
	p.queue("ledger", nil)
	p.must(p.channel.QueueBind("ledger", "", "money", false, amqp.Table{"year": 2026}))
	// These fill the map's share of bindings, so the one that matches must be added to it.
	for n := range 30 {
		p.must(p.channel.QueueBind("mail", fmt.Sprintf("vip.%d", n), "events", false, nil))
	}
	p.bound("events", "zone.*.paid", "zones")
	p.logIn()
	p.visit("routing")
	p.sees(".map", "more bindings")
	p.sees(".map", "drawn elsewhere")

	p.fill("[name=key]", "zone.eu.paid")
	p.seesOnly(".stop.lit a", "events", "zones")

	p.fill("[name=key]", "zone.eu.Paid")
	p.seesOnly(".stop.lit a", "events", "lost", "lost-and-found")
	p.seesOnly(".miss mark", "P", "p")

	p.fill("[name=key]", "order.sent")
	p.fill("[name=headers]", `{"year": "2026"}`)
	p.sees(".miss", "header’s type")
	p.seesOnly(".stop.near a", "ledger")

	p.fill("[name=headers]", `{"year": 2026}`)
	p.seesOnly(".stop.lit a", "events", "money", "ledger")

	p.fill("[name=headers]", `year=2026`)
	p.sees(".problems", "Headers must be a JSON object")
	p.awaitReady("ledger", 0)
}
