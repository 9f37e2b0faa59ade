package topology

import (
	"errors"
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/trefoil-mq/trefoil/internal/format"
	"github.com/trefoil-mq/trefoil/internal/ids"
	pb "github.com/trefoil-mq/trefoil/internal/pb/topologypb"
)

var errUnknownChange = errors.New("the change is of a kind that this node does not know: upgrade the node")

// MarshalChange encodes a change as a trefoil.topology.v1.Change.
func MarshalChange(change Change) []byte {
	encoded, err := proto.Marshal(encodeChange(change))
	if err != nil {
		panic(err) // Only string fields can fail, and the schema has none.
	}
	return encoded
}

func encodeChange(change Change) *pb.Change {
	m := &pb.Change{Format: uint32(FormatNeeded(change))}
	switch c := change.(type) {
	case DeclareQueue:
		m.Kind = &pb.Change_DeclareQueue{DeclareQueue: &pb.DeclareQueue{
			Vhost: []byte(c.VHost), Name: []byte(c.Name), Durable: c.Durable, AutoDelete: c.AutoDelete,
			Owner: encodeOwner(c.Owner), Arguments: encodeArguments(c.Arguments),
			Connection: encodeOwner(c.Connection), Nodes: numbers[uint64](c.Nodes),
		}}
	case DeleteQueue:
		m.Kind = &pb.Change_DeleteQueue{DeleteQueue: &pb.DeleteQueue{Id: uint64(c.ID)}}
	case PlaceQueue:
		m.Kind = &pb.Change_PlaceQueue{PlaceQueue: &pb.PlaceQueue{
			Id: uint64(c.ID), Was: each(c.Was, encodeReplica), Replicas: each(c.Replicas, encodeReplica),
		}}
	case ClearTombstones:
		m.Kind = &pb.Change_ClearTombstones{ClearTombstones: &pb.ClearTombstones{
			Node: uint64(c.Node), Queues: numbers[uint64](c.Queues),
		}}
	case DeclareExchange:
		m.Kind = &pb.Change_DeclareExchange{DeclareExchange: encodeExchange(c.Exchange)}
	case DeleteExchange:
		m.Kind = &pb.Change_DeleteExchange{DeleteExchange: &pb.DeleteExchange{
			Vhost: []byte(c.VHost), Name: []byte(c.Name), IfUnused: c.IfUnused,
		}}
	case Bind:
		m.Kind = &pb.Change_Bind{Bind: encodeBindingChange(c)}
	case Unbind:
		m.Kind = &pb.Change_Unbind{Unbind: encodeBindingChange(Bind(c))}
	case BeginIncarnation:
		m.Kind = &pb.Change_BeginIncarnation{BeginIncarnation: &pb.BeginIncarnation{
			Node: uint64(c.Node), Name: []byte(c.Name),
		}}
	case EndIncarnation:
		m.Kind = &pb.Change_EndIncarnation{EndIncarnation: encodeSender(c.Sender)}
	case SetMemberState:
		m.Kind = &pb.Change_SetMemberState{SetMemberState: &pb.SetMemberState{
			Node: uint64(c.Node), Draining: c.Draining, Leaving: c.Leaving, UntilRestart: c.UntilRestart,
		}}
	case SetZone:
		m.Kind = &pb.Change_SetZone{SetZone: &pb.SetZone{Node: uint64(c.Node), Zone: []byte(c.Zone)}}
	case RemoveMember:
		m.Kind = &pb.Change_RemoveMember{RemoveMember: &pb.RemoveMember{Node: uint64(c.Node)}}
	case ColdStart:
		m.Kind = &pb.Change_ColdStart{ColdStart: &pb.ColdStart{}}
	case RaiseFormat:
		m.Kind = &pb.Change_RaiseFormat{RaiseFormat: &pb.RaiseFormat{Level: uint32(c.Level)}}
	case RestartQueue:
		m.Kind = &pb.Change_RestartQueue{RestartQueue: &pb.RestartQueue{
			Id: uint64(c.ID), Was: each(c.Was, encodeReplica), Nodes: numbers[uint64](c.Nodes),
			Origin: encodeOrigin(c.Origin), Loss: encodeAcceptance(c.Loss),
		}}
	default:
		encodeAdministration(change, m)
	}
	return m
}

