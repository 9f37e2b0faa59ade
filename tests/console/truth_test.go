package console

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/trefoil-mq/trefoil/tests/internal/testbed"
)

func TestOldFiguresLookOldAndOtherNodesAreLinked(t *testing.T) {
	for name, stop := range map[string]func(*testbed.Node){"killed": (*testbed.Node).Kill, "frozen": (*testbed.Node).Freeze} {
		t.Run(name, func(t *testing.T) {
			p := open(t, 3)
			p.logIn()
			p.seesOnly(".problems strong", "Nothing is wrong")
			stop(p.cluster.Node(0))
			defer p.cluster.KillAll()
			p.sees(".trouble", "Node node1 does not answer. What you see is")
			p.seesOnly(".stale .problems li")
			p.sees(".stale .tiles > div", "Nodes up unknown")
			links := evaluate[string](p, `() => [...document.querySelectorAll('.trouble a')].map((a) => a.host).sort().join(' ')`)
			if want := p.cluster.Node(1).Address(testbed.HTTP) + " " + p.cluster.Node(2).Address(testbed.HTTP); links != want {
				t.Errorf("the banner links to %q, want %q", links, want)
			}
		})
	}
}

// The page's clock is set, so that the test holds the 5 s without timing anything.
func TestASilentNodeIsNamedAfterFiveSecondsAtMost(t *testing.T) {
	p := open(t, 1)
	p.logIn()
	p.seesOnly(".problems strong", "Nothing is wrong")
	// Once a refresh has begun, its requests hang, and the clock stands at 5 s after the last one that worked.
	evaluate[bool](p, `() => {
		const [real, now] = [fetch, performance.now.bind(performance)];
		let answered;
		window.fetch = (url, options) => {
			if (answered === undefined || !url.includes('whoami')) return real(url, options).finally(() => { answered = now(); });
			const at = answered + 5000;
			performance.now = () => at;
			return new Promise(() => {});
		};
		return true;
	}`)
	p.sees(".trouble", "does not answer")
}

func TestEveryPageSaysWhenItIsPartial(t *testing.T) {
	p := open(t, 3)
	p.logIn()
	p.visit("connections")
	p.cluster.Node(2).Kill()
	p.sees(".trouble", "No answer comes from node3. This view is partial")
	p.cluster.Node(1).Kill()
	p.visit("nodes")
	p.sees(".card h2", "node1 no majority")
	p.click("button", "Log out")
	p.submitLogin("guest", "guest")
	p.sees(".trouble", "cannot reach a majority of the cluster")
	p.sees(".trouble", "node2")
	p.seesOnly(".problems li")
}

func TestAMonitorWithoutRightsIsNotToldThatAllIsWell(t *testing.T) {
	p := open(t, 1)
	p.queue("orders", nil)
	p.publish("", "orders", bodies("waiting")...)
	p.publish("", "nowhere", bodies("lost")...)
	p.api(http.MethodPut, "users/svc:watch", `{"password": "secret", "tags": "monitoring"}`)
	p.submitLogin("svc:watch", "secret")
	p.seesOnly(".problems strong", "This view is partial")
	p.sees(".empty", "No queue that you can see")

	p.api(http.MethodPut, "permissions/%2F/svc:watch", `{"configure": "", "write": "", "read": ""}`)
	p.visit("discards")
	p.sees(".empty", "1 key hidden")
	p.sees("main", "since its start, the latest of which was on")
	p.visit("users")
	p.sees(".trouble", "This needs the tag administrator")
	p.api(http.MethodPut, "users/svc:watch", `{"password": "secret", "tags": ""}`)
	p.sees(".login", "no tag that allows the console")
}

