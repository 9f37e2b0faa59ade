package stompfront

import (
	"crypto/md5" //nolint:gosec // It makes RabbitMQ's names, and guards nothing.
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/trefoil-mq/trefoil/broker"
	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/message"
	"github.com/trefoil-mq/trefoil/internal/stomp"
)

// destination is a header of that name, as an exchange and a key. For a queue those are the default exchange and its name.
type destination struct{ form, exchange, key string }

// The forms, by their prefixes.
const (
	formQueue     = "/queue/"
	formExisting  = "/amq/queue/"
	formTopic     = "/topic/"
	formExchange  = "/exchange/"
	formTemporary = "/temp-queue/"
	formReply     = "/reply-queue/"
)

var forms = []string{formTemporary, formExchange, formTopic, formQueue, formExisting, formReply}

const topicExchange = "amq.topic"

var (
	escape   = strings.NewReplacer("/", "%2F").Replace
	unescape = strings.NewReplacer("%2F", "/", "%2f", "/").Replace
)

func destinationOf(f *stomp.Frame) (destination, error) {
	text, present := f.Lookup("destination")
	if !present {
		return destination{}, mistakef("Missing destination", "%q must include a 'destination' header", f.Command)
	}
	d, err := parseDestination(text)
	if err == nil && d.form == formTemporary {
		err = mistakef("Invalid destination", "'%s' is not a valid destination for '%s'", text, f.Command)
	}
	return d, err
}

func formOf(text string) (form, rest string) {
	for _, form := range forms {
		if rest, has := strings.CutPrefix(text, form); has {
			return form, rest
		}
	}
	return "", text
}

// parseDestination takes a bare name for a queue, as RabbitMQ does.
func parseDestination(text string) (destination, error) {
	form, rest := formOf(text)
	first, second, divided := strings.Cut(rest, "/")
	d, valid := destination{form: form, key: unescape(rest)}, rest != "" && !divided
	switch form {
	case "":
		if d.form = formQueue; divided {
			return d, mistakef("Unknown destination", "'%.300s' is not a valid destination.\nValid destination types are: %s.", text, strings.Join(forms, ", "))
		}
	case formExchange:
		d.exchange, d.key, valid = unescape(first), unescape(second), rest != "" && !strings.Contains(second, "/")
	case formTopic:
		d.exchange = topicExchange
	case formReply:
		d.key, valid = rest, rest != ""
	}
	if !valid || len(d.exchange) > message.MaxName || len(d.key) > message.MaxName {
		return d, mistakef("Invalid destination", "'%.300s' is not a valid destination: a name has 1 to %d bytes, and %%2F for a slash", text, message.MaxName)
	}
	return d, nil
}

// describeDestination is the reverse, as far as a message can tell.
func describeDestination(exchange, key string) string {
	switch {
	case exchange == "":
		return formQueue + escape(key)
	case exchange == topicExchange:
		return formTopic + escape(key)
	case key == "":
		return formExchange + escape(exchange)
	}
	return formExchange + escape(exchange) + "/" + escape(key)
}

const subscriptionPrefix = "stomp-subscription-"

// durableName is RabbitMQ's, so that imported queues are found again: the digest of the Erlang term {Key, Id}.
func durableName(key, id string) string {
	const version, tuple, empty, text = 131, 104, 106, 107
	term := []byte{version, tuple, 2}
	for _, part := range [...]string{key, id} {
		if part == "" {
			term = append(term, empty)
		} else {
			term = append(binary.BigEndian.AppendUint16(append(term, text), uint16(len(part))), part...)
		}
	}
	digest := md5.Sum(term) //nolint:gosec // As above.
	return subscriptionPrefix + base64.RawURLEncoding.EncodeToString(digest[:])
}

// flag reads a header that is true or false.
func flag(f *stomp.Frame, name string, absent bool) bool {
	value, err := strconv.ParseBool(strings.TrimSpace(f.Get(name)))
	return value || err != nil && absent
}

func isDurable(f *stomp.Frame) bool { return flag(f, "durable", false) || flag(f, "persistent", false) }

// queueArguments are the headers that become arguments, and which of those are numbers.
var queueArguments = map[string]bool{
	"x-dead-letter-exchange": false, "x-dead-letter-routing-key": false, "x-queue-type": false, "x-max-age": false, "x-overflow": false,
	"x-expires": true, "x-max-length": true, "x-max-length-bytes": true, "x-max-priority": true, "x-message-ttl": true,
	"x-stream-max-segment-size-bytes": true, "x-stream-filter-size-bytes": true,
}

// declaration describes the queue behind a destination.
func declaration(f *stomp.Frame, d destination) (q broker.QueueDeclaration, err error) {
	name, named := f.Lookup("x-queue-name")
	switch q.Durable = isDurable(f); {
	case d.form == formQueue:
		q.Name, q.Durable = d.key, flag(f, "durable", true)
		q.Exclusive, q.AutoDelete = !q.Durable, !q.Durable
	case named:
		q.Name, q.Exclusive, q.AutoDelete = name, d.form == formExchange, true
	case !q.Durable: // Nobody else can know its name, so it needs no replicas.
		q.Name, q.Exclusive, q.AutoDelete = broker.RandomName(subscriptionPrefix), true, true
	case f.Get("id") == "":
		return q, mistakef("Missing Header", "Header 'id' is required for durable subscriptions")
	default:
		q.Name, q.Exclusive, q.AutoDelete = durableName(d.key, f.Get("id")), d.form == formExchange, true
	}
	q.Exclusive, q.AutoDelete, q.Arguments = flag(f, "exclusive", q.Exclusive), flag(f, "auto-delete", q.AutoDelete), amqp.Table{}
	for _, h := range f.Headers {
		isNumber, known := queueArguments[h.Name]
		if _, taken := q.Arguments[h.Name]; taken || !known {
			continue
		}
		if q.Arguments[h.Name] = strings.TrimSpace(h.Value); isNumber {
			if q.Arguments[h.Name], err = number(h, math.MinInt64, math.MaxInt64); err != nil {
				return q, err
			}
		}
	}
	return q, nil
}

func number(h stomp.Header, least, most int64) (int64, error) {
	n, err := strconv.ParseInt(strings.TrimSpace(h.Value), 10, 64)
	if err != nil || n < least || n > most {
		return 0, mistakef("Invalid header", "'%s' is %.40q, expected a whole number%s", h.Name, h.Value, rangeOf(least, most))
	}
	return n, nil
}

func rangeOf(least, most int64) string {
	if most == math.MaxInt64 {
		return ""
	}
	return fmt.Sprintf(" from %d to %d", least, most)
}
