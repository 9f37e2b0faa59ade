package machine

import (
	"cmp"
	"math"
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/trefoil-mq/trefoil/internal/ids"
	stored "github.com/trefoil-mq/trefoil/internal/message"
	"github.com/trefoil-mq/trefoil/internal/queue"
)

// labels are a message's key and tenant under the settings in force.
type labels struct {
	key, tenant digest
	turn        uint64 // among the messages of its key; zero until it joins them
}

// digest stands for a text of any length, and zero for none. Two keys with one digest would only take
// turns; among a million at once, the chance of such a pair is 1 in 37 million.
type digest uint64

func digestOf(text []byte) digest {
	if len(text) == 0 {
		return 0
	}
	return digest(max(xxhash.Sum64(text), 1))
}

func hasLabels(s *queue.Settings) bool { return s.OrderBy != "" || s.ShareBy != "" }

// labelsOf gives none for a payload that cannot be read.
func labelsOf(s *queue.Settings, payload []byte) labels {
	var m stored.Stored
	if m.Decode(payload) != nil {
		return labels{}
	}
	return labels{key: digestOf(s.OrderBy.Text(&m.Message)), tenant: digestOf(s.ShareBy.Text(&m.Message))}
}

// unlabelled is the messages that came before the queue last changed what it orders or shares by.
// The machine has no bodies, so the leader reads them and proposes their labels, by rising id.
// Until all have theirs, the backlog is plain, and nothing is delivered or dropped for a limit.
type unlabelled struct {
	version     ids.Version // of that change
	after, upTo queue.MessageID
}

// Labelling reports whether the queue waits for labels, which Unlabelled asks for.
func (m *Machine) Labelling() bool { return m.unlabelled.upTo != 0 }

// relabel follows a change of what the queue orders or shares by, at this place in the log.
func (m *Machine) relabel(hadLabels bool, at queue.MessageID) {
	m.unlabelled = unlabelled{m.configured, 0, at}
	if hadLabels {
		m.rearrange(m.ready)
		m.rewrite(0, math.MaxUint64, everywhere, func(msg *message) { msg.labels = labels{} })
	}
	if !hasLabels(&m.settings) {
		m.unlabelled = unlabelled{}
	} else if len(m.firstAfter(0, everywhere, 1)) == 0 {
		m.endLabelling()
	}
}

func (m *Machine) endLabelling() {
	m.unlabelled = unlabelled{}
	m.rearrange(m.ready)
}

// emptyBacklog begins a backlog that suits the settings.
func (m *Machine) emptyBacklog() {
	if m.ready = newBacklog(); m.Labelling() {
		return
	}
	if m.settings.OrderBy != "" {
		m.ready.keys = newKeys(&m.clock)
	}
	if m.settings.ShareBy != "" {
		m.ready.tenants = newTenants(m.settings.ShareLimit, &m.clock)
	}
}

// rearrange begins the backlog anew with the messages of another, and gives out all turns again.
func (m *Machine) rearrange(old backlog) {
	m.emptyBacklog()
	b := &m.ready
	for _, s := range m.senders {
		for _, h := range s.held.sorted() {
			if b.tenants != nil && !s.took(&h) {
				b.tenants.hold(&h.message)
			}
		}
	}
	var holders []message
	if b.keys != nil {
		holders = m.keyHolders()
	}
	joined := 0
	for msg := range old.drain() {
		for ; joined < len(holders) && holders[joined].id < msg.id; joined++ {
			b.keys.join(&holders[joined])
		}
		msg.turn = 0
		b.push(msg, false)
	}
	for ; joined < len(holders); joined++ {
		b.keys.join(&holders[joined])
	}
	if len(holders) > 0 {
		m.rewrite(0, math.MaxUint64, everywhere&^queued, func(msg *message) {
			if holder := findByID(holders, msg.id); holder != nil {
				msg.turn = holder.turn
			}
		})
	}
	b.promote()
}

