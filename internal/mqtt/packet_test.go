package mqtt

import (
	"bytes"
	"errors"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/eclipse/paho.golang/packets"
)

func TestFilters(t *testing.T) {
	for filter, topics := range map[string]string{
		"a":     "a !a/ !/a !ab",
		"a/+":   "a/b a/ !a !a/b/c",
		"+/+":   "/ a/b !a",
		"a/#":   "a a/ a/b/c !ab",
		"a/+/#": "a/b a/b/c !a",
		"#":     "a / a/b",
	} {
		for topic := range strings.FieldsSeq(topics) {
			if topic, refused := strings.CutPrefix(topic, "!"); !IsFilter(filter) || Matches(filter, []byte(topic)) == refused {
				t.Errorf("%s and %s: want a match: %t", filter, topic, !refused)
			}
		}
	}
	for _, filter := range []string{"", "a#", "#/", "a/+b", "a\n", "$share/g", "$share/+/a", "$share//a", "$share/g/"} {
		if _, _, valid := CutShare(filter); valid {
			t.Errorf("%q passes for a filter", filter)
		}
	}
}

// FuzzPackets holds that a packet is either refused with a code, or can be passed on as one that Paho reads alike.
func FuzzPackets(f *testing.F) {
	user := []packets.User{{Key: "k", Value: "v"}, {Key: "k", Value: ""}}
	for _, p := range []packets.Packet{
		&packets.Connect{
			ProtocolName: "MQTT", ProtocolVersion: 5, ClientID: "c", UsernameFlag: true, Username: "u", PasswordFlag: true, WillFlag: true, WillTopic: "w",
			Properties: &packets.Properties{ReceiveMaximum: new(uint16(1)), User: user}, WillProperties: &packets.Properties{WillDelayInterval: new(uint32(1))},
		},
		&packets.Publish{Topic: "a/b", QoS: 2, PacketID: 1, Payload: []byte("p"), Properties: &packets.Properties{MessageExpiry: new(uint32(1)), ResponseTopic: "r", CorrelationData: []byte{0}, User: user}},
		&packets.Subscribe{PacketID: 1, Subscriptions: []packets.SubOptions{{Topic: "$share/g/+/#", QoS: 1}}, Properties: &packets.Properties{SubscriptionIdentifier: new(300)}},
		&packets.Unsubscribe{PacketID: 1, Topics: []string{"a", "b"}},
		&packets.Pubrel{PacketID: 1, ReasonCode: 0x92, Properties: &packets.Properties{ReasonString: "r"}},
		&packets.Disconnect{ReasonCode: 4, Properties: &packets.Properties{SessionExpiryInterval: new(uint32(1))}},
	} {
		var b bytes.Buffer
		if _, err := p.WriteTo(&b); err != nil || decode(f, V5, b.Bytes()) != nil {
			f.Fatalf("%v is refused: %v", p, decode(f, V5, b.Bytes()))
		}
		f.Add(b.Bytes())
	}
	f.Fuzz(func(t *testing.T, packet []byte) {
		for _, version := range []Version{V311, V5} {
			err := decode(t, version, packet)
			if refusal, ok := errors.AsType[*Error](err); err != nil && (!ok || refusal.Code < Unspecified) {
				t.Fatalf("the refusal %v has no code", err)
			}
		}
	})
}

func decode(t testing.TB, version Version, packet []byte) error {
	h, err := ParseHeader(packet)
	if h.Size == 0 {
		return err
	}
	switch body := packet[h.Size:]; h.Type {
	case TypeConnect:
		_, err = ParseConnect(body)
	case TypePublish:
		var p Publish
		if p, err = ParsePublish(version, h.Flags, body); err == nil {
			checkPassedOn(t, version, p)
		}
	case TypeSubscribe, TypeUnsubscribe:
		var all []Subscription
		_, all, err = ParseSubscribe(version, h.Type, body)
		for _, s := range all {
			_, filter, valid := CutShare(s.Filter)
			if valid && !Matches(filter, []byte(strings.NewReplacer("+", "x", "#", "y/z").Replace(filter))) {
				t.Fatalf("%q matches nothing", filter)
			}
		}
	case TypeDisconnect:
		_, _, err = ParseDisconnect(version, body)
	default:
		_, _, err = ParseAck(version, h.Type, body)
	}
	return err
}

func checkPassedOn(t testing.TB, version Version, p Publish) {
	values := slices.Collect(p.Properties.All())
	p.Properties = nil
	for _, v := range values {
		p.Properties = p.Properties.Add(v)
	}
	encoded := p.Append(nil, version)
	h, _ := ParseHeader(encoded)
	again, err := ParsePublish(version, h.Flags, encoded[h.Size:])
	if err != nil || !bytes.Equal(again.Append(nil, version), encoded) || !reflect.DeepEqual(slices.Collect(again.Properties.All()), values) ||
		!p.Fits(version, uint32(len(encoded))) || p.Fits(version, uint32(len(encoded)-1)) {
		t.Fatalf("%+v came back as %+v: %v", p, again, err)
	}
	if alias, aliased := p.Properties.Get(TopicAlias); version < V5 || aliased && alias.Number == 0 || p.Dup && p.QoS == 0 {
		return
	}
	theirs, err := packets.ReadPacket(bytes.NewReader(encoded))
	if err != nil {
		t.Fatalf("Paho cannot read %q: %v", encoded, err)
	}
	if got := theirs.Content.(*packets.Publish); got.Topic != string(p.Topic) || !bytes.Equal(got.Payload, p.Payload) || got.PacketID != p.ID {
		t.Fatalf("Paho reads %+v as %v", p, got)
	}
}
