package link

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/jsondoc"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// AckMode says when a link acknowledges a message at its source.
type AckMode string

// Only the first loses nothing.
const (
	OnConfirm AckMode = "on-confirm"
	OnPublish AckMode = "on-publish"
	NoAck     AckMode = "no-ack"
)

// RabbitMQ's defaults.
const (
	defaultPrefetch       = 1000
	defaultReconnectDelay = 5 * time.Second
)

const (
	// maxURIs bounds the addresses of one end.
	maxURIs = 64
	// maxReconnectDelay is a day, in seconds.
	maxReconnectDelay = 24 * 60 * 60
)

// ErrUnsupported marks a parameter that RabbitMQ takes, and that asks for what Trefoil lacks.
var ErrUnsupported = errors.New("which Trefoil does not support")

// Endpoint is one URI of a parameter, with the key that holds it.
type Endpoint struct {
	Key string
	URI
}

// Check refuses a parameter that no link could run by, and names the key. It returns the parameter's URIs.
func Check(p *topology.Parameter) (endpoints []Endpoint, err error) {
	add := func(key string, uris []URI) {
		for _, uri := range uris {
			endpoints = append(endpoints, Endpoint{key, uri})
		}
	}
	switch p.Component {
	case topology.ShovelComponent:
		var s Shovel
		s, err = ReadShovel(p)
		add("src-uri", s.Source.URIs)
		add("dest-uri", s.Destination.URIs)
	case topology.UpstreamComponent:
		var u Upstream
		u, err = ReadUpstream(p, nil)
		add("uri", u.URIs)
	case topology.UpstreamSetComponent:
		_, err = ReadUpstreamSet(p)
	}
	return endpoints, err
}

// value is a parameter's JSON object, or one member of a set. Its readers leave their mistakes for finish.
type value struct{ *jsondoc.Object }

func parse(text string) (value, error) {
	if !strings.HasPrefix(text, "{") { // The parser would quote a string, which may hold a password.
		return value{}, errors.New("value is not a JSON object")
	}
	object, err := jsondoc.Parse([]byte(text), topology.MaxParameterBytes)
	return value{object}, err
}

func (v value) finish() error {
	for _, key := range v.Unread() {
		v.Fail(fmt.Sprintf("%.64q", key), "is not a known key")
	}
	return v.Err()
}

// either returns the key, or its older name if only that is given.
func (v value) either(key, older string) string {
	if hasOlder := v.Has(older); !v.Has(key) && hasOlder {
		return older
	}
	return key
}

func (v value) name(key, fallback string) string {
	name := v.Name(key, fallback)
	if len(name) > amqp.MaxShortString {
		v.Fail(key, "has %d bytes, expected at most %d", len(name), amqp.MaxShortString)
	}
	return name
}

func (v value) optionalName(key string) *string {
	if !v.Has(key) {
		return nil
	}
	return new(v.name(key, ""))
}

func (v value) number(key string, fallback, least, most int64) int64 {
	n := v.Int(key, fallback)
	if v.Has(key) && (n < least || n > most) {
		v.Fail(key, "is %d, expected %d to %d", n, least, most)
	}
	return n
}

func (v value) choice(key, fallback string, choices ...string) string {
	word := v.Word(key, fallback)
	if v.Has(key) && !slices.Contains(choices, word) {
		v.Fail(key, "is %.64q, expected one of %s", word, strings.Join(choices, ", "))
	}
	return word
}

func (v value) ackMode(fallback AckMode) AckMode {
	return AckMode(v.choice("ack-mode", string(fallback), string(OnConfirm), string(OnPublish), string(NoAck)))
}

func (v value) prefetch(key string, fallback int) int {
	return int(v.number(key, int64(fallback), 0, math.MaxUint16))
}

func (v value) reconnectDelay(fallback time.Duration) time.Duration {
	const key = "reconnect-delay"
	if !v.Has(key) {
		return fallback
	}
	seconds, err := strconv.ParseFloat(v.Word(key, ""), 64)
	if inRange := 0 <= seconds && seconds <= maxReconnectDelay; err != nil || !inRange {
		v.Fail(key, "is %.64s, expected 0 to %d seconds", v.Word(key, ""), maxReconnectDelay)
		return fallback
	}
	return time.Duration(math.Ceil(seconds)) * time.Second
}

// uris reads one URI or a list of them.
func (v value) uris(key string) (uris []URI) {
	v.Require(key)
	texts := []string{""}
	if raw := []byte(v.JSON(key)); json.Unmarshal(raw, &texts[0]) != nil && json.Unmarshal(raw, &texts) != nil || len(texts) == 0 || len(texts) > maxURIs {
		v.Fail(key, "must be a URI, or a list of 1 to %d", maxURIs)
		return nil
	}
	for _, text := range texts {
		uri, err := ParseURI(text)
		if err != nil {
			v.Fail(key, "%v", err)
		}
		uris = append(uris, uri)
	}
	return uris
}
