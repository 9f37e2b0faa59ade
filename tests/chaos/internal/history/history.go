package history

import (
	"bufio"
	"encoding/json"
	"io"
	"sync"
	"time"
)

// A History is the record of one run.
type History struct {
	Queues []Queue
	Events []Event // In the order of At.
}

// Queue says what a queue does beyond passing messages on.
type Queue struct {
	Name       string
	TTL        time.Duration `json:",omitzero"` // Zero if messages do not expire.
	DeadLetter string        `json:",omitzero"` // The queue that gets its dead letters.
	Replayed   bool          `json:",omitzero"` // A client or a link moves all its messages into DeadLetter.
	Retry      time.Duration `json:",omitzero"` // How long a requeued message pauses.
	// Ordered means that it goes by each message's Account, and that its Tenants take turns.
	Ordered bool `json:",omitzero"`
	// Stream means that it is read again and again, and only at the end once as a queue would be.
	Stream bool `json:",omitzero"`
}

// Connection numbers the clients' connections from 1. A client that reconnects gets a new one.
type Connection int

// Message names a publish. No message is published twice.
type Message struct {
	Publisher Connection
	Sequence  int
}

// Event is one thing that happened. Its Kind says which fields count.
type Event struct {
	At          time.Duration
	Kind        Kind
	Node        int           `json:",omitzero"`
	Connection  Connection    `json:",omitzero"`
	Queue       string        `json:",omitzero"`
	Message     Message       `json:",omitzero"`
	Routes      []string      `json:",omitzero"`
	Checksum    uint32        `json:",omitzero"`
	Delay       time.Duration `json:",omitzero"`
	Key         string        `json:",omitzero"`
	Account     string        `json:",omitzero"`
	Tenant      string        `json:",omitzero"`
	Offset      int64         `json:",omitzero"`
	Redelivered bool          `json:",omitzero"`
	Exists      bool          `json:",omitzero"`
	Since       time.Duration `json:",omitzero"`
	Code        int           `json:",omitzero"`
	Text        string        `json:",omitzero"`
}

// Kind is a kind of event.
type Kind string

// Events of a Connection.
const (
	Connecting Kind = "connecting" // To Node.
	// Interrupted ends a connection against its client's will: Code is the broker's reply code,
	// or 0 if the socket broke, and Text says more.
	Interrupted Kind = "interrupted"

	// Published is a Message, with its body's Checksum, that should reach the queues in Routes after
	// its Delay. Of all that share a Key, only one should. Account and Tenant are for an Ordered queue.
	Published Kind = "published"
	Confirmed Kind = "confirmed" // Message.
	Nacked    Kind = "nacked"    // Message.
	Returned  Kind = "returned"  // Message.

	Consuming Kind = "consuming" // From Queue, for as long as the connection lives.
	Cancelled Kind = "cancelled" // By the broker.
	Delivered Kind = "delivered" // Message from Queue, with Checksum and Redelivered.
	Acked     Kind = "acked"     // Message from Queue.
	Requeued  Kind = "requeued"  // Message from Queue.
	Rejected  Kind = "rejected"  // Message from Queue, to become a dead letter.

	Read Kind = "read" // Message at Offset of the stream Queue. A connection reads from one offset on.

	Changing Kind = "changing" // A declare of Queue if Exists, else a delete, is being sent.
	Changed  Kind = "changed"  // It was answered.
	Observed Kind = "observed" // A passive declare of Queue, sent at Since, told whether it Exists.
	Surveyed Kind = "surveyed" // The same, after the last fault and the last change.
)

// Events of the sessions of MQTT, which outlast their connections.
const (
	Offered  Kind = "offered"  // Message, with its QoS as Code. Exists says that it is retained, and is for no session.
	Taken    Kind = "taken"    // Message has had its PUBACK or PUBREC.
	Received Kind = "received" // Message, by the subscriber, which did not know it for a repeat.
	Recalled Kind = "recalled" // A subscription that was asked for at Since got Message as retained, or none.
	// SessionLost is a CONNACK that found none for the client in Text.
	SessionLost Kind = "session lost"
)

// Events of the run.
const (
	// Exposed begins a time in which a fault, named in Text, may cost Node's clients their
	// connections and their progress. Restored ends it.
	Exposed  Kind = "exposed"
	Restored Kind = "restored"
	Note     Kind = "note" // Text, for whoever reads the history.
)

// Write writes one line of JSON for the queues and one for each event.
func (h History) Write(w io.Writer) error {
	buffered := bufio.NewWriter(w)
	encoder := json.NewEncoder(buffered)
	if err := encoder.Encode(h.Queues); err != nil {
		return err
	}
	for _, e := range h.Events {
		if err := encoder.Encode(e); err != nil {
			return err
		}
	}
	return buffered.Flush()
}

// A Recorder collects a History from any number of goroutines.
type Recorder struct {
	start time.Time

	mu      sync.Mutex
	history History
}

// NewRecorder starts the clock of a run on these queues.
func NewRecorder(queues []Queue) *Recorder {
	return &Recorder{start: time.Now(), history: History{Queues: queues}}
}

// Now returns the time on the history's clock.
func (r *Recorder) Now() time.Duration { return time.Since(r.start) }

// Record stamps an event with the time and keeps it.
func (r *Recorder) Record(e Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	e.At = r.Now()
	r.history.Events = append(r.history.Events, e)
}

// History returns what has been recorded so far. The caller must not change it.
func (r *Recorder) History() History {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.history
}
