package console

import (
	"context"
	"encoding/json"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
)

var browserNames = []string{"chromium", "chromium-browser", "google-chrome"}

// A tab is a browser that shows a broker's console. Any script error or breach of the content security policy
// fails its test.
type tab struct {
	broker
	ctx context.Context
}

// browser is shared by the tests, which each get a window. It is nil if none is installed.
var browser context.Context

func TestMain(m *testing.M) {
	found := slices.IndexFunc(browserNames, func(name string) bool {
		_, err := exec.LookPath(name)
		return err == nil
	})
	if found >= 0 {
		allocator, stop := chromedp.NewExecAllocator(context.Background(), append(chromedp.DefaultExecAllocatorOptions[:],
			chromedp.ExecPath(browserNames[found]), chromedp.DisableGPU, chromedp.WSURLReadTimeout(patience),
			chromedp.Flag("disable-component-update", true), chromedp.Flag("disable-quic", true),
			chromedp.IgnoreCertErrors, chromedp.Flag("no-proxy-server", true), chromedp.Flag("host-resolver-rules", "MAP mq.test 127.0.0.1"))...)
		defer stop()
		var closeBrowser context.CancelFunc
		browser, closeBrowser = chromedp.NewContext(allocator)
		defer closeBrowser()
	}
	m.Run()
}

var launch = sync.OnceValue(func() error { return chromedp.Do(browser) })

func open(t *testing.T, nodes int, flags ...string) tab {
	t.Helper()
	if browser == nil {
		t.Skipf("this test needs a browser, and PATH has none of %v", browserNames)
	}
	t.Parallel()
	b := start(t, nodes, flags...)
	b.must(launch())
	ctx, closeTab := chromedp.NewContext(browser, chromedp.WithNewWindow(true)) // A hidden tab would not refresh.
	messages, watched := chromedp.Console(ctx), make(chan struct{})
	go func() {
		defer close(watched)
		for message, err := range messages {
			// The API's refusals are logged as errors of the network, and the pages handle them.
			// It also notes that one of our headers has no effect on plain HTTP.
			if err == nil && !strings.Contains(message.String(), "Cross-Origin-Opener-Policy") && (message.IsException() || message.Type == chromedp.ConsoleError && !strings.Contains(message.URL, "/api/")) {
				t.Errorf("the browser reported %s (%s:%d)", message, message.URL, message.Line+1)
			}
		}
	}()
	t.Cleanup(func() {
		closeTab()
		<-watched
	})
	page := tab{b, ctx}
	page.do(chromedp.EmulateViewport(desktop.width, desktop.height), chromedp.Navigate(b.site()))
	return page
}

func (p tab) do(steps ...chromedp.Action[chromedp.Void]) {
	p.Helper()
	ctx, cancel := context.WithTimeout(p.ctx, patience)
	defer cancel()
	p.must(chromedp.Do(ctx, steps...))
}

// evaluate calls a JavaScript function in the page.
func evaluate[T any](p tab, function string, arguments ...string) T {
	p.Helper()
	list, err := json.Marshal(append([]string{}, arguments...))
	p.must(err)
	ctx, cancel := context.WithTimeout(p.ctx, patience)
	defer cancel()
	value, err := chromedp.Run(ctx, chromedp.Evaluate[T](fmt.Sprintf("(%s)(...%s)", function, list)))
	p.must(err)
	return value
}

// texts returns what a person reads in each visible element that a selector matches.
func (p tab) texts(selector string) []string {
	p.Helper()
	return evaluate[[]string](p, `(selector) => [...document.querySelectorAll(selector)]
		.filter((e) => e.checkVisibility()).map((e) => e.innerText.replace(/\s+/g, ' ').trim())`, selector)
}

// sees waits until one of the elements has the text.
func (p tab) sees(selector, text string) {
	p.Helper()
	p.eventually(func() string {
		if slices.ContainsFunc(p.texts(selector), func(shown string) bool { return strings.Contains(shown, text) }) {
			return ""
		}
		return fmt.Sprintf("no %s says %q on a page that reads %q", selector, text, p.texts("body"))
	})
}

// seesOnly waits until the elements have exactly these texts, in any order.
func (p tab) seesOnly(selector string, texts ...string) {
	p.Helper()
	p.eventually(func() string {
		shown := p.texts(selector)
		if slices.Equal(slices.Sorted(slices.Values(shown)), slices.Sorted(slices.Values(texts))) {
			return ""
		}
		return fmt.Sprintf("%s shows %q, want %q, on a page that reads %q", selector, shown, texts, p.texts("body"))
	})
}

// click uses the mouse on the first element that has the text.
func (p tab) click(selector, text string) {
	p.Helper()
	p.sees(selector, text)
	p.sees("main:not([aria-busy])", "") // Until then things still move.
	at := evaluate[[2]float64](p, `(selector, text) => {
		const element = [...document.querySelectorAll(selector)].find((e) => e.checkVisibility() && e.innerText.includes(text));
		element.scrollIntoView({block: 'center'});
		const box = element.getClientRects()[0];
		return [box.x + box.width / 2, box.y + box.height / 2];
	}`, selector, text)
	p.do(chromedp.MouseClickXY(at[0], at[1]))
}

func (p tab) press(keys ...string) {
	p.Helper()
	p.do(chromedp.KeyEvent(strings.Join(keys, "")))
}

// search types into the field that the slash key leads to. Unlike a keyboard, chromedp then types the slash too.
func (p tab) search(keys ...string) {
	p.Helper()
	p.press("/", kb.Backspace, strings.Join(keys, ""))
}

// fill types over what a field holds.
func (p tab) fill(selector string, keys ...string) {
	p.Helper()
	p.sees(selector, "")
	evaluate[bool](p, `(selector) => { const field = document.querySelector(selector); field.focus(); field.select(); return true; }`, selector)
	p.press(keys...)
}

func (p tab) submitLogin(user, password string) {
	p.Helper()
	p.fill(".login [name=user]", user, kb.Tab, password, kb.Enter)
}

func (p tab) logIn() {
	p.Helper()
	p.submitLogin("guest", "guest")
	p.sees("h1", "Overview")
}

// visit goes to an address such as "queue?name=orders", and waits for its first answer.
func (p tab) visit(address string) {
	p.Helper()
	evaluate[bool](p, `(address) => {
		const hash = '#/' + address;
		if (location.hash !== hash) document.querySelector('main').classList.add('left');
		location.hash = hash;
		return true;
	}`, address)
	p.sees("main:not(.left, [aria-busy])", "")
}
