package topology

import (
	"cmp"

	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/format"
	"github.com/trefoil-mq/trefoil/internal/ids"
	pb "github.com/trefoil-mq/trefoil/internal/pb/topologypb"
)

// decoder keeps the first error, so that conversions can be written as expressions.
type decoder struct {
	format format.Level // of the snapshot, if it reads one
	err    error
}

func (d *decoder) arguments(fields []byte) amqp.Table {
	arguments, err := decodeArguments(fields)
	d.err = cmp.Or(d.err, err)
	return arguments
}

func each[From, To any](from []From, convert func(From) To) []To {
	if len(from) == 0 {
		return nil
	}
	to := make([]To, len(from))
	for i, element := range from {
		to[i] = convert(element)
	}
	return to
}

func numbers[To, From ~uint64](from []From) []To {
	return each(from, func(n From) To { return To(n) })
}

func encodeQueue(q Queue) *pb.Queue {
	return &pb.Queue{
		Id: uint64(q.ID), Vhost: []byte(q.VHost), Name: []byte(q.Name), Durable: q.Durable, AutoDelete: q.AutoDelete,
		Owner: encodeOwner(q.Owner), Arguments: encodeArguments(q.Arguments), Founders: numbers[uint64](q.Founders),
		Replicas: each(q.Replicas, encodeReplica), Configured: uint64(q.Configured),
		Epoch: uint64(q.Epoch), Origin: encodeOrigin(q.Origin), Losses: each(q.Losses, encodeAcceptance),
		Declarer: []byte(q.Declarer), Protected: q.Protected, Paused: q.Paused,
	}
}

func (d *decoder) queue(m *pb.Queue) Queue {
	q := Queue{
		ID: ids.Queue(m.GetId()), VHost: string(m.GetVhost()), Name: string(m.GetName()),
		Durable: m.GetDurable(), AutoDelete: m.GetAutoDelete(), Owner: decodeOwner(m.GetOwner()),
		Arguments: d.arguments(m.GetArguments()), Founders: numbers[ids.Node](m.GetFounders()),
		Replicas: each(m.GetReplicas(), decodeReplica), Configured: ids.Version(m.GetConfigured()),
		Epoch: ids.Version(m.GetEpoch()), Origin: decodeOrigin(m.GetOrigin()),
		Losses: each(m.GetLosses(), decodeAcceptance), Declarer: string(m.GetDeclarer()), Protected: m.GetProtected(),
		Paused: m.GetPaused(), Format: d.format,
	}
	behaviour, err := q.DeriveBehaviour()
	q.Behaviour, d.err = behaviour, cmp.Or(d.err, err)
	return q
}

func encodeOrigin(o Origin) *pb.Origin {
	if o == (Origin{}) {
		return nil
	}
	return &pb.Origin{Node: uint64(o.Node), Index: o.Index, Term: o.Term, Whole: o.Whole}
}

func decodeOrigin(m *pb.Origin) Origin {
	return Origin{Node: ids.Node(m.GetNode()), Index: m.GetIndex(), Term: m.GetTerm(), Whole: m.GetWhole()}
}

func encodeAcceptance(a Acceptance) *pb.Acceptance {
	return &pb.Acceptance{User: []byte(a.User), UnixMs: a.UnixMs}
}

func decodeAcceptance(m *pb.Acceptance) Acceptance {
	return Acceptance{User: string(m.GetUser()), UnixMs: m.GetUnixMs()}
}

func encodeExchange(x Exchange) *pb.Exchange {
	return &pb.Exchange{
		Vhost: []byte(x.VHost), Name: []byte(x.Name), Type: []byte(x.Type), Durable: x.Durable,
		AutoDelete: x.AutoDelete, Internal: x.Internal, Arguments: encodeArguments(x.Arguments),
	}
}

func (d *decoder) exchange(m *pb.Exchange) Exchange {
	return Exchange{
		VHost: string(m.GetVhost()), Name: string(m.GetName()), Type: string(m.GetType()), Durable: m.GetDurable(),
		AutoDelete: m.GetAutoDelete(), Internal: m.GetInternal(), Arguments: d.arguments(m.GetArguments()),
	}
}

func encodeBinding(b Binding) *pb.Binding {
	return &pb.Binding{
		Vhost: []byte(b.VHost), Source: []byte(b.Source), Destination: []byte(b.Destination),
		ToExchange: b.ToExchange, Key: []byte(b.Key), Arguments: encodeArguments(b.Arguments),
	}
}

func (d *decoder) binding(m *pb.Binding) Binding {
	return Binding{
		VHost: string(m.GetVhost()), Source: string(m.GetSource()), Destination: string(m.GetDestination()),
		ToExchange: m.GetToExchange(), Key: string(m.GetKey()), Arguments: d.arguments(m.GetArguments()),
	}
}

func encodeMember(m Member) *pb.Member {
	return &pb.Member{
		Id: uint64(m.ID), Name: []byte(m.Name), Incarnation: uint64(m.Incarnation),
		Live: m.Live, Draining: m.Draining, Leaving: m.Leaving, UntilRestart: m.UntilRestart, Zone: []byte(m.Zone),
	}
}

func decodeMember(m *pb.Member) Member {
	return Member{
		ID: ids.Node(m.GetId()), Name: string(m.GetName()), Incarnation: ids.Incarnation(m.GetIncarnation()),
		Live: m.GetLive(), Draining: m.GetDraining(), Leaving: m.GetLeaving(), UntilRestart: m.GetUntilRestart(), Zone: string(m.GetZone()),
	}
}

func encodeTombstone(t Tombstone) *pb.Tombstone {
	return &pb.Tombstone{
		Queue: uint64(t.Queue), Nodes: numbers[uint64](t.Nodes), Vhost: []byte(t.VHost), Name: []byte(t.Name), Counter: uint64(t.Counter),
	}
}

func decodeTombstone(m *pb.Tombstone) Tombstone {
	return Tombstone{
		Queue: ids.Queue(m.GetQueue()), Nodes: numbers[ids.Node](m.GetNodes()),
		VHost: string(m.GetVhost()), Name: string(m.GetName()), Counter: ids.Node(m.GetCounter()),
	}
}

func encodeReplica(r Replica) *pb.Replica {
	return &pb.Replica{Node: uint64(r.Node), Epoch: uint64(r.Epoch)}
}

func decodeReplica(m *pb.Replica) Replica {
	return Replica{Node: ids.Node(m.GetNode()), Epoch: ids.Version(m.GetEpoch())}
}

func encodeSender(s ids.Sender) *pb.Sender {
	return &pb.Sender{Node: uint64(s.Node), Incarnation: uint64(s.Incarnation)}
}

func decodeSender(m *pb.Sender) ids.Sender {
	return ids.Sender{Node: ids.Node(m.GetNode()), Incarnation: ids.Incarnation(m.GetIncarnation())}
}

func encodeOwner(o Owner) *pb.Owner {
	if o == (Owner{}) {
		return nil
	}
	return &pb.Owner{Sender: encodeSender(o.Sender), Connection: o.Connection}
}

func decodeOwner(m *pb.Owner) Owner {
	return Owner{Sender: decodeSender(m.GetSender()), Connection: m.GetConnection()}
}
