package machine

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/trefoil-mq/trefoil/internal/format"
	"github.com/trefoil-mq/trefoil/internal/ids"
	stored "github.com/trefoil-mq/trefoil/internal/message"
	"github.com/trefoil-mq/trefoil/internal/queue"
)

var rewrite = flag.Bool("rewrite", false, "write what the machine does into the scripts in testdata")

// TestScripts plays each transcript in testdata. A line that starts with ">" is one entry, and the
// lines below it are the events that it causes. A word with "=" is an option and "+x" a switch.
// Commands come from node 1 unless node= says otherwise, and a consumer's and a held message's from
// their own node. Each script also runs with a snapshot and a restore before every entry.
func TestScripts(t *testing.T) {
	paths, err := filepath.Glob("testdata/*.txt")
	if err != nil || len(paths) == 0 {
		t.Fatalf("no scripts: %v", err)
	}
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			want, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			if *rewrite {
				want = []byte(play(t, string(want), false))
				if err := os.WriteFile(path, want, 0o644); err != nil {
					t.Fatal(err)
				}
			}
			for _, restoring := range []bool{false, true} {
				if got := play(t, string(want), restoring); got != string(want) {
					t.Errorf("with restores: %v, the transcript became:\n%s", restoring, got)
				}
			}
		})
	}
}

var (
	reasonNames = [queue.Reasons]string{
		"rejected", "expired", "overflowed", "delivery-limit", "purged", "deleted", "transient", "unroutable", "cycle", "damaged",
		"duplicate", "removed",
	}
	settlementNames = []string{
		"ack", "requeue", "reject", "release", "discard-unroutable", "discard-cycle", "discard-damaged", "return",
		"return-uncounted", "park", "stall",
	}
	stateNames    = map[queue.State]string{queue.Ready: "ready", queue.Delayed: "delayed", queue.Unacknowledged: "unacknowledged", queue.Parked: "parked", queue.Waiting: "waiting"}
	overflowNames = []string{"drop-head", "reject-publish", "reject-publish-dlx"}
	outcomeNames  = []string{"stored", "refused", "unroutable", queue.Congested: "refused: the queue is congested"}
	requestOps    = map[string]byte{"get": opGet, "purge": opPurge, "inspect": opInspect, "close": opClose, "flush": opFlush}
)

// player turns the lines of a script into entries, and events into lines.
type player struct {
	level        format.Level
	t            *testing.T
	m            *Machine
	out          strings.Builder
	index        uint64
	wall         int64
	version      ids.Version
	coldStart    ids.Version
	leader       ids.Node
	incarnations map[ids.Node]ids.Incarnation
	messages     map[queue.MessageID]string
	heads        map[queue.MessageID][]byte
	consumers    []string
	nodes        map[string]ids.Node // of consumers and held messages

	// The current line.
	verb    string
	names   []string
	options map[string]string
}

func play(t *testing.T, script string, restoring bool) string {
	return playing(t, script, restoring).out.String()
}

func playing(t *testing.T, script string, restoring bool) *player {
	p := &player{
		t: t, m: New(), version: 1, leader: 1, incarnations: map[ids.Node]ids.Incarnation{1: 1, 2: 1, 3: 1},
		messages: map[queue.MessageID]string{}, nodes: map[string]ids.Node{}, heads: map[queue.MessageID][]byte{},
	}
	for line := range strings.Lines(script) {
		if !strings.ContainsAny(line[:1], ">#\n") {
			continue
		}
		p.out.WriteString(line)
		if line[0] == '>' {
			if restoring {
				p.m = restored(t, p.m)
			}
			p.parse(line[1:])
			p.act()
			checkConservation(t, p.m)
			if len(p.options) > 0 {
				t.Fatalf("unknown options in %q", line)
			}
		}
	}
	return p
}

