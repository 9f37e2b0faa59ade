package checker

import (
	"slices"
	"testing"
	"time"

	"github.com/trefoil-mq/trefoil/tests/chaos/internal/history"
)

// A story builds a history, a millisecond per event. Each client is on the node of its number.
type story struct {
	history.History
	now time.Duration
}

const (
	publisher history.Connection = iota + 1
	alice                        // Consumes q.
	bob                          // Consumes q where a story says so.
	coroner                      // Consumes dead.
)

func newStory() *story {
	s := &story{History: history.History{Queues: []history.Queue{
		{Name: "q", DeadLetter: "dead"}, {Name: "other"}, {Name: "dead"},
		{Name: "timed", TTL: time.Minute, DeadLetter: "dead"},
	}}}
	for c := publisher; c <= coroner; c++ {
		s.add(history.Event{Kind: history.Connecting, Connection: c, Node: int(c)})
	}
	return s.consume(alice).consume(coroner)
}

func (s *story) add(e history.Event) *story {
	s.now += time.Millisecond
	e.At = s.now
	s.Events = append(s.Events, e)
	return s
}

func (s *story) on(c history.Connection, kind history.Kind, n int) *story {
	queue := "q"
	if c == coroner {
		queue = "dead"
	}
	return s.add(history.Event{Kind: kind, Connection: c, Queue: queue, Message: history.Message{Publisher: publisher, Sequence: n}})
}

// with changes the latest event.
func (s *story) with(change func(*history.Event)) *story {
	change(&s.Events[len(s.Events)-1])
	return s
}

func (s *story) wait(d time.Duration) *story {
	s.now += d
	return s.add(history.Event{Kind: history.Note})
}

func (s *story) send(n int, routes ...string) *story {
	return s.on(publisher, history.Published, n).with(func(e *history.Event) { e.Routes = routes })
}

func (s *story) confirm(n int) *story                   { return s.on(publisher, history.Confirmed, n) }
func (s *story) store(n int) *story                     { return s.send(n, "q").confirm(n) }
func (s *story) consume(c history.Connection) *story    { return s.on(c, history.Consuming, 0) }
func (s *story) get(c history.Connection, n int) *story { return s.on(c, history.Delivered, n) }
func (s *story) ack(c history.Connection, n int) *story { return s.on(c, history.Acked, n) }

func (s *story) take(c history.Connection, n int) *story { return s.get(c, n).ack(c, n) }
func (s *story) reject(c history.Connection, n int) *story {
	return s.get(c, n).on(c, history.Rejected, n)
}

func (s *story) retake(c history.Connection, n int) *story {
	return s.get(c, n).with(func(e *history.Event) { e.Redelivered = true }).ack(c, n)
}

func (s *story) expose(c history.Connection) *story {
	return s.add(history.Event{Kind: history.Exposed, Node: int(c)})
}

func (s *story) restore(c history.Connection) *story {
	return s.add(history.Event{Kind: history.Restored, Node: int(c)})
}

func (s *story) interrupt(c history.Connection, code int) *story {
	return s.add(history.Event{Kind: history.Interrupted, Connection: c, Code: code})
}

func (s *story) crash(c history.Connection) *story { return s.expose(c).interrupt(c, 0).restore(c) }

func (s *story) name(c history.Connection, kind history.Kind, exists bool) *story {
	return s.add(history.Event{Kind: kind, Connection: c, Queue: "churned", Exists: exists, Since: s.now})
}

func (s *story) change(exists bool) *story {
	return s.name(publisher, history.Changing, exists).name(publisher, history.Changed, exists)
}

func (s *story) trickle(to history.Connection, count int) *story {
	for n := range count {
		s.store(n).take(to, n).wait(Patience / 100)
	}
	return s
}

func (s *story) delay(n int, d time.Duration) *story {
	return s.send(n, "q").with(func(e *history.Event) { e.Delay = d }).confirm(n)
}

func (s *story) keyed(n int) *story {
	return s.send(n, "q").with(func(e *history.Event) { e.Key = "k" })
}

func (s *story) requeue(c history.Connection, n int) *story {
	return s.get(c, n).on(c, history.Requeued, n)
}

func (s *story) retrying() *story {
	s.Queues[0].Retry = time.Second
	return s
}

func (s *story) replaying() *story {
	s.Queues[1].Replayed, s.Queues[1].DeadLetter = true, "dead"
	return s.send(1, "other").confirm(1)
}

