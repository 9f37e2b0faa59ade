package raftq

import (
	"github.com/hashicorp/raft"

	"github.com/trefoil-mq/trefoil/internal/pb/queuepb"
)

// decodedConfiguration is the configuration in a snapshot's metadata. Decoding one costs more than the rest of a probe.
type decodedConfiguration struct {
	encoded       string
	configuration raft.Configuration
}

// configurationIn returns the metadata's configuration, which the caller must not change.
func (r *replica) configurationIn(meta *queuepb.SnapshotMeta) raft.Configuration {
	known := r.decoded.Load()
	if known == nil || known.encoded != string(meta.Configuration) {
		known = &decodedConfiguration{string(meta.Configuration), raft.DecodeConfiguration(meta.Configuration)}
		r.decoded.Store(known)
	}
	return known.configuration
}
