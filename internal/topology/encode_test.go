package topology

import (
	"reflect"
	"testing"

	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/ids"
)

func TestChangesSurviveEncoding(t *testing.T) {
	sender := ids.Sender{Node: 1 << 63, Incarnation: 2}
	arguments := amqp.Table{"\xff": int8(1)}
	binding := Binding{VHost: "/", Source: "s\xff", Destination: "d", ToExchange: true, Key: "k", Arguments: arguments}
	for _, change := range []Change{
		DeclareQueue{},
		DeclareQueue{
			VHost: "/", Name: "q\xff", Durable: true, AutoDelete: true, Owner: Owner{sender, 3},
			Arguments: arguments, Connection: Owner{sender, 4}, Nodes: []ids.Node{5, 6},
		},
		DeleteQueue{ID: 7},
		PlaceQueue{ID: 7, Was: []Replica{{1, 2}}, Replicas: []Replica{{3, 0}, {1, 2}}},
		ClearTombstones{Node: 1, Queues: []ids.Queue{7, 8}},
		DeclareExchange{Exchange{"/", "x", "topic", true, true, true, arguments}},
		DeleteExchange{VHost: "/", Name: "x", IfUnused: true},
		Bind{binding, Owner{sender, 3}},
		Unbind{binding, Owner{sender, 3}},
		BeginIncarnation{Node: 1, Name: "one"},
		EndIncarnation{sender},
		SetMemberState{Node: 1, Draining: true, UntilRestart: true},
		SetMemberState{Node: 1, Leaving: true},
		RemoveMember{Node: 1},
		ColdStart{},
		RaiseFormat{Level: 2},
		RestartQueue{ID: 7, Was: []Replica{{1, 2}}, Nodes: []ids.Node{3, 1}, Origin: Origin{3, 4, 5, true}},
		RestartQueue{ID: 7, Nodes: []ids.Node{3}, Loss: Acceptance{"u\xff", 9}},
		PutVHost{VHost{"v\xff", "about", []string{"a", "b"}, "quorum", Limits{MaxQueues: 0}, true, 3}},
		Mandated{Mandate{"u\xff", 3, []string{"administrator"}, "v", []Need{{Read, "queue", "q"}}, true}, DeleteVHost{"v"}},
		DeleteVHost{"v"},
		SetVHostLimit{"v", MaxQueues, -1},
		PutUser{User{"u\xff", Password{[]byte{1}, MD5}, Password{[]byte{2}, SHA512}, []string{"a"}, Limits{MaxChannels: 2}, 3}, true, true},
		RetirePassword{"u"},
		ProtectQueue{"v", "q\xff", true},
		SetZone{1, "a"},
		DeleteUser{"u"},
		SetUserLimit{"u", MaxChannels, 7},
		CreateFirstAdministrator{"u", HashPassword("p"), "v"},
		SetPermission{Permission{"u", "v", "c", "w", "r"}},
		ClearPermission{"u", "v"},
		SetTopicPermission{TopicPermission{"u", "v", "x", "w", "r"}},
		ClearTopicPermissions{"u", "v", "x", true},
		PutPolicy{Policy{"v", "p", true, "^q", "queues", -3, arguments}},
		DeletePolicy{"v", "p", true},
		SetGlobalParameter{GlobalParameter{"n", "1"}},
		ClearGlobalParameter{"n"},
		SetParameter{Parameter{"v", ShovelComponent, "n\xff", "{}", "u", 3, 4}},
		ClearParameter{"v", ShovelComponent, "n"},
		ClaimLinks{sender, []ids.Link{1 << 63}, []ids.Link{2}},
		ChangeSet{[]Change{DeleteUser{"u"}, Bind{Binding: binding}}},
	} {
		if got, err := UnmarshalChange(MarshalChange(change)); err != nil || !reflect.DeepEqual(got, change) {
			t.Errorf("%#v came back as %#v, %v", change, got, err)
		}
	}
}

func TestUnreadableChangesAreErrors(t *testing.T) {
	for name, encoded := range map[string]string{
		"empty":         "",
		"no protobuf":   "\xff",
		"later format":  "\x08\x7f\x72\x00",
		"unknown kind":  "\x08\x01\x7a\x00",
		"bad arguments": "\x08\x01\x12\x03\x32\x01\x09",
	} {
		if change, err := UnmarshalChange([]byte(encoded)); err == nil {
			t.Errorf("%s: decoded as %#v", name, change)
		}
	}
}