func (p *player) parse(line string) {
	words := strings.Fields(line)
	p.verb, p.names, p.options = words[0], nil, map[string]string{}
	for _, word := range words[1:] {
		if name, value, ok := strings.Cut(word, "="); ok || word[0] == '+' {
			p.options[name] = value
		} else {
			p.names = append(p.names, word)
		}
	}
}

func (p *player) option(name string) (string, bool) {
	value, ok := p.options[name]
	delete(p.options, name)
	return value, ok
}

func (p *player) has(name string) bool {
	_, ok := p.option("+" + name)
	return ok
}

func (p *player) integer(text string) int64 {
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil {
		p.t.Fatal(err)
	}
	return n
}

func (p *player) number(name string, otherwise int64) int64 {
	if text, ok := p.option(name); ok {
		return p.integer(text)
	}
	return otherwise
}

func (p *player) limit(name string) queue.Limit {
	if n := p.number(name, -1); n >= 0 {
		return queue.LimitOf(uint64(n))
	}
	return queue.Limit{}
}

func (p *player) sender(node ids.Node) ids.Sender {
	return ids.Sender{Node: node, Incarnation: p.incarnations[node]}
}

func (p *player) reincarnate(node ids.Node) {
	p.version++
	p.incarnations[node] = ids.Incarnation(p.version)
}

func (p *player) say(format string, args ...any) { fmt.Fprintf(&p.out, format+"\n", args...) }

func (p *player) act() {
	switch p.verb {
	case "counts":
		p.sayCounts()
	case "deadline":
		if at, ok := p.m.Deadline(); ok {
			p.say("in %d ms", at-p.wall)
		} else {
			p.say("none")
		}
	case "wait":
		p.wall += p.integer(p.names[0])
		p.apply()
	case "level":
		p.level = format.Level(p.integer(p.names[0]))
		p.apply()
	case "leader":
		p.leader = ids.Node(p.integer(p.names[0]))
		p.apply()
	case "end":
		p.apply(testItem{kind: itemEndSender, batch: BatchHeader{Sender: p.sender(ids.Node(p.number("node", 1)))}})
	case "restart":
		p.reincarnate(ids.Node(p.number("node", 1)))
	case "cold-start":
		p.version++
		p.coldStart = p.version
		for node := range ids.Node(3) {
			p.reincarnate(node + 1)
		}
		p.apply()
	case "label":
		p.label()
	case "configure":
		p.version++
		p.apply(testItem{kind: itemConfigure, version: ids.Version(p.number("version", int64(p.version))), settings: p.settings()})
	default:
		p.sendBatch()
	}
}

// label does the leader's part for some of the messages that lack labels.
func (p *player) label() {
	request := p.m.Unlabelled(int(p.number("limit", 100)), 1<<20)
	var payloads [][]byte
	for _, d := range request.Messages {
		payloads = append(payloads, p.heads[d.ID])
	}
	p.commit(request.AppendAnswer(p.encode(), payloads))
}

func (p *player) settings() queue.Settings {
	overflow, _ := p.option("overflow")
	selectors := map[bool][2]stored.Selector{true: {"routing-key", "header:h"}}
	return queue.Settings{
		OrderBy: selectors[p.has("order")][0], ShareBy: selectors[p.has("share")][1], ShareLimit: p.limit("share-limit"),
		MessageTTL: p.limit("ttl"), Expires: p.limit("expires"), DeliveryLimit: p.limit("delivery-limit"),
		MaxLength: p.limit("max-length"), MaxLengthBytes: p.limit("max-bytes"),
		Overflow:    queue.Overflow(max(slices.Index(overflowNames, overflow), 0)),
		MaxPriority: uint8(p.number("max-priority", 0)), DefaultPriority: uint8(p.number("default-priority", 0)),
		DeadLetters: p.has("dead-letters"), SingleActiveConsumer: p.has("single-active"),
		AutoDelete: p.has("auto-delete"), KeepTransient: p.has("keep-transient"), ParkOverLimit: p.has("park"),
		RetryFailed: p.has("retry-failed"), RetryReturned: p.has("retry-returned"),
		RetryMin: p.limit("retry-min"), RetryMax: p.limit("retry-max"), RetryMultiplier: p.limit("retry-multiplier"),
		DeduplicationSize: uint32(p.number("keys", 0)), DeduplicationTTL: p.limit("key-ttl"),
	}
}

