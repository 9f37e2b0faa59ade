package workload

import (
	"fmt"
	"net/http"
	"time"

	"github.com/trefoil-mq/trefoil/tests/chaos/internal/history"
)

const replayPause = 300 * time.Millisecond

// replay has a node move the parked messages, again and again, in a race with the other nodes.
// A failure is only noted: the checker sees what became of the messages.
func (w *Workload) replay(node Node) {
	web := webClient(node)
	defer web.CloseIdleConnections()
	for ; w.running.Err() == nil; time.Sleep(replayPause) {
		if err := w.replayOnce(web, node); err != nil && w.running.Err() == nil {
			w.Record(history.Event{Kind: history.Note, Node: node.Index(), Text: "a replay failed: " + err.Error()})
		}
	}
}

func (w *Workload) replayOnce(web *http.Client, node Node) error {
	_, err := w.ask(web, node, http.MethodPost, "queues/%2F/"+w.name(parked)+"/replay", fmt.Sprintf(`{"filter":{},"queue":%q}`, w.name(replayed)))
	return err
}
