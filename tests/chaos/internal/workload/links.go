package workload

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/trefoil-mq/trefoil/tests/internal/testbed"
)

// startLinks adds a shovel and a federated exchange. Each draws from the cluster itself through a socket, so
// that a fault can strike the link's node, or the node at its other end.
func (w *Workload) startLinks(nodes []Node) error {
	var uris []string
	for _, node := range nodes {
		uris = append(uris, "amqp://"+node.Address(testbed.AMQP)+"?heartbeat=3&connection_timeout=2000")
	}
	type object = map[string]any
	document, err := json.Marshal(object{
		"parameters": []object{
			{"component": "shovel", "name": w.name(shovelled), "value": object{
				"src-uri": uris, "src-queue": w.name(shovelled), "dest-uri": "amqp://", "dest-queue": w.name(carried), "reconnect-delay": 1,
			}},
			{"component": "federation-upstream", "name": w.name(origin), "value": object{"uri": uris, "exchange": w.name(origin), "reconnect-delay": 1}},
		},
		"policies": []object{{"name": w.name(mirror), "pattern": "^" + w.name(mirror) + "$", "definition": object{"federation-upstream": w.name(origin)}}},
	})
	if err != nil {
		return err
	}
	web := webClient(nodes[0])
	defer web.CloseIdleConnections()
	if _, err := w.ask(web, nodes[0], http.MethodPost, "definitions", string(document)); err != nil {
		return err
	}
	for deadline := time.Now().Add(callTimeout); ; time.Sleep(redialPause) {
		links, err := w.ask(web, nodes[0], http.MethodGet, "federation-links", "")
		if strings.Contains(links, `"status":"running"`) {
			return nil
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("the federation link does not run: %s (%w)", links, err)
		}
	}
}