func (p *player) sendBatch() {
	node := ids.Node(1)
	if len(p.names) > 0 {
		node = max(p.nodes[p.names[0]], 1)
	}
	node = ids.Node(p.number("node", int64(node)))
	h := BatchHeader{Sender: p.sender(node), Sequence: 1}
	if progress, ok := p.m.Progress(node); ok && progress.Sender == h.Sender {
		h.Sequence, h.EventsSeen = progress.Applied+1, progress.LastEvent
	}
	h.Sequence = uint64(p.number("sequence", int64(h.Sequence)))
	p.apply(testItem{kind: itemBatch, batch: h, commands: p.commands(node)})
}

func (p *player) commands(node ids.Node) []testCommand {
	switch how := slices.Index(settlementNames, p.verb); {
	case p.verb == "publish":
		priority := p.limit("priority")
		meta := queue.Meta{
			BodySize: uint32(p.number("size", 1)), TTL: p.limit("ttl"), Persistent: !p.has("transient"),
			Priority: uint8(priority.Value), HasPriority: priority.Set, Redelivered: p.has("redelivered"),
			OnlyIfRoom: p.has("only-if-room"),
		}
		until := p.limit("until")
		meta.Delay, meta.DelayIsTime = uint64(p.number("delay", int64(until.Value))), until.Set
		key, _ := p.option("key")
		copy(meta.Key[:], key)
		tenant, _ := p.option("tenant")
		return slices.Repeat([]testCommand{{op: opPublish, meta: meta, routingKey: key, header: tenant}}, len(p.names))
	case p.verb == "consume":
		p.nodes[p.names[0]], p.consumers = node, append(p.consumers, p.names[0])
		return []testCommand{{op: opConsume, consumer: p.consumer(), options: queue.ConsumerOptions{
			Limit: uint32(p.number("prefetch", 100)), Priority: int32(p.number("priority", 0)), Exclusive: p.has("exclusive"),
		}}}
	case p.verb == "limit":
		return []testCommand{{op: opSetLimit, consumer: p.consumer(), options: queue.ConsumerOptions{Limit: uint32(p.number("prefetch", 0))}}}
	case p.verb == "cancel":
		return []testCommand{{op: opCancel, consumer: p.consumer()}}
	case requestOps[p.verb] != 0:
		return []testCommand{{op: requestOps[p.verb], ifUnused: p.has("if-unused"), ifEmpty: p.has("if-empty")}}
	case p.verb == "browse":
		after, _ := p.option("after")
		return []testCommand{{
			op: opBrowse, after: append(p.ids(after), 0)[0], states: queue.AnyState,
			options: queue.ConsumerOptions{Limit: uint32(p.number("limit", 100))},
		}}
	case p.verb == "remove":
		return []testCommand{{op: opRemove, messages: p.ids(p.names...)}}
	case p.verb == "take":
		return []testCommand{{op: opTake, messages: p.ids(p.names...)}}
	case p.verb == "unpark":
		return []testCommand{{op: opUnpark, messages: p.ids(p.names...)}}
	case how >= 0:
		return []testCommand{{op: opSettle, how: queue.Settlement(how), messages: p.ids(p.names...)}}
	}
	p.t.Fatalf("unknown command %q", p.verb)
	return nil
}

func (p *player) ids(names ...string) (messages []queue.MessageID) {
	for _, name := range names {
		for id, known := range p.messages {
			if known == name {
				messages = append(messages, id)
			}
		}
	}
	return messages
}

