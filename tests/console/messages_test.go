package console

import (
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/chromedp/chromedp/kb"
	amqp "github.com/rabbitmq/amqp091-go"
)

func TestFindAndReplayADeadLetter(t *testing.T) {
	p := open(t, 1)
	var orders []string
	for n := range 30 {
		orders = append(orders, fmt.Sprintf(`{"order":%d}`, n))
	}
	const wanted = `{"order":12345678901234567891}`
	p.deadLetters(bodies(append(orders, wanted)...)...)
	p.logIn()

	p.sees(".problems", "1 queue with a backlog and no consumer")
	p.click(".problems a", "orders.dead")
	p.sees("footer", "25 messages shown")
	p.click("footer button", "Show more")
	p.sees("footer", "31 messages shown")
	p.search("7891", kb.Enter)
	p.seesOnly(".messages .preview", wanted)
	p.click(".messages summary", wanted)
	p.sees(".deaths li", "Rejected by a consumer of orders")
	p.seesOnly(".contents pre", `{ "order": 12345678901234567891 }`)

	p.click(".messages > li > input", "")
	p.click("button:enabled", "Replay 1 selected")
	p.click("dialog button", "Replay")
	p.sees(".toasts", "Replayed 1 message.")
	if got := p.take("orders"); string(got.Body) != wanted {
		t.Errorf("orders got %s, want %s", got.Body, wanted)
	}
	p.awaitReady("orders.dead", len(orders))

	// Without a selection, a removal takes what the search matches and nothing else.
	p.fill("[name=body]", `"order":2`, kb.Enter)
	p.sees("footer", "11 found among 30 messages")
	p.click("button:enabled", "Remove all matches")
	p.click("dialog button", "Remove")
	p.sees(".toasts", "Removed 11 messages.")
	p.awaitReady("orders.dead", 19)

	// A message that never died has nowhere to return to, and the page says so.
	p.publish("", "orders.dead", bodies("alive")...)
	p.fill("[name=body]", "alive", kb.Enter)
	p.seesOnly(".messages .preview", "alive")
	p.click("button:enabled", "Replay all matches")
	p.click("dialog button", "Replay")
	p.sees(".skipped", "1 message not replayed")
	p.awaitReady("orders.dead", 20)
}

func TestUsersTextStaysText(t *testing.T) {
	p := open(t, 1)
	const markup = `<img src=x onerror="document.title='hacked'"><script>document.title='hacked'</script>`
	const queue = `<b>a/b?c#d%41</b>`
	p.exchange(markup, "direct", nil)
	p.bound(markup, markup, queue)
	p.publish(markup, markup,
		amqp.Publishing{Body: []byte(markup), Type: markup, Headers: amqp.Table{markup: markup, "id": int64(1<<53 + 1)}},
		amqp.Publishing{Body: []byte{0xff, 0x00, '<', 'b', '>'}},
		amqp.Publishing{Body: []byte("pay\u202egnp.exe"), Headers: amqp.Table{"x-death": []any{"forged", nil, amqp.Table{"queue": 7}}}},
		amqp.Publishing{Body: []byte(strings.Repeat("long ", 2000) + "ending")})
	p.publish(markup, markup+"!", bodies("lost")...)
	p.logIn()

	noMarkup := func() {
		t.Helper()
		if made := p.texts("main img, main script, main bdi b"); len(made) > 0 {
			t.Errorf("text became %d elements on a page that reads %q", len(made), p.texts("main"))
		}
	}
	p.sees(".problems", "reaches no queue from "+markup)
	noMarkup()

	p.visit("queues")
	p.click("td a", queue)
	p.sees("h1", queue)
	p.click(".preview", markup)
	p.seesOnly(".contents pre", markup)
	p.sees(".contents dt", markup)
	p.sees(".contents dd", "9007199254740993")
	p.click(".preview", "ff 00 3c 62 3e")
	p.sees("pre", "000000 ff 00 3c 62 3e")
	p.click(".preview", `pay\u{202e}gnp.exe`)
	p.sees(".contents dd", `["forged",null,{"queue":7}]`)
	p.click(".preview", "long long")
	p.click(".contents button", "Show more")
	p.sees("pre", "long ending")
	noMarkup()

	for _, address := range []string{"discards", "routing?" + url.Values{"exchange": {markup}, "key": {markup}}.Encode()} {
		p.visit(address)
		p.sees("main .key", markup)
		noMarkup()
	}

	// A browser would turn the path of the queue "." into that of the queue "contents".
	p.queue(".", nil)
	p.queue("contents", nil)
	p.publish("", "contents", bodies("kept")...)
	p.publish("", ".", bodies("purged")...)
	p.visit("queue?name=.")
	p.click("button", "Purge")
	p.click("dialog button", "Purge")
	p.awaitReady(".", 0)
	p.awaitReady("contents", 1)
}

func TestFindTheKeyThatIsBlocked(t *testing.T) {
	p := open(t, 1)
	const key = "<b>a</b> "
	p.queue("orders", amqp.Table{"x-order-by": "header:account", "x-share-by": "header:tenant"})
	for i, account := range []string{key, key, "b", key} {
		p.publish("", "orders", amqp.Publishing{Body: fmt.Append(nil, "m", i), Headers: amqp.Table{"account": account}})
	}
	p.take("orders")
	p.logIn()
	p.visit("queue?name=orders")
	p.sees(".card p", "2 of the ready messages wait")
	p.sees("h2", "Largest of 2 keys, by header:account")
	p.sees("td", "a client of node1")
	p.sees("td", "(none)")
	p.click("td button", "<b>a</b>")
	p.seesOnly(".messages .preview", "m0", "m1", "m3")
	p.seesOnly(".messages .badge", "unacknowledged by guest", "waiting for its key", "waiting for its key")
}
