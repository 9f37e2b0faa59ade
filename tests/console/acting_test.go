package console

import (
	"fmt"
	"net/http"
	"slices"
	"testing"

	"github.com/chromedp/chromedp/kb"
	amqp "github.com/rabbitmq/amqp091-go"
)

func TestABulkRemovalTakesWhatWasShownAndCounted(t *testing.T) {
	p := open(t, 1)
	p.queue("orders", nil)
	p.publish("", "orders", bodies("ORD-1", "ORD-10", "ORD-10042", "ORD-10043")...)
	p.logIn()
	p.visit("queue?name=orders")
	p.search("ORD-1", kb.Enter)
	p.sees("footer", "4 found")
	// In the same instant as the keystroke, the buttons no longer act on the old search.
	if enabled := evaluate[int](p, `() => {
		const field = document.querySelector('[type=search]');
		field.value = 'ORD-10042 ';
		field.dispatchEvent(new Event('input', {bubbles: true}));
		return [...document.querySelectorAll('button:enabled')].filter((b) => b.innerText.includes('all matches')).length;
	}`); enabled > 0 {
		t.Errorf("%d buttons would act on the earlier search", enabled)
	}
	p.sees("footer", "1 found")
	p.click("button:enabled", "Remove all matches")
	p.seesOnly("dialog dd", "orders", "/", "body contains ORD-10042", "1")
	p.publish("", "orders", bodies("ORD-10042 again")...)
	p.click("dialog button", "Remove")
	p.sees(".toasts", "Removed 1 message.")
	p.awaitReady("orders", 4)
}

func TestGoingBackStopsABulkRun(t *testing.T) {
	p := open(t, 1)
	p.queue("orders", nil)
	const step, beyond = 20_000, 500
	p.publish("", "orders", make([]amqp.Publishing, step+beyond)...)
	p.logIn()
	p.visit("queue?name=orders")
	p.click("button:enabled", "Remove all")
	p.sees("dialog h2", "Remove 20,500 messages")
	evaluate[bool](p, `() => {
		const real = fetch;
		window.fetch = async (url, options) => {
			if (!url.includes('/remove')) return real(url, options);
			await new Promise((left) => { addEventListener('hashchange', left, {once: true}); history.back(); });
			return real(url, options);
		};
		return true;
	}`)
	p.click("dialog button", "Remove")
	p.sees(".toasts", "Removed 20,000 messages.")
	p.awaitReady("orders", beyond)
}

func TestARefusedReplayKeepsItsTicks(t *testing.T) {
	p := open(t, 1)
	p.queue("orders", nil)
	p.publish("", "orders", bodies("one", "two")...)
	p.logIn()
	p.visit("queue?name=orders")
	p.click(".messages > li > input", "")
	p.click("button:enabled", "Replay 1 selected")
	p.fill("dialog [name=queue]", "absent")
	p.sees("dialog dd", "absent")
	p.press(kb.Enter)
	p.sees("dialog .error", "No queue 'absent'")
	p.fill("dialog [name=queue]", kb.Backspace, kb.Enter)
	p.sees(".skipped", "1 message not replayed")
	p.sees("button", "Remove 1 selected")

	p.take("orders")
	p.visit("queue?name=orders&state=unacknowledged")
	p.seesOnly(".preview", "one")
	p.seesOnly(".messages input, .card .actions button")
}

func TestSearchTakesWhatPeopleType(t *testing.T) {
	p := open(t, 1)
	p.queue("orders", nil)
	p.publish("", "orders", amqp.Publishing{Body: []byte("other")},
		amqp.Publishing{Body: []byte("wanted"), MessageId: "m-1", CorrelationId: "c-1", Headers: amqp.Table{"order": "ORD-9"}})
	p.logIn()
	for _, query := range []string{"header=order:+ORD-9", "header=order:%22ORD-9%22", "header=order%3DORD-9+", "message_id=m-1+", "correlation_id=+c-1"} {
		p.visit("queue?name=orders&" + query)
		p.seesOnly(".preview", "wanted")
	}
	if hiding := evaluate[[]string](p, `() => [...document.querySelectorAll('form [name]')].map((e) => e.name).filter((n) => n in HTMLFormElement.prototype)`); len(hiding) > 0 {
		t.Errorf("the fields %q hide members of their form", hiding)
	}
}

func (p tab) connectAs(name string) *amqp.Connection {
	connection, err := amqp.DialConfig(p.cluster.Node(0).URL(), amqp.Config{Properties: amqp.Table{"connection_name": name}})
	p.must(err)
	p.Cleanup(func() { _ = connection.Close() })
	return connection
}

