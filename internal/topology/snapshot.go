package topology

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"

	"google.golang.org/protobuf/proto"

	"github.com/trefoil-mq/trefoil/internal/format"
	"github.com/trefoil-mq/trefoil/internal/ids"
	pb "github.com/trefoil-mq/trefoil/internal/pb/topologypb"
)

// Snapshot is a whole table at one version, less the built-in exchanges. The queues that
// ReadSnapshot returns have yet to be matched with the policies.
type Snapshot struct {
	Format             format.Level
	Version, ColdStart ids.Version
	Members            []Member
	Removed            []ids.Node // former members, which no tombstone waits for
	Exchanges          []Exchange
	Queues             []Queue
	Bindings           []Binding
	Tombstones         []Tombstone

	VHosts                []VHost
	Users                 []User
	Permissions           []Permission
	TopicPermissions      []TopicPermission
	Policies              []Policy
	GlobalParameters      []GlobalParameter
	HadFirstAdministrator bool
	Parameters            []Parameter
	Claims                []Claim
}

const snapshotHeaderBytes = 13

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Write encodes the snapshot. The header is there because a protobuf message that is cut between
// two fields still decodes.
//
//	format:u8  length:u64  crc32c:u32  trefoil.topology.v1.Snapshot
func (s *Snapshot) Write(w io.Writer) error {
	encoded, err := proto.MarshalOptions{}.MarshalAppend(make([]byte, snapshotHeaderBytes), &pb.Snapshot{
		Version: uint64(s.Version), ColdStart: uint64(s.ColdStart),
		Members: each(s.Members, encodeMember), Removed: numbers[uint64](s.Removed),
		Exchanges: each(s.Exchanges, encodeExchange), Queues: each(s.Queues, encodeQueue),
		Bindings: each(s.Bindings, encodeBinding), Tombstones: each(s.Tombstones, encodeTombstone),
		Vhosts: each(s.VHosts, encodeVHost), Users: each(s.Users, encodeUser),
		Permissions: each(s.Permissions, encodePermission), TopicPermissions: each(s.TopicPermissions, encodeTopicPermission),
		Policies: each(s.Policies, encodePolicy), GlobalParameters: each(s.GlobalParameters, encodeGlobalParameter),
		HadFirstAdministrator: s.HadFirstAdministrator,
		Parameters:            each(s.Parameters, encodeParameter), Claims: each(s.Claims, encodeClaim),
	})
	if err != nil {
		return err
	}
	body := encoded[snapshotHeaderBytes:]
	encoded[0] = byte(s.Format)
	binary.BigEndian.PutUint64(encoded[1:], uint64(len(body)))
	binary.BigEndian.PutUint32(encoded[9:], crc32.Checksum(body, castagnoli))
	_, err = w.Write(encoded)
	return err
}

// ReadSnapshot decodes what Write wrote, and reads no further.
func ReadSnapshot(r io.Reader) (*Snapshot, error) {
	level, body, err := readSnapshotBody(r)
	if err != nil {
		return nil, err
	}
	var m pb.Snapshot
	if err := proto.Unmarshal(body, &m); err != nil {
		return nil, err
	}
	d := decoder{format: level}
	s := &Snapshot{
		Format: level, Version: ids.Version(m.GetVersion()), ColdStart: ids.Version(m.GetColdStart()),
		Members: each(m.GetMembers(), decodeMember), Removed: numbers[ids.Node](m.GetRemoved()),
		Exchanges: each(m.GetExchanges(), d.exchange), Queues: each(m.GetQueues(), d.queue),
		Bindings: each(m.GetBindings(), d.binding), Tombstones: each(m.GetTombstones(), decodeTombstone),
		VHosts: each(m.GetVhosts(), decodeVHost), Users: each(m.GetUsers(), d.user),
		Permissions:      each(m.GetPermissions(), decodePermission),
		TopicPermissions: each(m.GetTopicPermissions(), decodeTopicPermission),
		Policies:         each(m.GetPolicies(), d.policy), GlobalParameters: each(m.GetGlobalParameters(), decodeGlobalParameter),
		HadFirstAdministrator: m.GetHadFirstAdministrator(),
		Parameters:            each(m.GetParameters(), decodeParameter), Claims: each(m.GetClaims(), decodeClaim),
	}
	if d.err != nil {
		return nil, d.err
	}
	return s, nil
}

func readSnapshotBody(r io.Reader) (format.Level, []byte, error) {
	var header [snapshotHeaderBytes]byte
	if _, err := io.ReadFull(r, header[:]); err != nil {
		return 0, nil, err
	}
	level := format.Level(header[0])
	if !level.Known() {
		return 0, nil, fmt.Errorf("the snapshot has format %d, but this node reads up to %d: upgrade the node",
			level, format.Highest)
	}
	// Memory grows with the bytes that arrive, not with the length that the header claims.
	length := binary.BigEndian.Uint64(header[1:])
	body, err := io.ReadAll(io.LimitReader(r, int64(length)))
	switch {
	case err != nil:
		return 0, nil, err
	case uint64(len(body)) != length:
		return 0, nil, io.ErrUnexpectedEOF
	case crc32.Checksum(body, castagnoli) != binary.BigEndian.Uint32(header[9:]):
		return 0, nil, errors.New("the snapshot does not match its checksum")
	}
	return level, body, nil
}
