package rpc

import (
	"context"
	"testing"
	_ "unsafe" // For go:linkname.

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/peer"
)

// gRPC has this variable for its own tests, in a package that we cannot import.
//
//go:linkname maxStreamID google.golang.org/grpc/internal/transport.MaxStreamID
var maxStreamID uint32

// It is not parallel, since it changes that variable.
func TestCallsGoOnAfterAConnectionHasUsedItsStreamIDs(t *testing.T) {
	const callsPerConnection = 20
	usual := maxStreamID
	t.Cleanup(func() { maxStreamID = usual })
	maxStreamID = 2 * callsPerConnection

	a, b := startPair(t)
	b.Respond(testTopic, func(_ context.Context, _ ids.Node, m peer.Message) (peer.Message, error) { return m, nil })
	answered := 0
	await(t, "more answers than three connections can carry", func() bool {
		if _, err := a.Call(t.Context(), b.self, testTopic, peer.Message{}); err == nil {
			answered++
		}
		return answered > 3*callsPerConnection
	})
	a.awaitLog(t, "retired by gRPC")
}
