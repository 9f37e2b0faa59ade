package workload

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/trefoil-mq/trefoil/tests/chaos/internal/history"
	"github.com/trefoil-mq/trefoil/tests/internal/testbed"
)

const replayPause = 300 * time.Millisecond

// replay has a node move the parked messages, again and again, in a race with the other nodes.
// A failure is only noted: the checker sees what became of the messages.
func (w *Workload) replay(node Node) {
	web := &http.Client{Transport: &http.Transport{
		DialContext: func(_ context.Context, network, address string) (net.Conn, error) { return node.Dial(network, address) },
	}}
	defer web.CloseIdleConnections()
	for ; w.running.Err() == nil; time.Sleep(replayPause) {
		if err := w.replayOnce(web, node); err != nil && w.running.Err() == nil {
			w.Record(history.Event{Kind: history.Note, Node: node.Index(), Text: "a replay failed: " + err.Error()})
		}
	}
}

func (w *Workload) replayOnce(web *http.Client, node Node) error {
	request, err := http.NewRequestWithContext(w.running, http.MethodPost,
		"http://guest:guest@"+node.Address(testbed.HTTP)+"/api/queues/%2F/"+w.name(parked)+"/replay",
		strings.NewReader(fmt.Sprintf(`{"filter":{},"queue":%q}`, w.name(replayed))))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := web.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s: %s", response.Status, answer)
	}
	return err
}
