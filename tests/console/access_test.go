package console

import (
	"net/http"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
)

func TestLogInAndOut(t *testing.T) {
	p := open(t, 1)
	p.queue("orders", nil)
	p.publish("", "orders", bodies("secret")...)
	p.submitLogin("guest", "wrong")
	p.sees(".error", "Wrong user or password")
	p.logIn()

	p.visit("users")
	p.click("button", "Add a user")
	p.fill("dialog [name=user]", "guest", kb.Tab, "other", kb.Enter)
	p.sees("dialog .error", "A user of that name exists")
	p.fill("dialog [name=user]", "märy", kb.Tab, "pä:ss", kb.Tab, " ", kb.Enter)
	p.sees("td", "märy management")
	p.click("tr:nth-child(2) button", "Permissions")
	p.fill("dialog [name=read]", "^mine$", kb.Enter)
	p.sees("td", "read ^mine$")

	p.do(chromedp.Reload())
	p.sees("h1", "Users")
	p.visit("")
	p.click("button", "Log out")
	p.do(chromedp.Reload())
	p.submitLogin("märy", "pä:ss")
	p.seesOnly("nav a", "Overview", "Events", "Exchanges", "Queues", "Routing", "Discards", "Connections", "Links", "Policies")
	p.sees(".problems", "orders")

	// A right that is missing is reported, and does not end the login.
	p.visit("queue?name=orders")
	p.sees("footer .error", "refused")
	p.seesOnly(".messages li")

	p.api(http.MethodDelete, "users/m%C3%A4ry", "")
	p.sees(".login", "Your login is no longer valid")
}

func TestOtherSitesAreKeptOut(t *testing.T) {
	t.Parallel()
	b := start(t, 1)
	for _, path := range []string{"/", "/console/app.js", "/console/logo.svg"} {
		status, header, _ := b.request(http.MethodGet, path, "", nil)
		policy := header.Get("Content-Security-Policy")
		for _, want := range []string{"default-src 'none'", "script-src 'self';", "frame-ancestors 'none'", "require-trusted-types-for 'script'"} {
			if status != http.StatusOK || !strings.Contains(policy, want) || strings.Contains(policy, "unsafe") {
				t.Errorf("%s has status %d and the policy %q, want %s", path, status, policy, want)
			}
		}
	}

	b.queue("orders", nil)
	b.publish("", "orders", bodies("kept")...)
	const remove, all = "/api/queues/%2F/orders/remove", `{"filter": {}}`
	for _, header := range []http.Header{{"Sec-Fetch-Site": {"cross-site"}}, {"Sec-Fetch-Site": {"same-site"}}, {"Origin": {"https://other.example"}}} {
		if status, _, text := b.request(http.MethodPost, remove, all, header); status != http.StatusForbidden {
			t.Errorf("a removal with %v got %d %s, want 403", header, status, text)
		}
	}
	b.awaitReady("orders", 1)
	b.request(http.MethodPost, remove, all, http.Header{"Sec-Fetch-Site": {"same-origin"}, "Origin": {b.site()}})
	b.awaitReady("orders", 0)
}
