package raftq

import (
	"github.com/hashicorp/raft"

	"github.com/trefoil-mq/trefoil/internal/pb/queuepb"
)

// decodedNote is the configuration of a note. Decoding one costs more than the rest of a probe.
type decodedNote struct {
	encoded       string
	configuration raft.Configuration
}

// configurationIn returns a note's configuration, which the caller must not change.
func (r *replica) configurationIn(note *queuepb.Note) raft.Configuration {
	known := r.decoded.Load()
	if known == nil || known.encoded != string(note.Configuration) {
		known = &decodedNote{string(note.Configuration), raft.DecodeConfiguration(note.Configuration)}
		r.decoded.Store(known)
	}
	return known.configuration
}
