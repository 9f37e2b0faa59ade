package link

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// URI says where one end of a link is, and how to log in there.
type URI struct {
	// Address is HOST:PORT, or empty for this cluster, which takes no login.
	Address        string
	VHost          string // empty if it names none
	User, Password string
	// External logs in with the certificate in place of the password.
	External bool
	// Only AMQP 1.0 has these two. SASL is plain, anon, external or none.
	SASL, Hostname     string
	TLS                *TLS // nil for plain TCP
	Heartbeat, Timeout time.Duration

	shown string
}

// TLS is what a URI's query says of encryption. The files are PEM, on the machine that dials.
type TLS struct {
	Authorities, Cert, Key string
	ServerName             string
	Unverified             bool
}

// The defaults are those of RabbitMQ's client, except that it waits a minute to connect.
const (
	defaultHeartbeat = 10 * time.Second
	defaultTimeout   = 15 * time.Second
)

var errNotURI = errors.New("is not an AMQP URI: write it like amqp://user:password@host:5672/vhost, and percent-encode each / ? # @ % within its parts")

// ParseURI reads RabbitMQ's form. An error continues a sentence, and never quotes the text.
func ParseURI(text string) (URI, error) {
	u, err := url.Parse(strings.TrimSpace(text))
	// An @ further on is the end of a password that was cut short, and would be shown as a host or a vhost.
	if err != nil || u.Scheme != "amqp" && u.Scheme != "amqps" || u.Opaque != "" || strings.Contains(u.EscapedPath()+u.RawQuery+u.Fragment, "@") {
		return URI{}, errNotURI
	}
	uri := URI{VHost: strings.TrimPrefix(u.Path, "/"), shown: u.Scheme + "://" + u.Host + u.EscapedPath()}
	if len(uri.VHost) > amqp.MaxShortString {
		return URI{}, fmt.Errorf("has a vhost of %d bytes, expected at most %d", len(uri.VHost), amqp.MaxShortString)
	}
	if u.Host == "" {
		return uri, nil
	}
	port := cmp.Or(u.Port(), map[string]string{"amqp": "5672", "amqps": "5671"}[u.Scheme])
	if _, err := strconv.ParseUint(port, 10, 16); err != nil {
		return URI{}, errNotURI
	}
	password, _ := u.User.Password()
	uri.Address = net.JoinHostPort(cmp.Or(u.Hostname(), "localhost"), port)
	uri.User, uri.Password = cmp.Or(u.User.Username(), topology.GuestName), cmp.Or(password, topology.GuestName)
	query, err := url.ParseQuery(u.RawQuery)
	if err != nil {
		return URI{}, errNotURI
	}
	if u.Scheme == "amqps" {
		uri.TLS = &TLS{ServerName: cmp.Or(u.Hostname(), "localhost")}
	}
	return uri, uri.readQuery(query)
}

// readQuery skips the parameters that only tune Erlang's client, as RabbitMQ skips what it does not know.
func (u *URI) readQuery(query url.Values) (err error) {
	if u.Heartbeat, err = duration(query, "heartbeat", time.Second, math.MaxUint16, defaultHeartbeat); err != nil {
		return err
	}
	if u.Timeout, err = duration(query, "connection_timeout", time.Millisecond, math.MaxInt32, defaultTimeout); err != nil {
		return err
	}
	u.Timeout = cmp.Or(u.Timeout, defaultTimeout)
	u.External = strings.EqualFold(query.Get("auth_mechanism"), "external")
	if u.SASL, u.Hostname = cmp.Or(query.Get("sasl"), "plain"), query.Get("hostname"); !slices.Contains([]string{"plain", "anon", "external", "none"}, u.SASL) {
		return errors.New("has an unknown value for sasl, expected plain, anon, external or none")
	}
	u.External = u.External || u.SASL == "external"
	t := TLS{Authorities: query.Get("cacertfile"), Cert: query.Get("certfile"), Key: query.Get("keyfile")}
	verify := query.Get("verify")
	switch {
	case u.TLS == nil && (t != TLS{} || verify != ""):
		return errors.New("has options for TLS, but would connect without it: begin it with amqps://")
	case verify != "" && verify != "verify_peer" && verify != "verify_none":
		return errors.New("has an unknown value for verify, expected verify_peer or verify_none")
	case u.TLS == nil:
		return nil
	}
	t.Key, t.Unverified, t.ServerName = cmp.Or(t.Key, t.Cert), verify == "verify_none", u.TLS.ServerName
	if name := query.Get("server_name_indication"); name != "" && name != "disable" {
		t.ServerName = name
	}
	u.TLS = &t
	return nil
}

func duration(query url.Values, name string, unit time.Duration, most uint64, fallback time.Duration) (time.Duration, error) {
	if !query.Has(name) {
		return fallback, nil
	}
	n, err := strconv.ParseUint(query.Get(name), 10, 64)
	if err != nil || n > most {
		return 0, fmt.Errorf("has a bad value for %s, expected a number from 0 to %d", name, most)
	}
	return time.Duration(n) * unit, nil
}

// Local reports whether the URI means this cluster.
func (u URI) Local() bool { return u.Address == "" }

// String leaves out the login and the query.
func (u URI) String() string { return u.shown }