func TestPagesFollowWhatChanges(t *testing.T) {
	p := open(t, 1)
	p.queue("orders", nil)
	p.exchange("events", "direct", nil)
	p.bound("events", "old", "before")
	p.logIn()
	p.visit("routing?exchange=events")
	p.seesOnly(".stop.queue a", "before")
	p.must(p.channel.QueueUnbind("before", "old", "events", nil))
	p.bound("events", "new", "after")
	p.seesOnly(".stop.queue a", "after")

	p.visit("queues")
	p.api(http.MethodPut, "vhosts/shop", "")
	p.api(http.MethodPut, "queues/shop/orders", "")
	p.sees("tr", "orders shop")
	p.sees("#vhost", "shop")

	p.exchange("later", "x-delayed-message", amqp.Table{"x-delayed-type": "fanout"})
	p.bound("later", "", "reminders")
	p.publish("later", "", amqp.Publishing{Headers: amqp.Table{"x-delay": int64(71.9 * 3_600_000)}})
	p.visit("queue?name=reminders")
	p.sees(".marks", "due in 2 d 23 h")
	evaluate[bool](p, `() => { const now = performance.now.bind(performance); performance.now = () => now() + 72 * 3600000; return true; }`)
	p.sees(".marks", "fell due 6 min")
}

func TestAPhoneShowsFlowsDelaysAndVHosts(t *testing.T) {
	p := open(t, 1)
	p.queue("orders", nil)
	p.api(http.MethodPut, "vhosts/shop", "")
	p.api(http.MethodPut, "policies/shop/cap", `{"pattern": "", "definition": {"max-length": 1}}`)
	p.logIn()
	p.do(chromedp.EmulateViewport(phone.width, phone.height))
	p.visit("queues")
	p.sees("td", "In 0/s")
	p.sees("td", "Delayed 0")
	p.visit("policies")
	p.sees("td", "in shop")
}

func TestParkedMessagesAreShownAndReplayed(t *testing.T) {
	p := open(t, 1)
	p.queue("orders", amqp.Table{"x-dead-letter-exchange": "misspelt"})
	p.publish("", "orders", amqp.Publishing{Body: []byte("caf\xe9 au lait")})
	p.must(p.take("orders").Reject(false))
	p.logIn()
	p.sees(".problems", "Queues with parked messages")
	p.visit("queues")
	p.sees("td", "1 parked")
	p.visit("queue?name=orders&state=parked")
	p.sees(".tiles > div", "Parked 1")
	p.sees(".marks", "parked: rejected")
	p.seesOnly(".preview", "caf\ufffd au lait")
	p.click("button", "Replay all matches")
	p.sees("dialog", "is parked: orders")
	p.click("dialog button", "Replay")
	p.awaitReady("orders", 1)
}

func TestTheMapShowsAllThatMatches(t *testing.T) {
	p := open(t, 1)
	for i := range 4 {
		p.exchange(fmt.Sprint("x", i), "topic", nil)
		if i > 0 {
			p.must(p.channel.ExchangeBind(fmt.Sprint("x", i), "#", fmt.Sprint("x", i-1), false, nil))
		}
	}
	p.bound("x0", "order.*", "both")
	p.bound("x0", "*.created", "both")
	p.bound("x3", "#.eu.craeted", "nearly")
	p.logIn()
	p.visit("routing?exchange=x0&key=order.created")
	p.seesOnly(".stop.lit a", "x0", "x1", "x2", "x3", "both")
	if lit := strings.Join(p.texts(".label.lit"), " "); !strings.Contains(lit, "order.*") || !strings.Contains(lit, "*.created") {
		t.Errorf("the lit bindings are %q", lit)
	}
	if hidden := evaluate[int](p, `() => { const map = document.querySelector('.map'); return map.scrollWidth - map.clientWidth; }`); hidden > 0 {
		t.Errorf("%d pixels of the map are off the edge", hidden)
	}
	p.fill("[name=key]", "a.b.eu.created")
	p.seesOnly(".miss:last-child mark", "e", "e")
}

func TestDiscardsExplainEmptyKeysAndHeaders(t *testing.T) {
	p := open(t, 1)
	p.exchange("money", "headers", nil)
	p.exchange("plain", "direct", nil)
	p.queue("ledger", nil)
	p.must(p.channel.QueueBind("ledger", "", "money", false, amqp.Table{"year": 2026}))
	p.publish("plain", "", amqp.Publishing{})
	p.logIn()
	p.visit("discards")
	p.click(".unroutable a", "(empty)")
	p.sees(".problems", "(empty) reaches no queue")
	p.publish("money", "", amqp.Publishing{Headers: amqp.Table{"year": "2026"}})
	p.visit("discards")
	p.sees(".unroutable", "money")
	p.click(".unroutable a", "(empty)")
	p.sees(".problems .miss", "header’s type")
}
