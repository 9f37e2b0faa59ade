package topology

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/trefoil-mq/trefoil/internal/ids"
	pb "github.com/trefoil-mq/trefoil/internal/pb/topologypb"
)

func encodeAdministration(change Change, m *pb.Change) {
	switch c := change.(type) {
	case PutVHost:
		m.Kind = &pb.Change_PutVhost{PutVhost: encodeVHost(c.VHost)}
	case DeleteVHost:
		m.Kind = &pb.Change_DeleteVhost{DeleteVhost: &pb.Name{Name: []byte(c.Name)}}
	case SetVHostLimit:
		m.Kind = &pb.Change_SetVhostLimit{SetVhostLimit: encodeSetLimit(c.VHost, c.Name, c.Value)}
	case PutUser:
		m.Kind = &pb.Change_PutUser{PutUser: &pb.PutUser{User: encodeUser(c.User), KeepPassword: c.KeepPassword, Rotate: c.Rotate}}
	case RetirePassword:
		m.Kind = &pb.Change_RetirePassword{RetirePassword: &pb.Name{Name: []byte(c.User)}}
	case SetQueueArguments:
		m.Kind = &pb.Change_SetQueueArguments{SetQueueArguments: &pb.SetQueueArguments{Vhost: []byte(c.VHost), Name: []byte(c.Name), Arguments: encodeArguments(c.Arguments)}}
	case PauseQueue:
		m.Kind = &pb.Change_PauseQueue{PauseQueue: &pb.PauseQueue{Vhost: []byte(c.VHost), Name: []byte(c.Name), Paused: c.Paused}}
	case ProtectQueue:
		m.Kind = &pb.Change_ProtectQueue{ProtectQueue: &pb.ProtectQueue{Vhost: []byte(c.VHost), Name: []byte(c.Name), Protected: c.Protected}}
	case DeleteUser:
		m.Kind = &pb.Change_DeleteUser{DeleteUser: &pb.Name{Name: []byte(c.Name)}}
	case SetUserLimit:
		m.Kind = &pb.Change_SetUserLimit{SetUserLimit: encodeSetLimit(c.User, c.Name, c.Value)}
	case CreateFirstAdministrator:
		user := encodeUser(User{Name: c.Name, Password: c.Password})
		user.Vhost, m.Kind = []byte(c.VHost), &pb.Change_CreateFirstAdministrator{CreateFirstAdministrator: user}
	case SetPermission:
		m.Kind = &pb.Change_SetPermission{SetPermission: encodePermission(c.Permission)}
	case ClearPermission:
		m.Kind = &pb.Change_ClearPermission{ClearPermission: encodePermission(Permission{User: c.User, VHost: c.VHost})}
	case SetTopicPermission:
		m.Kind = &pb.Change_SetTopicPermission{SetTopicPermission: encodeTopicPermission(c.Permission)}
	case ClearTopicPermissions:
		m.Kind = &pb.Change_ClearTopicPermissions{ClearTopicPermissions: &pb.ClearTopicPermissions{
			User: []byte(c.User), Vhost: []byte(c.VHost), Exchange: []byte(c.Exchange), All: c.All,
		}}
	case PutPolicy:
		m.Kind = &pb.Change_PutPolicy{PutPolicy: encodePolicy(c.Policy)}
	case DeletePolicy:
		m.Kind = &pb.Change_DeletePolicy{DeletePolicy: encodePolicy(Policy{VHost: c.VHost, Name: c.Name, Operator: c.Operator})}
	case SetGlobalParameter:
		m.Kind = &pb.Change_SetGlobalParameter{SetGlobalParameter: encodeGlobalParameter(c.Parameter)}
	case ClearGlobalParameter:
		m.Kind = &pb.Change_ClearGlobalParameter{ClearGlobalParameter: &pb.Name{Name: []byte(c.Name)}}
	case SetParameter:
		m.Kind = &pb.Change_SetParameter{SetParameter: encodeParameter(c.Parameter)}
	case ClearParameter:
		m.Kind = &pb.Change_ClearParameter{ClearParameter: encodeParameter(Parameter{VHost: c.VHost, Component: c.Component, Name: c.Name})}
	case ClaimLinks:
		m.Kind = &pb.Change_ClaimLinks{ClaimLinks: encodeClaimLinks(c)}
	case ChangeSet:
		m.Kind = &pb.Change_ChangeSet{ChangeSet: &pb.ChangeSet{Changes: each(c.Changes, encodeChange)}}
	case Mandated:
		m.Kind = &pb.Change_Mandated{Mandated: encodeMandated(c)}
	default:
		panic(fmt.Sprintf("topology: cannot encode a %T", change))
	}
}