func TestARowKeepsItsButtonsAndTheFocus(t *testing.T) {
	p := open(t, 1)
	first, kept := p.connectAs("worker-a"), p.connectAs("worker-b")
	p.logIn()
	p.visit("connections?sort=user_provided_name&filter=WORKER+")
	p.seesOnly("td:first-child > bdi", "worker-a", "worker-b")
	evaluate[bool](p, `() => { document.querySelector('tr:nth-child(2) td button').focus(); return true; }`)
	p.must(first.Close())
	p.connectAs("worker-d")
	p.connectAs("worker-c")
	p.seesOnly("td:first-child > bdi", "worker-b", "worker-c", "worker-d")
	p.press(kb.Enter)
	p.sees("dialog dd", "worker-b")
	p.click("dialog button", "Close connection")
	p.eventually(func() string {
		if !kept.IsClosed() {
			return "the connection that had the focus is still open"
		}
		return ""
	})

	p.click("th button", "Age")
	p.eventually(func() string {
		if got := p.texts("td:first-child > bdi"); !slices.Equal(got, []string{"worker-d", "worker-c"}) {
			return fmt.Sprintf("the oldest first gives %q", got)
		}
		return ""
	})
	p.sees("th[aria-sort=descending]", "Age")
}

func TestAFormNeverWidensARightByItself(t *testing.T) {
	p := open(t, 1)
	p.api(http.MethodPut, "vhosts/shop", "")
	p.api(http.MethodPut, "users/app", `{"password": "old", "tags": "custom"}`)
	p.api(http.MethodPut, "permissions/shop/app", `{"configure": "", "write": "^orders$", "read": ""}`)
	values := func() string {
		return evaluate[string](p, `() => [...document.querySelectorAll('dialog select, dialog input')].map((e) => e.value).join('|')`)
	}
	choose := func(vhost string) {
		evaluate[bool](p, `(vhost) => Object.assign(document.querySelector('dialog select'), {value: vhost}).dispatchEvent(new Event('change'))`, vhost)
	}
	p.logIn()
	p.visit("users?filter=app")
	p.click("td button", "Permissions")
	p.sees("dialog", "Now in shop")
	got := []string{values()}
	choose("/")
	got = append(got, values())
	p.fill("dialog [name=read]", "^mine$")
	choose("shop")
	choose("/")
	if got = append(got, values()); !slices.Equal(got, []string{"shop||^orders$|", "/|||", "/|||^mine$"}) {
		t.Errorf("the form held %q", got)
	}
	p.click("dialog button", "Save")
	p.sees("td", "read ^mine$")
	p.click("td p[data-key=shop] button", "Revoke")
	p.click("dialog button", "Revoke access")
	p.seesOnly("td b", "/")

	p.click("td button", "Edit")
	p.click("dialog label", "management")
	p.click("dialog button", "Save")
	p.seesOnly("td .badge", "custom", "management")
	p.visit("")
	p.click("button", "Log out")
	p.submitLogin("app", "old")
	p.sees("h1", "Overview")

	p.api(http.MethodPut, "users/app", `{"password": "old", "tags": "administrator"}`)
	p.click("nav a", "Users")
	p.click("td button", "Edit")
	p.fill("dialog [name=password]", "new", kb.Enter)
	p.seesOnly("dialog")
	p.click("button", "Log out")
	p.submitLogin("app", "new")
	p.sees("h1", "Users")
}

func TestThePolicyFormActsOnThePresentState(t *testing.T) {
	p := open(t, 1)
	p.api(http.MethodPut, "policies/%2F/all", `{"pattern": "", "definition": {"max-length": 1}}`)
	p.logIn()
	p.visit("policies")
	p.click("td button", "Edit")
	p.sees("dialog .keys", "dead-letter-exchange")
	p.fill("dialog textarea", `{"dead-letter-exchange": "dlx-typo"}`)
	p.click("dialog button", "Save")
	p.sees(".toasts", `"dlx-typo", which does not exist`)
	p.click("td button", "Edit")
	p.sees("dialog h2", "Change all in /")
	p.api(http.MethodDelete, "policies/%2F/all", "")
	p.click("dialog button", "Save")
	p.sees("dialog .error", "has been deleted since you saw it")
	if left := read[[]struct{}](p.broker, "policies"); len(left) > 0 {
		t.Error("saving revived the policy")
	}
}

func TestPurgeSaysWhatItTakes(t *testing.T) {
	p := open(t, 1)
	p.exchange("later", "x-delayed-message", amqp.Table{"x-delayed-type": "fanout"})
	p.bound("later", "", "orders")
	p.publish("later", "", amqp.Publishing{}, amqp.Publishing{Headers: amqp.Table{"x-delay": 3_600_000}})
	p.logIn()
	p.visit("queue?name=orders")
	p.click("button", "Purge")
	p.sees("dialog", "Virtual host / Ready 1 Delayed 1 Parked 0 All 2 messages")
}

func TestQueueIsPausedAndResumed(t *testing.T) {
	p := open(t, 1)
	p.exchange("in", "fanout", nil)
	p.bound("in", "", "orders")
	p.logIn()
	p.visit("queue?name=orders")
	p.click("button", "Pause")
	p.click("dialog button", "Pause")
	p.sees("main", "This queue is paused.")
	p.click("button", "Resume")
	p.click("dialog button", "Resume")
	p.sees(".toasts", "Resumed the queue.")
	if read[struct{ Paused bool }](p.broker, "queues/%2F/orders").Paused {
		t.Error("the queue is still paused")
	}
}