// keyHolders returns copies, by rising id and without turns, of the messages outside the backlog that hold their keys.
func (m *Machine) keyHolders() (holders []message) {
	for msg, by := range m.outside() {
		if msg.key != 0 && (by.State != queue.Delayed || msg.returns > 0) && (by.State != queue.Forwarding || failed(msg.reason)) {
			holders = append(holders, *msg)
			holders[len(holders)-1].turn = 0
		}
	}
	slices.SortFunc(holders, func(a, b message) int { return cmp.Compare(a.id, b.id) })
	return holders
}

func findByID(sorted []message, id queue.MessageID) *message {
	if at, found := slices.BinarySearchFunc(sorted, id, func(msg message, id queue.MessageID) int { return cmp.Compare(msg.id, id) }); found {
		return &sorted[at]
	}
	return nil
}

// LabelRequest is some messages whose labels a queue waits for.
type LabelRequest struct {
	Messages []queue.Delivery
	settings queue.Settings
	covered  unlabelled
}

// Unlabelled asks for the labels of the next messages: up to maxMessages, and none after maxBytes.
// The queue must be Labelling.
func (m *Machine) Unlabelled(maxMessages, maxBytes int) *LabelRequest {
	r := &LabelRequest{settings: m.settings, covered: m.unlabelled}
	for i, f := range m.firstAfter(r.covered.after, everywhere, maxMessages+1) {
		if f.id > r.covered.upTo {
			break
		}
		if i == maxMessages || maxBytes <= 0 {
			r.covered.upTo = f.id - 1
			break
		}
		r.Messages, maxBytes = append(r.Messages, queue.Delivery{ID: f.id, Size: f.size}), maxBytes-int(f.size)
	}
	return r
}

// Awaits reports whether the queue still needs the answer to a request.
func (m *Machine) Awaits(r *LabelRequest) bool { return m.unlabelled.beginsWith(r.covered) }

func (u unlabelled) beginsWith(part unlabelled) bool {
	return part.version == u.version && part.after == u.after && u.after < part.upTo && part.upTo <= u.upTo
}

const (
	labelsHeaderSize = 1 + 8 + 8 + 8 + 4
	labelSize        = 8 + 8 + 8
)

// AppendAnswer adds an item that labels the messages, given their payloads. One whose payload is nil gets none.
//
//	| itemLabels 1 | version 8 | after 8 | up to 8 | count 4 | count × (message id 8, key 8, tenant 8) |
func (r *LabelRequest) AppendAnswer(dst []byte, payloads [][]byte) []byte {
	dst = le.AppendUint64(append(dst, itemLabels), uint64(r.covered.version))
	dst = le.AppendUint64(le.AppendUint64(dst, uint64(r.covered.after)), uint64(r.covered.upTo))
	dst = le.AppendUint32(dst, uint32(len(r.Messages)))
	for i, d := range r.Messages {
		l := labelsOf(&r.settings, payloads[i])
		dst = le.AppendUint64(le.AppendUint64(le.AppendUint64(dst, uint64(d.ID)), uint64(l.key)), uint64(l.tenant))
	}
	return dst
}

// applyLabels ignores a repeat, and an answer that a further change has outdated.
func (m *Machine) applyLabels(item []byte) {
	covered := unlabelled{ids.Version(le.Uint64(item[1:])), queue.MessageID(le.Uint64(item[9:])), queue.MessageID(le.Uint64(item[17:]))}
	if !m.unlabelled.beginsWith(covered) {
		return
	}
	answers := make([]message, 0, len(item)/labelSize)
	for b := range slices.Chunk(item[labelsHeaderSize:], labelSize) {
		answers = append(answers, message{id: queue.MessageID(le.Uint64(b)), labels: labels{key: digest(le.Uint64(b[8:])), tenant: digest(le.Uint64(b[16:]))}})
	}
	m.rewrite(covered.after, covered.upTo, everywhere, func(msg *message) {
		if answer := findByID(answers, msg.id); answer != nil {
			msg.labels = answer.labels
		}
	})
	if m.unlabelled.after = covered.upTo; covered.upTo == m.unlabelled.upTo {
		m.endLabelling()
		m.rebalance()
	}
}
