package amqp10

import (
	"net/url"
	"strings"

	"github.com/trefoil-mq/trefoil/broker"
	wire "github.com/trefoil-mq/trefoil/internal/amqp10"
)

const managementAddress = "/management"

// address is what a source, a target or a message's to names.
type address struct {
	broker.Destination
	key string
	// These two come only from RabbitMQ's first form of addresses.
	keyIsSubject bool
	declares     bool // the queue, if it is missing
}

func queueAddress(name string) address {
	return address{Destination: broker.Destination{Queue: name}, key: name}
}

func exchangeAddress(name, key string) address {
	return address{Destination: broker.Destination{Exchange: name}, key: key}
}

func parseAddress(text string) (address, error) {
	a, ok := parseSecondForm(text)
	if !ok {
		a, ok = parseFirstForm(text)
	}
	if !ok {
		return a, wire.Errorf(wire.InvalidField,
			"the address %.100q is not /queues/QUEUE, /exchanges/EXCHANGE or /exchanges/EXCHANGE/KEY, with each name percent-encoded", text)
	}
	return a, nil
}

func parseSecondForm(text string) (a address, ok bool) {
	parts := strings.SplitN(text, "/", 5)
	for i := range parts {
		var err error
		if parts[i], err = url.PathUnescape(parts[i]); err != nil {
			return a, false
		}
	}
	switch {
	case len(parts) < 3 || len(parts) > 4 || parts[0] != "" || parts[2] == "":
		return a, false
	case parts[1] == "queues":
		return queueAddress(parts[2]), len(parts) == 3
	}
	return exchangeAddress(parts[2], strings.Join(parts[3:], "")), parts[1] == "exchanges" && parts[2] != "amq.default"
}

var unescapeSlashes = strings.NewReplacer("%2F", "/").Replace

func parseFirstForm(text string) (a address, ok bool) {
	if rest, ok := strings.CutPrefix(text, "/exchange/"); ok {
		name, key, keyed := strings.Cut(rest, "/")
		a = exchangeAddress(unescapeSlashes(name), unescapeSlashes(key))
		a.keyIsSubject = !keyed
		return a, true
	}
	if key, ok := strings.CutPrefix(text, "/topic/"); ok {
		return exchangeAddress("amq.topic", unescapeSlashes(key)), true
	}
	if name, ok := strings.CutPrefix(text, "/amq/queue/"); ok {
		return queueAddress(unescapeSlashes(name)), name != ""
	}
	if text == "/queue" {
		return address{keyIsSubject: true}, true
	}
	name, prefixed := strings.CutPrefix(text, "/queue/")
	a = queueAddress(unescapeSlashes(name))
	a.declares = true
	return a, name != "" && (prefixed || name[0] != '/')
}
