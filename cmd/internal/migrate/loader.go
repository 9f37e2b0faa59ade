package migrate

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"

	"google.golang.org/protobuf/proto"

	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/pb/brokerpb"
	"github.com/trefoil-mq/trefoil/links/transfer"
)

// loader is a queue of Trefoil as a destination. Unlike a publish, a load keeps a message's exchange, its
// key and its mark of redelivery.
type loader struct {
	to    *Broker
	queue QueueName

	batch  brokerpb.Load
	tokens []uint64
	bytes  int
}

// maxBatchBytes bounds a request, unless it has one message. With the framing it stays within what any node takes.
const maxBatchBytes = 900 << 10

func (l *loader) Send(d *transfer.Delivery, token uint64) (bool, error) {
	if l.bytes+d.Size() > maxBatchBytes && len(l.tokens) > 0 {
		return false, nil
	}
	l.batch.Messages = append(l.batch.Messages, &brokerpb.LoadedMessage{
		Exchange: d.Exchange, Key: d.Key, Properties: d.Properties, Body: d.Body, Redelivered: d.Redelivered,
	})
	l.tokens, l.bytes = append(l.tokens, token), l.bytes+d.Size()
	return true, nil
}

func (l *loader) Outcomes(ctx context.Context, into []transfer.Outcome) ([]transfer.Outcome, error) {
	tokens, size := l.tokens, l.bytes
	if len(tokens) == 0 {
		return into, nil
	}
	request, err := proto.Marshal(&l.batch)
	if l.batch.Messages, l.tokens, l.bytes = nil, nil, 0; err != nil {
		return into, err
	}
	body, err := l.to.Call(ctx, http.MethodPost, []string{"queues", string(l.queue.VHost), string(l.queue.Name), "load"}, "", request)
	if statusOf(err) == http.StatusRequestEntityTooLarge {
		return into, fmt.Errorf("the next has %d bytes: raise the destination's --max-message-size (%w)", size, err)
	} else if err != nil {
		return into, err
	}
	var answer struct {
		Stored    int
		Reason    string
		Temporary bool
	}
	if err := json.Unmarshal(body, &answer); err != nil {
		return into, err
	}
	for _, token := range tokens[:min(max(answer.Stored, 0), len(tokens))] {
		into = append(into, transfer.Outcome{Token: token, Confirmed: true})
	}
	switch {
	case answer.Stored >= len(tokens):
		return into, nil
	case answer.Temporary:
		return into, errs.New(errs.Failed, "%s", answer.Reason)
	}
	return into, errs.New(errs.Invalid, "%s", answer.Reason)
}

func (*loader) Blocked() string       { return "" }
func (*loader) Close(context.Context) {}
