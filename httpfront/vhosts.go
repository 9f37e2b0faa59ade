package httpfront

import (
	"errors"
	"log/slog"
	"net/http"

	"github.com/trefoil-mq/trefoil/broker/definitions"
	"github.com/trefoil-mq/trefoil/broker/history"
	"github.com/trefoil-mq/trefoil/broker/stats"
	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/jsondoc"
	"github.com/trefoil-mq/trefoil/internal/topology"
	"github.com/trefoil-mq/trefoil/routing"
)

// settingHandlers serves vhosts, parameters and definitions.
type settingHandlers struct {
	table            *routing.Table
	stats            *stats.Collector
	cluster          Cluster
	logger           *slog.Logger
	operatorPolicies policyHandlers
}

type vhostInfo struct {
	definitions.VHost
	DefaultQueueType string            `json:"default_queue_type"`
	Protected        bool              `json:"protected_from_deletion"`
	Tracing          bool              `json:"tracing"`
	ClusterState     map[string]string `json:"cluster_state"`
	depth
	Stats flowStats `json:"message_stats"`
}

func (h settingHandlers) describeVHosts(r *request, vhosts []*topology.VHost) (all []vhostInfo) {
	view, states := r.viewQueues(h.stats, h.stats.Queues.Trend()), map[string]string{}
	for _, member := range h.cluster.Status().Members {
		if states[member.Name] = "nodedown"; member.Reachable {
			states[member.Name] = "running"
		}
	}
	for _, v := range vhosts {
		var totals queueTotals
		view.addUp(&totals, h.table.QueuesIn(v.Name))
		shown, m := definitions.ShowVHost(v), view.meter.of(view.history, history.OfVHost(v.Created))
		all = append(all, vhostInfo{
			VHost: shown, DefaultQueueType: shown.Metadata.DefaultQueueType, Protected: v.Protected, ClusterState: states,
			depth: m.depth(&totals.now, &totals.before), Stats: m.flow(&totals.now, &totals.before),
		})
	}
	return all
}

func (h settingHandlers) listVHosts(r *request) (answer, error) {
	vhosts := r.vhostsWatchedBy()
	if err := r.checkSamplesFor(len(vhosts)); err != nil {
		return answer{}, err
	}
	return list(r, h.describeVHosts(r, vhosts))
}

func (h settingHandlers) getVHost(r *request) (answer, error) {
	return first(r, h.describeVHosts(r, r.vhostsOf()))
}

// putVHost gives whoever creates a vhost every right in it, as RabbitMQ does.
func (h settingHandlers) putVHost(r *request) (answer, error) {
	name := r.name("name")
	old := h.table.VHost(name)
	change, err := decode(r, func(o *jsondoc.Object) topology.PutVHost {
		if o.Bool("tracing", false) {
			o.Fail("tracing", "is not supported")
		}
		return definitions.ReadVHost(o, name, old)
	})
	if err == nil {
		err = r.submit(change)
	}
	if err != nil || old != nil {
		return noContent, err
	}
	if r.user.Scoped {
		return created, nil
	}
	everything := topology.Permission{User: r.user.Name, VHost: name, Configure: ".*", Write: ".*", Read: ".*"}
	return r.put(false, topology.SetPermission{Permission: everything})
}

func (h settingHandlers) deleteVHost(r *request) (answer, error) {
	err := r.submit(topology.DeleteVHost{Name: r.name("vhost")})
	if refused, ok := errors.AsType[*errs.Error](err); ok && refused.Kind == errs.Invalid {
		err = &refusal{http.StatusPreconditionFailed, "precondition_failed", refused.Text}
	}
	return noContent, err
}

// protectVHost turns the protection from deletion on with POST, and off with DELETE.
func (h settingHandlers) protectVHost(r *request) (answer, error) {
	old := h.table.VHost(r.name("vhost"))
	if old == nil {
		return answer{}, errNotFound
	}
	change := topology.PutVHost{VHost: *old}
	change.VHost.Protected = r.Method == http.MethodPost
	return noContent, r.submit(change)
}