func (p *player) consumer() queue.ConsumerID {
	return queue.ConsumerID(slices.Index(p.consumers, p.names[0]))
}

func (p *player) apply(items ...testItem) { p.commit(p.encode(items...)) }

func (p *player) encode(items ...testItem) []byte {
	p.index++
	entry := testEntry{Header{Format: p.level, Now: p.wall, Leader: p.sender(p.leader), ColdStart: p.coldStart}, items}.encode(p.index)
	if p.verb == "publish" {
		for i, c := range items[0].commands {
			p.messages[c.id], p.heads[c.id] = p.names[i], headOf(c.routingKey, c.header)
		}
	}
	return entry
}

func (p *player) commit(entry []byte) {
	told := map[ids.Sender]uint64{}
	for _, progress := range p.m.Senders() {
		told[progress.Sender] = progress.LastEvent
	}
	wasClosed, _ := p.m.Closed()
	mustApply(p.t, p.m, p.index, entry)
	for _, progress := range p.m.Senders() {
		for _, event := range eventsAfter(p.t, p.m, progress.Sender.Node, told[progress.Sender]) {
			p.sayEvent(progress.Sender.Node, event)
		}
	}
	if closed, byRequest := p.m.Closed(); closed && !wasClosed && !byRequest {
		p.say("the queue closes itself")
	}
}

func (p *player) sayEvent(node ids.Node, e Event) {
	name, marks := p.messages[e.Delivery.ID], ""
	if name != "" {
		p.nodes[name] = node
	}
	if e.Delivery.Redelivered {
		marks += " redelivered"
	}
	if e.Delivery.Returns > 0 {
		marks += fmt.Sprintf(" returns=%d", e.Delivery.Returns)
	}
	switch {
	case e.Kind == Remarked:
	case e.Kind == Delivered:
		p.say("deliver %s to %s%s", name, p.consumers[e.Consumer], marks)
	case e.Kind == DeadLettered:
		p.say("dead letter %s to node %d: %s at %d%s", name, node, reasonNames[e.Reason], e.DiedAt, marks)
	case e.Kind == Cancelled:
		p.say("cancel %s", p.consumers[e.Consumer])
	case e.Kind == NotStored:
		p.say("%s is %s", p.names[e.Publish], outcomeNames[e.Outcome])
	case e.Kind == Listed && e.State == queue.Parked:
		p.say("%s is parked: %s%s", name, reasonNames[e.Reason], marks)
	case e.Kind == Listed:
		p.say("%s is %s, age=%d due-in=%d%s", name, stateNames[e.State], e.Age, e.DueIn, marks)
	case e.Err != nil:
		p.say("error: %v", e.Err)
	case e.Found:
		p.say("got %s%s, %d left", name, marks, e.Count)
	case p.verb == "get":
		p.say("empty")
	case p.verb == "inspect":
		p.say("ready=%d consumers=%d", e.Count, e.Consumers)
	case p.verb == "browse" && e.Count > 0:
		p.say("more follow")
	case p.verb == "purge" || p.verb == "close" || p.verb == "remove":
		p.say("removed %d", e.Count)
	default:
		p.say("ok")
	}
}

func (p *player) sayCounts() {
	c := p.m.Counts()
	line := fmt.Sprintf("ready=%d", c.Ready)
	names := append([]string{"delayed", "held", "dead-letters", "parked", "acknowledged", "forwarded"}, reasonNames[:]...)
	for i, n := range append([]uint64{c.Delayed, c.Unacknowledged, c.DeadLetters, c.Parked, c.Acknowledged, p.m.Forwarded()}, c.Discarded[:]...) {
		if n > 0 {
			line += fmt.Sprintf(" %s=%d", names[i], n)
		}
	}
	if c.Waiting > 0 {
		line += fmt.Sprintf(" waiting=%d", c.Waiting)
	}
	p.say("%s", line)
}
