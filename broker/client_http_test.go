package broker_test

import (
	"encoding/json"
	"io"
	"net/http"
	"net/url"
	"strings"
)

// call makes a request to the client's node, as a user whose password is its name.
func (c client) call(user, method, path, body string) (status int, answer string) {
	c.t.Helper()
	request, err := http.NewRequestWithContext(c.t.Context(), method, "http://"+c.door.HTTP+path, strings.NewReader(body))
	c.must(err)
	request.SetBasicAuth(user, user)
	response, err := c.door.Client().Do(request)
	c.must(err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	c.must(err)
	return response.StatusCode, string(text)
}

// ask makes a request that must succeed.
func ask[T any](c client, method, path, body string) (answer T) {
	c.t.Helper()
	status, text := c.call("guest", method, path, body)
	if status >= http.StatusMultipleChoices {
		c.t.Fatalf("%s %s: %d %s", method, path, status, text)
	}
	if text != "" {
		c.must(json.Unmarshal([]byte(text), &answer))
	}
	return answer
}

func queuePath(queue string) string { return "/api/queues/%2F/" + url.PathEscape(queue) }

type page struct {
	Items   []item
	Scanned int
	Next    string
}

type item struct {
	ID, State, Payload string
	Encoding           string `json:"payload_encoding"`
	Age, Returns       int
	DueIn              int `json:"due_in"`
	Truncated          bool
	Properties         struct{ Headers map[string]json.RawMessage }
}

func (c client) browse(queue, query string) page {
	c.t.Helper()
	return ask[page](c, http.MethodGet, queuePath(queue)+"/messages?"+query, "")
}

func (p page) String() string {
	var payloads []string
	for _, m := range p.Items {
		payloads = append(payloads, m.Payload)
	}
	return strings.Join(payloads, " ")
}

type outcome struct {
	Removed, Replayed int
	Skipped           []struct{ ID, Reason string }
	Next              string
}

func (c client) act(verb, queue, body string) outcome {
	c.t.Helper()
	return ask[outcome](c, http.MethodPost, queuePath(queue)+"/"+verb, body)
}

type nearMiss struct {
	Key         string `json:"binding_key"`
	Differences []string
	Detail      string
}

type ledger struct {
	Counts []struct {
		Name, Reason string
		Count        int
	}
	Unroutable []struct {
		Exchange   string
		Key        string     `json:"routing_key"`
		NearMisses []nearMiss `json:"near_misses"`
	}
}

// discards returns the counts of one exchange or queue, by reason.
func (c client) discards(name string) map[string]int {
	c.t.Helper()
	counts := map[string]int{}
	for _, line := range ask[ledger](c, http.MethodGet, "/api/discarded", "").Counts {
		if line.Name == name {
			counts[line.Reason] += line.Count
		}
	}
	return counts
}