func (d *decoder) administration(m *pb.Change) Change {
	switch kind := m.GetKind().(type) {
	case *pb.Change_PutVhost:
		return PutVHost{decodeVHost(kind.PutVhost)}
	case *pb.Change_DeleteVhost:
		return DeleteVHost{string(kind.DeleteVhost.GetName())}
	case *pb.Change_SetVhostLimit:
		c := kind.SetVhostLimit
		return SetVHostLimit{string(c.GetOwner()), string(c.GetLimit().GetName()), c.GetLimit().GetValue()}
	case *pb.Change_PutUser:
		return PutUser{d.user(kind.PutUser.GetUser()), kind.PutUser.GetKeepPassword(), kind.PutUser.GetRotate()}
	case *pb.Change_RetirePassword:
		return RetirePassword{string(kind.RetirePassword.GetName())}
	case *pb.Change_SetQueueArguments:
		c := kind.SetQueueArguments
		return SetQueueArguments{string(c.GetVhost()), string(c.GetName()), d.arguments(c.GetArguments())}
	case *pb.Change_PauseQueue:
		c := kind.PauseQueue
		return PauseQueue{string(c.GetVhost()), string(c.GetName()), c.GetPaused()}
	case *pb.Change_ProtectQueue:
		c := kind.ProtectQueue
		return ProtectQueue{string(c.GetVhost()), string(c.GetName()), c.GetProtected()}
	case *pb.Change_DeleteUser:
		return DeleteUser{string(kind.DeleteUser.GetName())}
	case *pb.Change_SetUserLimit:
		c := kind.SetUserLimit
		return SetUserLimit{string(c.GetOwner()), string(c.GetLimit().GetName()), c.GetLimit().GetValue()}
	case *pb.Change_CreateFirstAdministrator:
		user := d.user(kind.CreateFirstAdministrator)
		return CreateFirstAdministrator{user.Name, user.Password, string(kind.CreateFirstAdministrator.GetVhost())}
	case *pb.Change_SetPermission:
		return SetPermission{decodePermission(kind.SetPermission)}
	case *pb.Change_ClearPermission:
		p := decodePermission(kind.ClearPermission)
		return ClearPermission{p.User, p.VHost}
	case *pb.Change_SetTopicPermission:
		return SetTopicPermission{decodeTopicPermission(kind.SetTopicPermission)}
	case *pb.Change_ClearTopicPermissions:
		c := kind.ClearTopicPermissions
		return ClearTopicPermissions{string(c.GetUser()), string(c.GetVhost()), string(c.GetExchange()), c.GetAll()}
	case *pb.Change_PutPolicy:
		return PutPolicy{d.policy(kind.PutPolicy)}
	case *pb.Change_DeletePolicy:
		p := d.policy(kind.DeletePolicy)
		return DeletePolicy{p.VHost, p.Name, p.Operator}
	case *pb.Change_SetGlobalParameter:
		return SetGlobalParameter{decodeGlobalParameter(kind.SetGlobalParameter)}
	case *pb.Change_ClearGlobalParameter:
		return ClearGlobalParameter{string(kind.ClearGlobalParameter.GetName())}
	case *pb.Change_SetParameter:
		return SetParameter{decodeParameter(kind.SetParameter)}
	case *pb.Change_ClearParameter:
		p := decodeParameter(kind.ClearParameter)
		return ClearParameter{p.VHost, p.Component, p.Name}
	case *pb.Change_ClaimLinks:
		return decodeClaimLinks(kind.ClaimLinks)
	case *pb.Change_ChangeSet:
		return ChangeSet{each(kind.ChangeSet.GetChanges(), d.change)}
	case *pb.Change_Mandated:
		return d.mandated(kind.Mandated)
	}
	d.err = errUnknownChange
	return nil
}

func bytesOf(s string) []byte  { return []byte(s) }
func stringOf(b []byte) string { return string(b) }

func encodeSetLimit(owner, name string, value int64) *pb.SetLimit {
	return &pb.SetLimit{Owner: []byte(owner), Limit: &pb.Limit{Name: []byte(name), Value: value}}
}

func encodeLimits(limits Limits) []*pb.Limit {
	return each(slices.Sorted(maps.Keys(limits)), func(name string) *pb.Limit {
		return &pb.Limit{Name: []byte(name), Value: limits[name]}
	})
}

func decodeLimits(list []*pb.Limit) Limits {
	if len(list) == 0 {
		return nil
	}
	limits := Limits{}
	for _, limit := range list {
		limits[string(limit.GetName())] = limit.GetValue()
	}
	return limits
}

func encodeVHost(v VHost) *pb.VHost {
	return &pb.VHost{
		Name: []byte(v.Name), Description: []byte(v.Description), Tags: each(v.Tags, bytesOf),
		DefaultQueueType: []byte(v.DefaultQueueType), Limits: encodeLimits(v.Limits), Created: uint64(v.Created),
		Protected: v.Protected,
	}
}