// of stores messages of one account, whose first letter is its tenant, in a queue that is ordered.
func (s *story) of(account string, numbers ...int) *story {
	s.Queues[0].Ordered = true
	for _, n := range numbers {
		s.send(n, "q").with(func(e *history.Event) { e.Account, e.Tenant = account, account[:1] }).confirm(n)
	}
	return s
}

// flood serves one tenant many times.
func (s *story) flood() *story {
	for n := 100; n <= 100+turnsMissed; n++ {
		s.of("x", n).take(alice, n)
	}
	return s
}

const tooLong = Patience + time.Second

func TestEachAnomalyIsFound(t *testing.T) {
	s := newStory
	for name, c := range map[string]struct {
		want  Kind
		story *story
	}{
		"confirmed and never delivered":               {Lost, s().store(1)},
		"missing from one of two queues":              {Lost, s().send(1, "q", "other").confirm(1).take(alice, 1)},
		"requeued and never seen again":               {Lost, s().store(1).get(alice, 1).on(alice, history.Requeued, 1)},
		"gone with its consumer":                      {Lost, s().store(1).get(alice, 1).crash(alice)},
		"unconfirmed, delivered, then gone":           {Lost, s().send(1, "q").crash(publisher).get(alice, 1).crash(alice)},
		"rejected into nothing":                       {LostDeadLetter, s().store(1).reject(alice, 1)},
		"expired into nothing":                        {LostDeadLetter, s().send(1, "timed").confirm(1)},
		"never published":                             {Phantom, s().take(alice, 1)},
		"confirmed without a publish":                 {Phantom, s().confirm(1)},
		"routed by a removed binding":                 {Phantom, s().send(1).confirm(1).take(alice, 1)},
		"dead without a cause":                        {Phantom, s().store(1).take(alice, 1).take(coroner, 1)},
		"changed body":                                {Corrupt, s().store(1).get(alice, 1).with(func(e *history.Event) { e.Checksum++ }).ack(alice, 1)},
		"stored twice":                                {Unmarked, s().store(1).take(alice, 1).take(alice, 1)},
		"unmarked after a crash":                      {Unmarked, s().store(1).get(alice, 1).crash(alice).consume(bob).take(bob, 1)},
		"unmarked after a marked one":                 {Unmarked, s().store(1).retake(alice, 1).take(alice, 1)},
		"dead letter twice unmarked":                  {Unmarked, s().store(1).reject(alice, 1).take(coroner, 1).take(coroner, 1)},
		"a survivor's ack is lost":                    {Duplicate, s().store(1).take(alice, 1).retake(alice, 1)},
		"taken from a survivor":                       {Duplicate, s().consume(bob).store(1).get(alice, 1).retake(bob, 1)},
		"an old ack is forgotten":                     {Duplicate, s().store(1).take(alice, 1).wait(tooLong).crash(alice).consume(bob).retake(bob, 1)},
		"overtaken":                                   {Reordered, s().store(1).store(2).take(alice, 2).take(alice, 1)},
		"overtaken long after another consumer's end": {Reordered, s().consume(bob).crash(bob).wait(tooLong).store(1).store(2).take(alice, 2).take(alice, 1)},
		"a key with two consumers":                    {KeyShared, s().consume(bob).of("a", 1, 2).get(alice, 1).take(bob, 2).ack(alice, 1)},
		"overtaken within a key":                      {Reordered, s().consume(bob).of("a", 1, 2).take(bob, 2).take(alice, 1)},
		"passed while requeued":                       {Reordered, s().of("a", 1, 2).requeue(alice, 1).take(alice, 2).retake(alice, 1)},
		"behind a flood":                              {Starved, s().of("a", 1).flood().take(alice, 1)},
		"before its delay":                            {Early, s().delay(1, time.Second).take(alice, 1)},
		"before its TTL":                              {Early, s().send(1, "timed").confirm(1).take(coroner, 1)},
		"retried at once":                             {Early, s().retrying().store(1).wait(time.Second).requeue(alice, 1).retake(alice, 1)},
		"delayed for ever":                            {Lost, s().delay(1, time.Second)},
		"long after its delay":                        {Stalled, s().delay(1, time.Second).wait(time.Second+tooLong).take(alice, 1)},
		"one key twice":                               {LetThrough, s().keyed(1).confirm(1).keyed(2).confirm(2).take(alice, 1).take(alice, 2)},
		"a key without its message":                   {Lost, s().keyed(1).confirm(1).keyed(2).confirm(2)},
		"replayed into nothing":                       {LostDeadLetter, s().replaying()},
		"replayed twice":                              {Duplicate, s().replaying().retake(coroner, 1).retake(coroner, 1)},
		"no answer by the end":                        {Unanswered, s().send(1, "q")},
		"no answer long before a crash":               {Unanswered, s().send(1, "q").wait(tooLong).crash(publisher)},
		"returned though bound":                       {Misrouted, s().send(1, "q").on(publisher, history.Returned, 1).confirm(1)},
		"returned by a node that is cut off":          {Misrouted, s().expose(publisher).send(1, "q").on(publisher, history.Returned, 1).interrupt(publisher, 320)},
		"late confirm":                                {Stalled, s().send(1, "q").wait(tooLong).confirm(1).take(alice, 1)},
		"late confirm while another node is down":     {Stalled, s().expose(bob).send(1, "q").wait(tooLong).confirm(1).take(alice, 1)},
		"late delivery":                               {Stalled, s().store(1).wait(tooLong).take(alice, 1)},
		"late expiry":                                 {Stalled, s().send(1, "timed").confirm(1).wait(time.Minute+tooLong).take(coroner, 1)},
		"late dead letter":                            {Stalled, s().store(1).reject(alice, 1).wait(tooLong).take(coroner, 1)},
		"one consumer passed over":                    {Stalled, s().consume(bob).trickle(bob, starvation)},
		"survivor closed":                             {Disturbed, s().expose(bob).interrupt(alice, 320)},
		"survivor cancelled":                          {Disturbed, s().on(alice, history.Cancelled, 0)},
		"survivor nacked":                             {Disturbed, s().send(1, "q").on(publisher, history.Nacked, 1)},
		"closed long after the fault":                 {Disturbed, s().expose(alice).restore(alice).wait(tooLong).interrupt(alice, 320)},
		"wrong code under a fault":                    {Disturbed, s().expose(alice).interrupt(alice, 404)},
		"declared and not found":                      {Disagreement, s().change(true).name(alice, history.Observed, false)},
		"deleted and found":                           {Disagreement, s().change(true).change(false).name(alice, history.Surveyed, true)},
		"unanswered declare on some nodes":            {Disagreement, s().name(publisher, history.Changing, true).name(alice, history.Surveyed, true).name(bob, history.Surveyed, false)},
	} {
		t.Run(name, func(t *testing.T) {
			got := Check(c.story.History)
			if len(got) == 0 || slices.ContainsFunc(got, func(a Anomaly) bool { return a.Kind != c.want }) {
				t.Errorf("want only %q, got %v", c.want, got)
			}
		})
	}
}

