package workload

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"

	"github.com/trefoil-mq/trefoil/tests/internal/testbed"
)

func webClient(node Node) *http.Client {
	return &http.Client{Transport: &http.Transport{
		DialContext: func(_ context.Context, network, address string) (net.Conn, error) { return node.Dial(network, address) },
	}}
}

// ask calls a node's management API, with a path below /api.
func (w *Workload) ask(web *http.Client, node Node, method, path, body string) (string, error) {
	request, err := http.NewRequestWithContext(w.running, method, "http://guest:guest@"+node.Address(testbed.HTTP)+"/api/"+path, strings.NewReader(body))
	if err != nil {
		return "", err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := web.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode >= http.StatusMultipleChoices {
		err = fmt.Errorf("%s: %s", response.Status, answer)
	}
	return string(answer), err
}