// UnmarshalChange decodes what MarshalChange returned.
func UnmarshalChange(encoded []byte) (Change, error) {
	var m pb.Change
	if err := proto.Unmarshal(encoded, &m); err != nil {
		return nil, fmt.Errorf("decode a change: %w", err)
	}
	if !format.Level(m.GetFormat()).Known() {
		return nil, fmt.Errorf("the change has format %d, but this node reads up to %d: upgrade the node",
			m.GetFormat(), format.Highest)
	}
	var d decoder
	change := d.change(&m)
	if d.err != nil {
		return nil, fmt.Errorf("decode a change: %w", d.err)
	}
	return change, nil
}

func (d *decoder) change(m *pb.Change) Change {
	switch kind := m.GetKind().(type) {
	case *pb.Change_DeclareQueue:
		c := kind.DeclareQueue
		return DeclareQueue{
			VHost: string(c.GetVhost()), Name: string(c.GetName()), Durable: c.GetDurable(), AutoDelete: c.GetAutoDelete(),
			Owner: decodeOwner(c.GetOwner()), Arguments: d.arguments(c.GetArguments()),
			Connection: decodeOwner(c.GetConnection()), Nodes: numbers[ids.Node](c.GetNodes()),
		}
	case *pb.Change_DeleteQueue:
		return DeleteQueue{ID: ids.Queue(kind.DeleteQueue.GetId())}
	case *pb.Change_PlaceQueue:
		c := kind.PlaceQueue
		return PlaceQueue{
			ID: ids.Queue(c.GetId()), Was: each(c.GetWas(), decodeReplica), Replicas: each(c.GetReplicas(), decodeReplica),
		}
	case *pb.Change_ClearTombstones:
		c := kind.ClearTombstones
		return ClearTombstones{Node: ids.Node(c.GetNode()), Queues: numbers[ids.Queue](c.GetQueues())}
	case *pb.Change_DeclareExchange:
		return DeclareExchange{Exchange: d.exchange(kind.DeclareExchange)}
	case *pb.Change_DeleteExchange:
		c := kind.DeleteExchange
		return DeleteExchange{VHost: string(c.GetVhost()), Name: string(c.GetName()), IfUnused: c.GetIfUnused()}
	case *pb.Change_Bind:
		return d.bindingChange(kind.Bind)
	case *pb.Change_Unbind:
		return Unbind(d.bindingChange(kind.Unbind))
	case *pb.Change_BeginIncarnation:
		c := kind.BeginIncarnation
		return BeginIncarnation{Node: ids.Node(c.GetNode()), Name: string(c.GetName())}
	case *pb.Change_EndIncarnation:
		return EndIncarnation{Sender: decodeSender(kind.EndIncarnation)}
	case *pb.Change_SetMemberState:
		c := kind.SetMemberState
		return SetMemberState{Node: ids.Node(c.GetNode()), Draining: c.GetDraining(), Leaving: c.GetLeaving(), UntilRestart: c.GetUntilRestart()}
	case *pb.Change_SetZone:
		return SetZone{Node: ids.Node(kind.SetZone.GetNode()), Zone: string(kind.SetZone.GetZone())}
	case *pb.Change_RemoveMember:
		return RemoveMember{Node: ids.Node(kind.RemoveMember.GetNode())}
	case *pb.Change_ColdStart:
		return ColdStart{}
	case *pb.Change_RaiseFormat:
		return RaiseFormat{Level: format.Level(kind.RaiseFormat.GetLevel())}
	case *pb.Change_RestartQueue:
		c := kind.RestartQueue
		return RestartQueue{
			ID: ids.Queue(c.GetId()), Was: each(c.GetWas(), decodeReplica), Nodes: numbers[ids.Node](c.GetNodes()),
			Origin: decodeOrigin(c.GetOrigin()), Loss: decodeAcceptance(c.GetLoss()),
		}
	}
	return d.administration(m)
}

func encodeBindingChange(c Bind) *pb.BindingChange {
	return &pb.BindingChange{Binding: encodeBinding(c.Binding), Connection: encodeOwner(c.Connection)}
}

func (d *decoder) bindingChange(m *pb.BindingChange) Bind {
	return Bind{Binding: d.binding(m.GetBinding()), Connection: decodeOwner(m.GetConnection())}
}
