//go:build clients

package clients

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/trefoil-mq/trefoil/tests/internal/testbed"
)

// page has MQTT.js ask through one node, and stomp.js answer through another. It ends with an element that says how that went.
const page = `<!doctype html><meta charset="utf-8"><body>
<script src="/modules/mqtt/dist/mqtt.min.js"></script><script src="/modules/@stomp/stompjs/bundles/stomp.umd.min.js"></script>
<script>
const end = (text) => document.body.append(Object.assign(document.createElement('output'), { textContent: text }));
const stomp = new StompJs.Client({ brokerURL: 'ws://%s/ws', onWebSocketError: () => end('refused'), onStompError: (frame) => end(frame.body) });
stomp.onConnect = () => {
  stomp.watchForReceipt('subscribed', async () => {
    const client = await mqtt.connectAsync('ws://%s/ws', { protocolVersion: 5 });
    client.on('message', (topic, payload) => end(topic + ' ' + payload.join()));
    await client.subscribeAsync('answer/+', { qos: 1 });
    client.publish('ask/me', Uint8Array.of(0, 255), { qos: 2 });
  });
  stomp.subscribe('/topic/ask.*', (m) => stomp.publish({ destination: '/topic/answer.you', binaryBody: m.binaryBody.reverse() }), { receipt: 'subscribed' });
};
stomp.activate();
</script>`

func TestMQTTAndSTOMPInABrowser(t *testing.T) {
	path, err := exec.LookPath("chromium")
	if err != nil {
		t.Skip("install chromium")
	}
	cluster, site := startCluster(t), http.NewServeMux()
	site.Handle("/modules/", http.StripPrefix("/modules/", http.FileServer(http.Dir(os.Getenv("NODE_PATH")))))
	site.HandleFunc("/{$}", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, page, cluster.Node(0).Address(testbed.WebSTOMP), cluster.Node(1).Address(testbed.WebMQTT))
	})
	server := httptest.NewServer(site)
	defer server.Close()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	ctx, stop := chromedp.NewExecAllocator(ctx, append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(path), chromedp.DisableGPU,
		chromedp.Flag("disable-component-update", true), chromedp.Flag("no-proxy-server", true), chromedp.Flag("host-resolver-rules", "MAP stranger.test 127.0.0.1"))...)
	defer stop()
	ctx, closeBrowser := chromedp.NewContext(ctx)
	defer closeBrowser()
	for address, want := range map[string]string{server.URL: "answer/you 255,0", strings.Replace(server.URL, "127.0.0.1", "stranger.test", 1): "refused"} {
		if err := chromedp.Do(ctx, chromedp.Navigate(address)); err != nil {
			t.Fatal(err)
		}
		var got string
		for ; got == "" && err == nil; time.Sleep(50 * time.Millisecond) {
			got, err = chromedp.Run(ctx, chromedp.Evaluate[string](`document.querySelector('output')?.textContent ?? ''`))
		}
		if got != want {
			t.Errorf("the page at %s ended with %q, want %q: %v", address, got, want, err)
		}
	}
}
