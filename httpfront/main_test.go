package httpfront_test

import (
	"testing"

	"github.com/trefoil-mq/trefoil/broker"
	"github.com/trefoil-mq/trefoil/tests/fakenode"
	"github.com/trefoil-mq/trefoil/tests/operator"
)

// simulate runs a story on fake time, as guest in a new vhost that stands for {v} in paths.
func simulate(t *testing.T, story func(*testing.T, operator.Operator), options ...func(*broker.Config)) {
	fakenode.Run(t, func(t *testing.T, n *fakenode.Node) { story(t, operator.Guest(t, n.Door).InOwnVHost()) }, options...)
}
