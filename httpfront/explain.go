package httpfront

import (
	"github.com/trefoil-mq/trefoil/broker"
	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/jsondoc"
	"github.com/trefoil-mq/trefoil/internal/text"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

type explainBody struct {
	key     string
	headers amqp.Table
}

type explanation struct {
	Routed     bool        `json:"routed"`
	Queues     []text.Name `json:"queues"`
	Paths      []routePath `json:"paths"`
	Steps      []routeStep `json:"steps"`
	NearMisses []nearMiss  `json:"near_misses"`
	Truncated  bool        `json:"truncated"`
}

type routePath struct {
	Queue text.Name   `json:"queue"`
	Steps []routeStep `json:"steps"`
}

type routeBinding struct {
	Source          text.Name `json:"source"`
	Destination     text.Name `json:"destination"`
	DestinationType string    `json:"destination_type"`
	Key             text.Name `json:"binding_key"`
	Arguments       table     `json:"arguments"`
}

type routeStep struct {
	routeBinding
	Alternate bool `json:"alternate"`
}

type nearMiss struct {
	routeBinding
	Differences []string `json:"differences"`
	Detail      string   `json:"detail"`
}

func (h messageHandlers) explainRoute(r *request) (answer, error) {
	body, err := decode(r, func(o *jsondoc.Object) explainBody {
		if !o.Has("headers") {
			o.Require("routing_key")
		}
		body := explainBody{o.Name("routing_key", ""), o.Table("headers")}
		refuseUnread(o, "routing_key or headers")
		return body
	})
	if err != nil {
		return answer{}, err
	}
	var found topology.Explanation
	err = r.asClient(func(client *broker.Conn) (err error) {
		found, err = client.Explain(r.ctx, r.exchangeName("exchange"), body.key, body.headers)
		return err
	})
	if err != nil {
		return answer{}, err
	}
	return one(r, describeExplanation(found))
}

func describeExplanation(found topology.Explanation) explanation {
	e := explanation{Routed: len(found.Paths) > 0, Queues: []text.Name{}, Paths: []routePath{}, Steps: []routeStep{}, NearMisses: []nearMiss{}, Truncated: found.Truncated}
	for _, path := range found.Paths {
		described := routePath{Queue: text.Name(path.Queue)}
		for _, step := range path.Steps {
			described.Steps = append(described.Steps, routeStep{describeRouteBinding(step.Binding), step.Alternate})
		}
		e.Queues, e.Paths = append(e.Queues, described.Queue), append(e.Paths, described)
	}
	for _, step := range found.Steps {
		e.Steps = append(e.Steps, routeStep{describeRouteBinding(step.Binding), step.Alternate})
	}
	for _, miss := range found.NearMisses {
		e.NearMisses = append(e.NearMisses, nearMiss{describeRouteBinding(miss.Binding), miss.Differences, miss.Detail})
	}
	return e
}

func describeRouteBinding(b topology.Binding) routeBinding {
	binding := routeBinding{text.Name(b.Source), text.Name(b.Destination), "queue", text.Name(b.Key), jsondoc.FromTable(b.Arguments)}
	if b.ToExchange {
		binding.DestinationType = "exchange"
	}
	return binding
}
