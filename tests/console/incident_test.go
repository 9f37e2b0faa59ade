package console

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/trefoil-mq/trefoil/tests/internal/testbed"
	"github.com/trefoil-mq/trefoil/trefoiltest"
)

func (b broker) client(name string) *amqp.Channel {
	b.Helper()
	connection, err := amqp.DialConfig(b.cluster.Node(0).URL(), amqp.Config{Properties: amqp.Table{"connection_name": name}})
	b.must(err)
	b.Cleanup(func() { _ = connection.Close() })
	channel, err := connection.Channel()
	b.must(err)
	return channel
}

func TestAQueuesPageSaysWhoFloodsItWhoIsStuckAndWhoDeletedIt(t *testing.T) {
	p := open(t, 1)
	p.queue("orders", nil)
	for i := range 3 {
		worker := p.client(fmt.Sprint("worker-", i))
		p.must(worker.Qos(1, 0, false))
		deliveries, err := worker.Consume("orders", "", false, false, false, false, nil)
		p.must(err)
		go func() {
			for d := range deliveries {
				if i != 1 {
					_ = d.Ack(false)
				}
			}
		}()
	}
	for i := range 20 {
		name, pause := fmt.Sprint("shop-", i), time.Second
		if i == 13 {
			name, pause = "importer", 50*time.Millisecond
		}
		go func(channel *amqp.Channel) {
			for ; channel.Publish("", "orders", false, false, amqp.Publishing{}) == nil; time.Sleep(pause) {
				continue
			}
		}(p.client(name))
	}
	p.logIn()
	p.visit("queue?name=orders")
	p.sees("tbody tr:first-child", "importer · guest at 127.0.0.1")
	p.sees("tbody tr:first-child", "worker-1 · guest")
	p.sees(".messages li", "unacknowledged by worker-1")
	p.save("incident")

	p.click("button", "Delete")
	p.click("dialog button", "Delete queue")
	p.sees("h1", "Queues")
	p.visit("queue?name=orders")
	p.sees(".trouble", "It was deleted by guest from 127.0.0.1:")
	p.visit("events")
	p.search("deleted")
	p.sees("footer", "1–1 of 1")
	p.sees("tr", "queue.deleted orders guest 127.0.0.1:")
}

func TestChartsOpenOnASpikeOfAnHourAgoAfterItsNodeIsLost(t *testing.T) {
	p := open(t, 1)
	cluster := trefoiltest.StartCluster(t, 3)
	connection, err := amqp.Dial(cluster.Node(0).URL())
	p.must(err)
	defer connection.Close()
	p.channel, err = connection.Channel()
	p.must(err)
	p.must(p.channel.Confirm(false))
	awaitDepth := func(want string) {
		for i := range 3 {
			p.eventually(func() string {
				cluster.Advance(10 * time.Second)
				response, err := http.Get(cluster.Node(i).HTTPURL() + "/api/queues/%2F/orders?lengths_age=20&lengths_incr=10&columns=messages_details.samples")
				p.must(err)
				defer response.Body.Close()
				var text strings.Builder
				if _ = response.Write(&text); strings.Count(text.String(), `"sample":`+want+",") != 3 {
					return text.String()
				}
				return ""
			})
		}
	}
	p.queue("orders", nil)
	p.publish("", "orders", make([]amqp.Publishing, 700)...)
	awaitDepth("700")
	_, err = p.channel.QueuePurge("orders", false)
	p.must(err)
	awaitDepth("0")
	cluster.Advance(time.Hour)
	cluster.Node(0).Kill()
	cluster.Node(0).Restart()
	awaitDepth("0")

	p.do(chromedp.Navigate(strings.Replace(cluster.Node(0).HTTPURL(), "guest:guest@", "", 1)))
	p.logIn()
	for _, address := range []string{"", "queue?name=orders"} {
		p.visit(address)
		p.sees(".peak", "Peak: 700 at ")
		p.sees(".times", "1 h")
		if marks := evaluate[string](p, `() => [...document.querySelectorAll('.plot .event')].map((e) => e.textContent).join()`); !strings.Contains(marks, "queue.purged orders by guest") {
			t.Errorf("the marks are %q", marks)
		}
	}
	p.save("spike")
	p.click(".spans button", "10 min")
	p.seesOnly(".peak", "Nothing in this time.", "Nothing in this time.")
}

