package console

import (
	"cmp"
	"flag"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/trefoil-mq/trefoil/tests/internal/testbed"
)

var screenshots = flag.String("screenshots", "", "folder in which to save a picture of every page")

type screen struct {
	name          string
	width, height int64
}

var desktop, phone = screen{"desktop", 1280, 800}, screen{"phone", 360, 740}

func TestEveryPageFitsADesktopAndAPhone(t *testing.T) {
	p := open(t, 1)
	long := strings.Repeat("long", 50)
	p.deadLetters(amqp.Publishing{Body: []byte(long), Headers: amqp.Table{long: long}})
	p.exchange("events", "topic", nil)
	p.bound("events", long, long)
	p.publish("events", long+"s", bodies("lost")...)
	p.api(http.MethodPut, "vhosts/"+long, "")
	p.api(http.MethodPut, "users/"+long, `{"tags": "monitoring"}`)
	p.api(http.MethodPut, "policies/%2F/"+long, `{"pattern": "^long", "definition": {"max-length": 10}}`)
	p.api(http.MethodPut, "parameters/shovel/%2F/"+long, `{"value": {"src-uri": "amqp://", "src-exchange": "`+long+`", "dest-uri": "amqp://"}}`)
	p.logIn()

	for _, size := range []screen{desktop, phone} {
		p.do(chromedp.EmulateViewport(size.width, size.height))
		for address, text := range map[string]string{
			"": "being discarded", "queues": "orders.dead", "queue?name=orders.dead": "1 message shown", "discards": "typing slip",
			"routing?vhost=%2F&key=" + long: "reaches 1 queue", "connections": "127.0.0.1", "nodes": "Free disk", "policies": "max-length", "users": long,
			"links": "no exchange", "events": "policy.set", "exchanges": "amq.topic", "bindings?exchange=events": long, "channels": "guest", "vhosts": long,
		} {
			page, _, _ := strings.Cut(address, "?")
			p.visit(address)
			if p.sees("main", text); page == "queue" {
				p.click(".preview", "long")
				p.sees("pre", long)
			}
			p.seesOnly(".trouble")
			if width := evaluate[int64](p, `() => document.documentElement.scrollWidth`); width > size.width {
				t.Errorf("the page %q is %d pixels wide on a %s of %d", page, width, size.name, size.width)
			}
			p.save(cmp.Or(page, "overview") + "-" + size.name)
		}
	}
}

func (p tab) save(name string) {
	p.Helper()
	if *screenshots != "" {
		const lossless = 100
		picture, err := chromedp.Run(p.ctx, chromedp.FullScreenshot(lossless))
		p.must(err)
		p.must(os.WriteFile(filepath.Join(*screenshots, name+".png"), picture, 0o644))
	}
}

func TestTheFirstPageSaysWhatIsWrong(t *testing.T) {
	p := open(t, 3)
	p.queue("orders", nil)
	p.logIn()
	p.seesOnly(".problems strong", "Nothing is wrong")

	p.publish("", "orders", bodies("one", "two")...)
	p.seesOnly(".problems strong", "1 queue with a backlog and no consumer")
	p.sees(".legend li", "Ready 2")

	_, err := p.channel.Consume("orders", "", false, false, false, false, nil)
	p.must(err)
	p.cluster.Node(2).Kill()
	p.seesOnly(".problems strong", "Node node3 does not answer", "1 queue short of a replica")

	p.cluster.Node(0).Kill()
	p.sees(".trouble", "Node node1 does not answer")
}

func TestALinkThatIsDownIsShownWithItsCause(t *testing.T) {
	p := open(t, 1)
	p.queue("orders", nil)
	p.api(http.MethodPut, "parameters/federation-upstream/%2F/origin", `{"value": {"uri": "amqp://app:s3cret@`+p.cluster.Node(0).Address(testbed.AMQP)+`"}}`)
	p.api(http.MethodPut, "policies/%2F/federate", `{"pattern": "^orders$", "definition": {"federation-upstream": "origin"}}`)
	p.logIn()
	p.sees(".problems strong", "from upstream 'origin' is down")
	p.click(".problems a", "Links")
	p.sees("td", "ACCESS_REFUSED")
	p.seesOnly("td .badge", "down")
	if text := strings.Join(p.texts("main"), ""); strings.Contains(text, "s3cret") {
		t.Error("the page shows the password:", text)
	}
	p.api(http.MethodDelete, "policies/%2F/federate", "")
	p.sees("main", "Nothing that you can see is federated")
}

func TestLongListsAreFilteredSortedAndPagedByTheNode(t *testing.T) {
	p := open(t, 1)
	var queues []string
	for n := range 120 {
		queues = append(queues, fmt.Sprintf(`{"name": "q%03d", "vhost": "/", "durable": true}`, n))
	}
	p.api(http.MethodPost, "definitions", `{"queues": [`+strings.Join(queues, ",")+`]}`)
	p.publish("", "q077", bodies("one")...)
	p.logIn()
	p.visit("queues")
	p.sees("footer", "1–50 of 120")

	// The button keeps the focus while the rows change under it.
	p.click("button", "Next")
	p.sees("footer", "51–100 of 120")
	if top := evaluate[float64](p, `() => document.querySelector("tbody tr").getBoundingClientRect().top`); top < 0 {
		t.Errorf("the next page's first row is %v pixels above the window", -top)
	}
	p.press(kb.Enter)
	p.sees("footer", "101–120 of 120")

	p.click("th button", "Ready")
	p.seesOnly("tbody tr:first-child a", "q077")
	p.search("q11")
	p.sees("footer", "1–10 of 10")
	p.do(chromedp.Reload())
	p.sees("footer", "1–10 of 10")
	p.visit("queues?page=9")
	p.sees("footer", "1–50 of 120")

	p.visit("policies")
	p.click("button", "Add a policy")
	p.fill("dialog [name=policy]", "short", kb.Tab, kb.Tab, "^q0")
	p.fill("dialog textarea", `{"max-length": "many"}`)
	p.click("dialog button", "Save")
	p.sees("dialog .error", "max-length")
	p.fill("dialog textarea", `{"max-length": 5}`)
	p.click("dialog button", "Save")
	p.sees("td", "max-length: 5")
	p.click("td button", "Delete")
	p.click("dialog button", "Delete policy")
	p.sees(".empty", "There are no policies")

	p.visit("connections")
	p.click("td button", "Close")
	p.click("dialog button", "Close connection")
	p.sees(".empty", "There are no connections")
}
