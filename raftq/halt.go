package raftq

// halt stops a replica that has met data which it cannot apply. Skipping that would make its queue
// differ from the other replicas', so until the node is restarted it neither votes nor snapshots.
func (r *replica) halt(cause error) {
	if !r.halted.CompareAndSwap(nil, new(cause.Error())) {
		return
	}
	r.host.logger.Error("a queue's replica cannot apply its log, and has stopped: run the same release as the other nodes",
		r.host.describe(r.id), "error", cause)
	r.cancel()
	r.host.tasks.Go(r.close)
}