func TestLegalHistoriesPass(t *testing.T) {
	s := newStory
	for name, story := range map[string]*story{
		"accounts pass each other":        s().of("a", 1).of("b", 2).take(alice, 2).take(alice, 1),
		"a key moves on after a crash":    s().of("a", 1, 2).get(alice, 1).expose(alice).consume(bob).retake(bob, 1).take(bob, 2).interrupt(alice, 0).restore(alice),
		"a tenant waits for its own key":  s().consume(bob).of("a", 1, 2).get(bob, 1).flood().ack(bob, 1).take(bob, 2),
		"plain traffic":                   s().trickle(alice, 2*starvation),
		"delivered before its confirm":    s().send(1, "q").take(alice, 1).confirm(1),
		"unconfirmed and absent":          s().send(1, "q").crash(publisher),
		"unconfirmed and present":         s().send(1, "q").crash(publisher).take(alice, 1),
		"unroutable and returned":         s().send(1).on(publisher, history.Returned, 1).confirm(1),
		"requeued behind a later one":     s().store(1).store(2).get(alice, 1).on(alice, history.Requeued, 1).take(alice, 2).retake(alice, 1),
		"ack lost with its node":          s().store(1).take(alice, 1).crash(alice).consume(bob).retake(bob, 1),
		"ack lost in a long partition":    s().store(1).expose(alice).take(alice, 1).consume(bob).retake(bob, 1).wait(tooLong).interrupt(alice, 320),
		"repeat read before the original": s().consume(bob).store(1).expose(alice).retake(bob, 1).take(alice, 1).interrupt(alice, 0),
		"given back unseen":               s().consume(bob).store(1).store(2).take(alice, 2).crash(bob).take(alice, 1),
		"dead letter resent":              s().store(1).reject(alice, 1).retake(coroner, 1).take(coroner, 1),
		"expired on time":                 s().send(1, "timed").confirm(1).wait(time.Minute).take(coroner, 1),
		"delayed behind a later one":      s().delay(1, time.Minute).store(2).take(alice, 2).wait(time.Minute).take(alice, 1),
		"retried after its pause":         s().retrying().store(1).requeue(alice, 1).wait(time.Second).retake(alice, 1),
		"duplicate discarded":             s().keyed(1).confirm(1).keyed(2).confirm(2).take(alice, 1),
		"replayed again after a crash":    s().replaying().retake(coroner, 1).crash(publisher).retake(coroner, 1),
		"waiting while cut off":           s().expose(publisher).send(1, "q").wait(tooLong).restore(publisher).confirm(1).take(alice, 1),
		"consumer frozen":                 s().expose(alice).store(1).wait(tooLong).restore(alice).take(alice, 1),
		"closed just after a thaw":        s().expose(alice).restore(alice).interrupt(alice, 320),
		"idle queue":                      s().wait(tooLong).store(1).take(alice, 1),
		"looked during a delete":          s().change(true).name(publisher, history.Changing, false).name(alice, history.Observed, true).name(bob, history.Observed, false),
		"stale while cut off":             s().expose(alice).change(true).name(alice, history.Observed, false),
		"unanswered declare on no node":   s().name(publisher, history.Changing, true).name(alice, history.Surveyed, false).name(bob, history.Surveyed, false),
	} {
		t.Run(name, func(t *testing.T) {
			if got := Check(story.History); len(got) > 0 {
				t.Errorf("found %v", got)
			}
		})
	}
}

