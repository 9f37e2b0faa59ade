package rpc

import (
	"errors"
	"fmt"

	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/pb/rpcpb"
)

// The protocol versions that this release speaks. Two nodes connect if their ranges overlap.
const (
	oldestVersion = 1
	newestVersion = 1
)

const helloHeader = "hello-bin"

// errRefused needs no warning: either a node is still starting, or checkHello has given one.
var errRefused = errors.New("the peering was refused")

func (m *Mesh) hello(to ids.Node, peering uint64, lane rpcpb.Lane) metadata.MD {
	encoded, _ := proto.Marshal(&rpcpb.Hello{ // Numbers and bytes always marshal.
		From:          uint64(m.self),
		To:            uint64(to),
		Cluster:       []byte(m.view.Load().cluster),
		OldestVersion: oldestVersion,
		NewestVersion: newestVersion,
		Peering:       peering,
		Lane:          lane,
	})
	return metadata.Pairs(helloHeader, string(encoded))
}

func parseHello(header metadata.MD) (*rpcpb.Hello, error) {
	values := header.Get(helloHeader)
	if len(values) != 1 {
		return nil, errors.New("the stream has no hello")
	}
	hello := new(rpcpb.Hello)
	return hello, proto.Unmarshal([]byte(values[0]), hello)
}

// checkHello reports whether we may connect with the sender, whom we expect to be node from.
// Both ends run it, so a mismatch appears in both logs.
func (m *Mesh) checkHello(hello *rpcpb.Hello, from ids.Node, address string) bool {
	ours, theirs := m.view.Load().cluster, string(hello.Cluster)
	switch {
	case hello.OldestVersion > newestVersion || hello.NewestVersion < oldestVersion:
		m.warn("refused a node that speaks another protocol version: upgrade the older of the two", address,
			"ours", fmt.Sprintf("%d-%d", oldestVersion, newestVersion),
			"theirs", fmt.Sprintf("%d-%d", hello.OldestVersion, hello.NewestVersion))
	case ours == "" || theirs == "":
	case ours != theirs:
		m.warn("refused a node of another cluster: correct --join, or give the stray node an empty data directory",
			address, "ours", ours, "theirs", theirs)
	case ids.Node(hello.From) != from:
		m.warn("another node answers at a peer's address: check --advertise, --rpc and --data there",
			address, "wanted", from.String(), "found", ids.Node(hello.From).String())
	case ids.Node(hello.To) != m.self:
		m.warn("a peer expects another node at this address: check --advertise, --rpc and --data here",
			address, "wanted", ids.Node(hello.To).String())
	default:
		return true
	}
	return false
}
