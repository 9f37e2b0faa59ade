package stompfront

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/trefoil-mq/trefoil/broker"
	"github.com/trefoil-mq/trefoil/broker/activity"
	"github.com/trefoil-mq/trefoil/broker/auth"
	"github.com/trefoil-mq/trefoil/broker/front"
	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/stomp"
)

// minHeartbeat is the shortest interval that we agree to, in either direction.
const minHeartbeat = time.Second

func (c *connection) connect(f *stomp.Frame) error {
	version, common := negotiate(cmp.Or(f.Get("accept-version"), "1.0"))
	if !common {
		return fatalf("Version mismatch", "Supported versions are 1.0,1.1,1.2")
	}
	expects, sends, valid := parseHeartbeat(cmp.Or(f.Get("heart-beat"), "0,0"))
	if !valid {
		return fatalf("Bad CONNECT", "heart-beat is %.40q, expected two numbers of milliseconds such as 10000,10000", f.Get("heart-beat"))
	}
	if c.Listing.Protocol, c.Listing.Heartbeat = "STOMP "+version.String(), expects; c.OverWeb() {
		c.Listing.Protocol = "Web " + c.Listing.Protocol
	}
	c.Listing.Properties = amqp.SetFields(nil, amqp.Table{"product": "STOMP client"})
	core, err := c.login(f)
	if err != nil {
		return err
	}
	c.version, c.session = version, broker.RandomName("session-")
	connected := new(atomic.Bool)
	c.Open(core, front.Pulse{Heartbeat: []byte("\n"), Every: sends / 2, Patience: 2 * expects, Begun: connected}, nil)
	if c.channel, err = core.OpenChannel(c.Context(), 1); err != nil {
		return err
	}
	c.channel.Describe(func(d *activity.Channel) { d.Confirms = true })
	c.receipts = front.NewReceipts(c.Conn, c.channel, c.answer)
	answer := stomp.Frame{Command: "CONNECTED"}
	answer.Add("server", "RabbitMQ/"+amqp.ImitatedVersion)
	answer.Add("session", c.session)
	answer.Add("heart-beat", fmt.Sprintf("%d,%d", sends.Milliseconds(), expects.Milliseconds()))
	answer.Add("version", version.String())
	c.Out.Send(answer.Append(nil, stomp.V10))
	connected.Store(true)
	return nil
}

func negotiate(accepted string) (highest stomp.Version, common bool) {
	for name := range strings.SplitSeq(accepted, ",") {
		for version := range stomp.V12 + 1 {
			if strings.TrimSpace(name) == version.String() {
				highest, common = max(highest, version), true
			}
		}
	}
	return highest, common
}

// parseHeartbeat returns how often the client will be heard, and how often it wants to hear us. Zero is never.
func parseHeartbeat(text string) (from, to time.Duration, valid bool) {
	valid = true
	interval := func(number string) time.Duration {
		ms, err := strconv.ParseUint(strings.TrimSpace(number), 10, 32)
		if valid = valid && err == nil; ms == 0 {
			return 0
		}
		return max(time.Duration(ms)*time.Millisecond, minHeartbeat)
	}
	first, second, _ := strings.Cut(text, ",")
	from, to = interval(first), interval(second)
	return from, to, valid
}

func (c *connection) login(f *stomp.Frame) (*broker.Conn, error) {
	who := front.Credentials{User: f.Get("login"), Password: f.Get("passcode")}
	if c.Listing.Mechanism = "PLAIN"; who == (front.Credentials{}) && c.Certified != "" {
		c.Listing.Mechanism, who.Certificate = "EXTERNAL", true
	} else if who == (front.Credentials{}) {
		who = front.Guest
	}
	principal, err := c.Authenticate(who)
	if down, ok := errors.AsType[*auth.Unavailable](err); ok {
		return nil, fatalf("Bad CONNECT", "%s", down.Told())
	} else if errors.Is(err, broker.ErrNoMajority) {
		return nil, err
	} else if err != nil {
		return nil, fatalf("Bad CONNECT", "Access refused for user '%.255s'", cmp.Or(who.User, c.Certified))
	}
	vhost := cmp.Or(f.Get("host"), c.options.VHost)
	core, err := c.Connect(principal, vhost)
	if errs.KindOf(err) == errs.NotAllowed {
		return nil, fatalf("Bad CONNECT", "Virtual host '%.255s' access denied: %.600v. The header host names a vhost, not a server", vhost, err)
	}
	return core, err
}
