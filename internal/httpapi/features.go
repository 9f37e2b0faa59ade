package httpapi

// What RabbitMQ has and Trefoil does not, with what to do instead.
const (
	shovels    = "shovels are not supported: move messages with a client, or run the shovel on a RabbitMQ node"
	federation = "federation is not supported: move messages with a client, or run the link on a RabbitMQ node"
	streams    = "streams are not supported: use a quorum or classic queue"
)

func unsupported(reason string) handler {
	return func(*request) (answer, error) { return answer{}, badRequest("%s", reason) }
}

// listFeatureFlags has nothing to list, because nodes agree on formats by themselves.
func listFeatureFlags(r *request) (answer, error) { return list(r, []string{}) }

type deprecatedFeature struct {
	Name        string `json:"name"`
	Description string `json:"desc"`
	State       string `json:"state"`
	Phase       string `json:"deprecation_phase"`
	ProvidedBy  string `json:"provided_by"`
}

// listDeprecatedFeatures says which of the features that RabbitMQ is retiring work here.
func listDeprecatedFeatures(r *request) (answer, error) {
	return list(r, []deprecatedFeature{
		{"classic_queue_mirroring", "Every queue is replicated without it.", "denied", "removed", "trefoil"},
		{"global_qos", "A prefetch for a whole channel is supported.", "permitted", "permitted_by_default", "trefoil"},
		{"ram_node_type", "Every node keeps its data on disk.", "denied", "removed", "trefoil"},
		{"transient_nonexcl_queues", "Queues that are neither durable nor exclusive are supported.", "permitted", "permitted_by_default", "trefoil"},
	})
}
