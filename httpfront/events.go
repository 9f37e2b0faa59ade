package httpfront

import (
	"slices"
	"strconv"
	"strings"

	"github.com/trefoil-mq/trefoil/broker/auth"
	"github.com/trefoil-mq/trefoil/broker/event"
	"github.com/trefoil-mq/trefoil/internal/jsondoc"
	"github.com/trefoil-mq/trefoil/internal/text"
)

// eventHandlers serves the list of events. RabbitMQ has no such route.
type eventHandlers struct{ journal *event.Journal }

type eventInfo struct {
	ID       string     `json:"id"`
	At       int64      `json:"at"`
	Kind     event.Kind `json:"kind"`
	VHost    text.Name  `json:"vhost,omitempty"`
	Name     text.Name  `json:"name"`
	Messages uint64     `json:"messages,omitempty"`
	User     text.Name  `json:"user,omitempty"`
	Address  string     `json:"address,omitempty"`
	Protocol string     `json:"protocol,omitempty"`
	Node     string     `json:"node"`
	Details  table      `json:"details"`
}

// listEvents answers with the newest first.
func (h eventHandlers) listEvents(r *request) (answer, error) {
	since, err := r.number("since", 0)
	if err != nil {
		return answer{}, err
	}
	limit, err := r.number("limit", event.MaxRecords)
	if err != nil {
		return answer{}, err
	}
	query := r.URL.Query()
	matches := func(parameter, value string) bool {
		return !query.Has(parameter) || text.Unescape(query.Get(parameter)) == value
	}
	kinds := strings.FieldsFunc(strings.Join(query["kind"], ","), func(c rune) bool { return c == ',' || c == ' ' })
	records := h.journal.List(r.ctx, func(e *event.Record) bool {
		return e.At.UnixMilli() >= since && matches("vhost", e.VHost) && matches("object", e.Name) && matches("user", e.Actor.User) &&
			(len(kinds) == 0 || slices.ContainsFunc(kinds, e.Kind.Within)) && r.maySee(e)
	})
	var all []eventInfo
	for _, e := range slices.Backward(records[max(0, int64(len(records))-limit):]) {
		all = append(all, describeEvent(e))
	}
	return list(r, all)
}

// maySee shows a user the events of what the rest of the API would show.
func (r *request) maySee(e *event.Record) bool {
	switch {
	case r.has(auth.Administrator):
		return true
	case e.Kind.Within("node"), e.Kind.Within("alarm"):
		return r.has(auth.Monitoring)
	case e.Kind.Within("permission"), e.Kind.Within("topic.permission"), e.Kind.Within("parameter") && !r.has(auth.Policymaker):
		return false
	}
	vhost := r.table.VHost(e.VHost)
	return vhost != nil && vhost.Created <= e.Version && r.mayEnter(e.VHost)
}

func describeEvent(e *event.Record) eventInfo {
	info := eventInfo{
		ID: e.ID.String(), At: e.At.UnixMilli(), Kind: e.Kind, VHost: text.Name(e.VHost), Name: text.Name(e.Name), Messages: e.Count,
		User: text.Name(e.Actor.User), Protocol: e.Actor.Protocol, Node: e.Node, Details: jsondoc.FromTable(decodeFields(e.Details)),
	}
	if e.Actor.Address.IsValid() {
		info.Address = e.Actor.Address.String()
	}
	return info
}

// number reads a query parameter that is a whole number, and not negative.
func (r *request) number(parameter string, otherwise int64) (int64, error) {
	given := strings.TrimSpace(r.URL.Query().Get(parameter))
	if given == "" {
		return otherwise, nil
	}
	n, err := strconv.ParseInt(given, 10, 64)
	if err != nil || n < 0 {
		return 0, badRequest("%s is %q, expected a whole number", parameter, given)
	}
	return n, nil
}
