package httpfront

type featureFlag struct {
	Name        string `json:"name"`
	Description string `json:"desc"`
	State       string `json:"state"`
	Stability   string `json:"stability"`
	ProvidedBy  string `json:"provided_by"`
}

// listFeatureFlags lists those of RabbitMQ's flags whose features work here. None can be turned off.
func listFeatureFlags(r *request) (answer, error) {
	flag := func(name, description string) featureFlag {
		return featureFlag{name, description, "enabled", "required", "trefoil"}
	}
	return list(r, []featureFlag{
		flag("drop_unroutable_metric", "Unroutable messages are counted."),
		flag("empty_basic_get_metric", "Gets from an empty queue are counted."),
		flag("implicit_default_bindings", "The default exchange needs no stored bindings."),
		flag("maintenance_mode_status", "A node can be drained."),
		flag("quorum_queue", "Queues can be of the type quorum."),
		flag("quorum_queue_non_voters", "A new replica votes only once it is filled."),
		flag("stream_filtering", "Readers of a stream can pick messages by filter values."),
		flag("stream_queue", "Queues can be of the type stream."),
		flag("stream_single_active_consumer", "One of a group of a stream's readers is active."),
		flag("user_limits", "A user's connections and channels can be limited."),
		flag("virtual_host_metadata", "A vhost has a description and tags."),
	})
}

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
