package httpfront

import (
	"fmt"
	"math"

	"github.com/trefoil-mq/trefoil/broker/activity"
	"github.com/trefoil-mq/trefoil/internal/text"
)

// clientInfo is who publishes or holds a message. RabbitMQ has no such object.
type clientInfo struct {
	Client text.Name `json:"client_name,omitempty"`
	User   text.Name `json:"user"`
	Host   string    `json:"peer_host"`
	// Connection is left out of a publisher that stands for connections which have closed.
	Connection string `json:"connection_name,omitempty"`
	Node       string `json:"node"`
}

type publisherInfo struct {
	clientInfo
	Rate float64 `json:"rate"`
}

type messageHolder struct {
	clientInfo
	Channel uint16    `json:"channel"`
	Tag     text.Name `json:"consumer_tag,omitempty"` // left out after a get
	For     int64     `json:"held_ms"`
}

func (nodes nodeNames) describeClient(c activity.Client) clientInfo {
	return clientInfo{text.Name(c.Name), text.Name(c.User), hostOf(c.Address), c.Connection, nodes.of(c.Node)}
}

func (nodes nodeNames) describePublishers(publishers []activity.Publisher) []publisherInfo {
	all := []publisherInfo{}
	for _, p := range publishers {
		all = append(all, publisherInfo{nodes.describeClient(p.Client), math.Round(p.Rate*10) / 10})
	}
	return all
}

// nameClient is a client within a sentence.
func nameClient(c activity.Client) string {
	who := fmt.Sprintf("user '%s'", c.User)
	if c.Name != "" {
		who = fmt.Sprintf("'%s' of %s", c.Name, who)
	}
	if c.Address.IsValid() {
		who += " at " + hostOf(c.Address)
	}
	return who
}