func decodeVHost(m *pb.VHost) VHost {
	return VHost{
		Name: string(m.GetName()), Description: string(m.GetDescription()), Tags: each(m.GetTags(), stringOf),
		DefaultQueueType: string(m.GetDefaultQueueType()), Limits: decodeLimits(m.GetLimits()), Created: ids.Version(m.GetCreated()),
		Protected: m.GetProtected(),
	}
}

func encodeUser(u User) *pb.User {
	return &pb.User{
		Name: []byte(u.Name), PasswordHash: u.Password.Hash, HashAlgorithm: uint32(u.Password.Algorithm),
		Tags: each(u.Tags, bytesOf), Limits: encodeLimits(u.Limits), Created: uint64(u.Created),
		OldPasswordHash: u.OldPassword.Hash, OldHashAlgorithm: uint32(u.OldPassword.Algorithm),
	}
}

func (d *decoder) user(m *pb.User) User {
	if kind := max(m.GetHashAlgorithm(), m.GetOldHashAlgorithm()); kind >= uint32(len(hashAlgorithms)) {
		d.err = cmp.Or(d.err, fmt.Errorf("password hashes of kind %d are unknown to this node: upgrade the node", kind))
	}
	return User{
		Name: string(m.GetName()), Password: Password{m.GetPasswordHash(), HashAlgorithm(m.GetHashAlgorithm())},
		OldPassword: Password{m.GetOldPasswordHash(), HashAlgorithm(m.GetOldHashAlgorithm())},
		Tags:        each(m.GetTags(), stringOf), Limits: decodeLimits(m.GetLimits()), Created: ids.Version(m.GetCreated()),
	}
}

func encodePermission(p Permission) *pb.Permission {
	return &pb.Permission{
		User: []byte(p.User), Vhost: []byte(p.VHost), Configure: []byte(p.Configure), Write: []byte(p.Write), Read: []byte(p.Read),
	}
}

func decodePermission(m *pb.Permission) Permission {
	return Permission{
		User: string(m.GetUser()), VHost: string(m.GetVhost()),
		Configure: string(m.GetConfigure()), Write: string(m.GetWrite()), Read: string(m.GetRead()),
	}
}

func encodeTopicPermission(p TopicPermission) *pb.TopicPermission {
	return &pb.TopicPermission{
		User: []byte(p.User), Vhost: []byte(p.VHost), Exchange: []byte(p.Exchange), Write: []byte(p.Write), Read: []byte(p.Read),
	}
}

func decodeTopicPermission(m *pb.TopicPermission) TopicPermission {
	return TopicPermission{
		User: string(m.GetUser()), VHost: string(m.GetVhost()), Exchange: string(m.GetExchange()),
		Write: string(m.GetWrite()), Read: string(m.GetRead()),
	}
}

func encodePolicy(p Policy) *pb.Policy {
	return &pb.Policy{
		Vhost: []byte(p.VHost), Name: []byte(p.Name), Operator: p.Operator, Pattern: []byte(p.Pattern),
		ApplyTo: []byte(p.ApplyTo), Priority: p.Priority, Definition: encodeArguments(p.Definition),
	}
}

func (d *decoder) policy(m *pb.Policy) Policy {
	return Policy{
		VHost: string(m.GetVhost()), Name: string(m.GetName()), Operator: m.GetOperator(), Pattern: string(m.GetPattern()),
		ApplyTo: string(m.GetApplyTo()), Priority: m.GetPriority(), Definition: d.arguments(m.GetDefinition()),
	}
}

func encodeGlobalParameter(p GlobalParameter) *pb.GlobalParameter {
	return &pb.GlobalParameter{Name: []byte(p.Name), Value: []byte(p.Value)}
}

func decodeGlobalParameter(m *pb.GlobalParameter) GlobalParameter {
	return GlobalParameter{Name: string(m.GetName()), Value: string(m.GetValue())}
}

func encodeMandated(c Mandated) *pb.Mandated {
	return &pb.Mandated{
		Change: encodeChange(c.Change), User: []byte(c.User), Created: uint64(c.Created), Tags: each(c.Tags, bytesOf), Vhost: []byte(c.VHost), Scoped: c.Scoped,
		Needs: each(c.Needs, func(n Need) *pb.Need {
			return &pb.Need{Right: uint32(n.Right), Kind: []byte(n.Kind), Name: []byte(n.Name)}
		}),
	}
}

func (d *decoder) mandated(m *pb.Mandated) Mandated {
	return Mandated{Change: d.change(m.GetChange()), Mandate: Mandate{
		User: string(m.GetUser()), Created: ids.Version(m.GetCreated()), Tags: each(m.GetTags(), stringOf), VHost: string(m.GetVhost()),
		Needs: each(m.GetNeeds(), d.need), Scoped: m.GetScoped(),
	}}
}

func (d *decoder) need(m *pb.Need) Need {
	if m.GetRight() > uint32(Read) {
		d.err = errUnknownChange
	}
	return Need{Right(m.GetRight()), string(m.GetKind()), string(m.GetName())}
}