func TestOutstandingFallsToZeroAsARunDrains(t *testing.T) {
	s := newStory()
	for i, step := range []struct {
		do   func()
		want int
	}{
		{func() { s.send(1, "q").send(2, "q") }, 2},
		{func() { s.confirm(1).crash(publisher) }, 1},
		{func() { s.reject(alice, 1) }, 1},
		{func() { s.take(coroner, 1) }, 0},
	} {
		step.do()
		if got := Outstanding(s.History); got != step.want {
			t.Errorf("step %d: %d outstanding, want %d", i, got, step.want)
		}
	}
}

func (s *story) read(c history.Connection, offset int64, n int) *story {
	return s.on(c, history.Read, n).with(func(e *history.Event) { e.Offset = offset })
}

func TestReadersOfAStreamMustAgree(t *testing.T) {
	stored := func() *story { return newStory().store(1).store(2).take(alice, 1).take(alice, 2).read(bob, 0, 1) }
	for want, s := range map[Kind]*story{
		"":       stored().read(bob, 1, 2).read(publisher, 1, 2),
		Diverged: stored().read(publisher, 0, 2),
		Lost:     stored().read(bob, 1, 3),
	} {
		if found := Check(s.History); want == "" && len(found) > 0 || want != "" && (len(found) != 1 || found[0].Kind != want) {
			t.Errorf("found %v, want %q", found, want)
		}
	}
	if found := Check(stored().read(bob, 2, 2).History); len(found) != 1 {
		t.Errorf("a gap gave %v", found)
	}
}

func TestSessionsOfMQTTMustKeepTheirPromises(t *testing.T) {
	offered := func(qos int, retained bool) *story {
		return newStory().on(publisher, history.Offered, 1).with(func(e *history.Event) { e.Code, e.Exists = qos, retained })
	}
	taken := func(qos int) *story { return offered(qos, false).on(publisher, history.Taken, 1) }
	recalled := func(n int, asked time.Duration) *story {
		return offered(1, true).on(publisher, history.Taken, 1).on(bob, history.Recalled, n).with(func(e *history.Event) { e.Since = e.At - asked })
	}
	for i, c := range []struct {
		*story
		want Kind
	}{
		{taken(1).on(bob, history.Received, 1).on(bob, history.Received, 1), ""},
		{taken(2).on(bob, history.Received, 1).on(bob, history.Received, 1), LetThrough},
		{taken(1), Lost},
		{offered(2, false), Unanswered},
		{newStory().on(bob, history.Received, 1), Phantom},
		{newStory().on(bob, history.SessionLost, 0), Lost},
		{recalled(1, 0), ""},
		{recalled(0, time.Second), ""},
		{recalled(0, 0), Lost},
	} {
		if found := Check(c.History); c.want == "" && len(found) > 0 || c.want != "" && (len(found) != 1 || found[0].Kind != c.want) {
			t.Errorf("story %d gave %v, want %q", i, found, c.want)
		}
	}
}
