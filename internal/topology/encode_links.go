package topology

import (
	"github.com/trefoil-mq/trefoil/internal/ids"
	pb "github.com/trefoil-mq/trefoil/internal/pb/topologypb"
)

func encodeParameter(p Parameter) *pb.Parameter {
	return &pb.Parameter{
		Vhost: []byte(p.VHost), Component: []byte(p.Component), Name: []byte(p.Name), Value: []byte(p.Value),
		Author: []byte(p.Author), AuthorCreated: uint64(p.AuthorCreated), Version: uint64(p.Version),
	}
}

func decodeParameter(m *pb.Parameter) Parameter {
	return Parameter{
		VHost: string(m.GetVhost()), Component: string(m.GetComponent()), Name: string(m.GetName()), Value: string(m.GetValue()),
		Author: string(m.GetAuthor()), AuthorCreated: ids.Version(m.GetAuthorCreated()), Version: ids.Version(m.GetVersion()),
	}
}

func encodeClaimLinks(c ClaimLinks) *pb.ClaimLinks {
	return &pb.ClaimLinks{Holder: encodeSender(c.Holder), Claim: numbers[uint64](c.Claim), Release: numbers[uint64](c.Release)}
}

func decodeClaimLinks(m *pb.ClaimLinks) ClaimLinks {
	return ClaimLinks{decodeSender(m.GetHolder()), numbers[ids.Link](m.GetClaim()), numbers[ids.Link](m.GetRelease())}
}

func encodeClaim(c Claim) *pb.Claim {
	return &pb.Claim{Link: uint64(c.Link), Holder: encodeSender(c.Holder)}
}

func decodeClaim(m *pb.Claim) Claim { return Claim{ids.Link(m.GetLink()), decodeSender(m.GetHolder())} }
