package amqp091

import (
	"github.com/trefoil-mq/trefoil/broker/front"
	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/frame"
)

// mechanisms lists what this client may log in with.
func (h *handshake) mechanisms() string {
	if h.conn.Certified != "" {
		return "PLAIN AMQPLAIN EXTERNAL"
	}
	return "PLAIN AMQPLAIN"
}

// readLogin reads a SASL response. A malformed one gives empty credentials, which fail the login.
func (h *handshake) readLogin(mechanism string, response []byte) (who front.Credentials, err error) {
	switch {
	case mechanism == "PLAIN":
		who = front.Plain(response)
	case mechanism == "AMQPLAIN":
		fields, _ := amqp.DecodeTable(response)
		who.User, _ = fields["LOGIN"].(string)
		who.Password, _ = fields["PASSWORD"].(string)
	case mechanism == "EXTERNAL" && h.conn.Certified != "":
		who.Certificate = true
	default:
		err = frame.Errorf(frame.CommandInvalid, "unknown authentication mechanism '%s'", mechanism)
	}
	return who, err
}