func TestTopologyIsMadeAndUnmadeByHand(t *testing.T) {
	p := open(t, 1)
	p.logIn()
	p.visit("queues")
	p.click("button", "Add a queue")
	p.fill("dialog [name=queue]", "orders ", kb.Enter)
	p.sees("td", "orders")
	p.visit("exchanges")
	p.click("button", "Add an exchange")
	p.fill("dialog [name=exchange]", "shop", kb.Enter)
	p.sees("td", "shop")
	p.click("tr:last-child a", "Bindings")
	p.click("button", "Add a binding")
	p.fill("dialog [name=destination]", "orders", kb.Tab, kb.Tab, "a/b c", kb.Enter)
	p.sees("td", "a/b c")

	p.visit("exchanges")
	p.click("tr:last-child button", "Publish")
	p.fill("dialog [name=key]", "nowhere", kb.Enter)
	p.sees("dialog .error", "reached no queue")
	p.fill("dialog [name=key]", "a/b c", kb.Tab, "hello", kb.Tab, `{"n": 1}`, kb.Enter)
	if d := p.take("orders"); string(d.Body) != "hello" || fmt.Sprint(d.Headers) != "map[n:1]" {
		t.Errorf("got %+v", d)
	}
	p.visit("channels")
	p.sees("td", "confirms")
	p.visit("queue?name=orders")
	p.click("button", "Unbind")
	p.click("dialog button", "Delete binding")
	p.sees(".toasts", "Deleted the binding")

	p.visit("vhosts")
	evaluate[bool](p, `() => { URL.createObjectURL = (blob) => { blob.text().then((text) => { window.exported = text; }); return '#/vhosts'; }; HTMLAnchorElement.prototype.click = () => {}; return true; }`)
	p.click("button", "Export definitions")
	p.sees(".toasts", "password hashes")
	file := filepath.Join(t.TempDir(), "definitions.json")
	p.must(os.WriteFile(file, []byte("\ufeff"+evaluate[string](p, `() => window.exported`)), 0o600))
	p.visit("exchanges")
	p.click("tr:last-child button", "Delete")
	p.click("dialog button", "Delete exchange")
	p.sees(".toasts", "Deleted the exchange")
	p.visit("vhosts")
	p.click("button", "Import definitions")
	p.do(chromedp.SetUploadFiles("dialog [name=file]", []string{file}))
	p.click("dialog button", "Preview")
	p.seesOnly("dialog li", "create exchange shop in /")
	p.click("dialog button", "Import")
	p.sees(".toasts", "Imported")
	p.api(http.MethodGet, "exchanges/%2F/shop", "")

	p.click("button", "Add a virtual host")
	p.fill("dialog [name=vhost]", "test", kb.Enter)
	p.sees("td", "test")
	p.click("tr:last-child button", "Delete")
	p.fill("dialog [name=vhost]", "tset", kb.Enter)
	p.sees("dialog .error", "not its name")
	p.fill("dialog [name=vhost]", "test", kb.Enter)
	p.sees("footer", "1–1 of 1")
}

func TestSingleSignOnOutlastsItsFirstToken(t *testing.T) {
	dex := testbed.NewDex(t)
	p := open(t, 1, dex.Flags()...)
	dex.Start(3*time.Second, p.site()+"/")
	p.do(chromedp.Navigate(p.site() + "/?code=stolen&state=forged"))
	p.sees(".error", "not begun in this tab")
	p.click("button", "Sign in with your company")
	p.do(chromedp.WaitVisible(".account"))
	p.sees(".account", "kilgore@kilgore.trout")
	first := evaluate[string](p, `() => sessionStorage.getItem('trefoil-login')`)
	p.eventually(func() string {
		if token := evaluate[string](p, `() => sessionStorage.getItem('trefoil-login') ?? ''`); token == first || token == "" {
			return fmt.Sprintf("the token was not renewed: the page reads %q, and the log:\n%s", p.texts("body"), p.cluster.Node(0).Log())
		}
		return ""
	})
	p.visit("nodes")
	p.sees("main", "Free disk")
}
