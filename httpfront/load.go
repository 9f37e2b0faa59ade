package httpfront

import (
	"google.golang.org/protobuf/proto"

	"github.com/trefoil-mq/trefoil/broker"
	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/message"
	"github.com/trefoil-mq/trefoil/internal/pb/brokerpb"
	"github.com/trefoil-mq/trefoil/internal/text"
)

// maxLoaded bounds the messages of one request. More is refused.
const maxLoaded = 16 << 10

// loadAnswer says how many messages from the start are stored. If not all are, it says why, and whether it is
// worth sending the rest again.
type loadAnswer struct {
	Stored    int       `json:"stored"`
	Reason    text.Name `json:"reason,omitempty"`
	Temporary bool      `json:"temporary,omitempty"`
}

// loadMessages takes a trefoil.broker.v1.Load, which is how migrate brings in a backlog.
func (h messageHandlers) loadMessages(r *request) (answer, error) {
	body, err := r.read(int64(h.broker.MaxMessageSize()) + maxBodyBytes)
	if err != nil {
		return answer{}, err
	}
	var load brokerpb.Load
	if err := proto.Unmarshal(body, &load); err != nil || len(load.GetMessages()) > maxLoaded {
		return answer{}, badRequest("the body is not a list of at most %d messages, as trefoil migrate sends it", maxLoaded)
	}
	messages := make([]broker.Loaded, len(load.GetMessages()))
	for i, m := range load.GetMessages() {
		messages[i] = broker.Loaded{
			Message: message.Message{Exchange: m.GetExchange(), Key: m.GetKey(), Properties: m.GetProperties(), Body: m.GetBody()}, Redelivered: m.GetRedelivered(),
		}
	}
	var reply loadAnswer
	if reply.Stored, err = h.broker.Load(r.ctx, r.name("vhost"), r.name("queue"), messages); err != nil {
		kind := errs.KindOf(err)
		reply.Reason, reply.Temporary = text.Name(err.Error()), kind == errs.Failed || kind == errs.Disconnected || kind == errs.Overloaded
	}
	return one(r, reply)
}
