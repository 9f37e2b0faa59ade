package lease

import (
	"testing"
	"time"

	"github.com/trefoil-mq/trefoil/internal/pb/clusterpb"
)

var (
	start   = time.Now()
	process = &clusterpb.Origin{Node: 1, Boot: 1}
)

func expect(t *testing.T, holds bool, what string) {
	t.Helper()
	if !holds {
		t.Error(what)
	}
}

func TestNewLeaderWaitsOutAnAssumedLease(t *testing.T) {
	l := NewGrants()
	l.Assume(1, 1, start)
	expect(t, l.Settled(5, start.Add(Duration)) == 0, "a change is settled while a silent node may hold a lease")
	expect(t, l.Settled(5, start.Add(counted)) == 5, "an expired lease holds up a change")
	expect(t, !l.Overdue(1, start.Add(Duration+Grace)), "an incarnation ends within its grace")
	expect(t, l.Overdue(1, start.Add(counted+Grace+1)), "an incarnation outlives its grace")
}

func TestStuckNodeIsNotRenewed(t *testing.T) {
	l := NewGrants()
	l.Heard(process, 1, 3)
	expect(t, l.Grant(process, 5, start), "a node that is just behind gets no lease")
	expect(t, l.Settled(5, start) == 3, "a change is settled before a holder has it")
	expect(t, l.Grant(process, 6, start.Add(catchUpTime)), "a node gets no time to catch up")
	late := start.Add(catchUpTime + 1)
	expect(t, !l.Grant(process, 6, late), "a node that still lacks what a lease required is renewed")
	l.Heard(process, 1, 5)
	expect(t, l.Grant(process, 6, late), "a node that has caught up is not renewed")
}

func TestLaterProcessEndsTheLeaseOfAnEarlierOne(t *testing.T) {
	l := NewGrants()
	l.Assume(1, 1, start)
	l.Heard(&clusterpb.Origin{Node: 1, Boot: 2}, 1, 0)
	expect(t, l.Settled(5, start) == 5, "a process that is gone holds up a change")
	expect(t, !l.Heard(process, 1, 5) && !l.Grant(process, 5, start), "a process that is gone is heard")
}

func TestRevokedAndReleasedLeasesAreNotRenewed(t *testing.T) {
	l := NewGrants()
	l.Assume(1, 1, start)
	expires, restore := l.Revoke(1)
	expect(t, !expires.Before(start.Add(Duration)) && !l.Grant(process, 0, start), "a revoked lease is cut short or renewed")
	restore()
	expect(t, l.Grant(process, 0, start), "a restored lease is not renewed")
	l.Release(process)
	expect(t, l.Holders(start) == 0 && !l.Grant(process, 0, start), "a released lease lives on")
}

func TestHolderCountsFromWhenItAsked(t *testing.T) {
	h := NewHolder(1)
	h.Begin(7)
	h.Extend(7, h.Now()-Instant(Duration))
	expect(t, !h.Leased(), "an answer that took a whole lease counts")
	h.Extend(6, h.Now()+Instant(time.Hour))
	expect(t, !h.Leased(), "an answer to an earlier incarnation counts")
	h.Extend(7, h.Now()+Instant(time.Hour))
	expect(t, h.Leased(), "a fresh answer does not count")
	h.Extend(7, h.Now()-Instant(Duration))
	expect(t, h.Leased(), "an overtaken answer shortens the lease")
	h.End(7)
	expect(t, !h.Leased() && h.Sender().Incarnation == 0, "a lease outlives its incarnation")
}

func TestOnlyAMessageShowsThatAProcessRuns(t *testing.T) {
	l := NewGrants()
	l.Assume(1, 1, start)
	expect(t, !l.HeardFrom(1, 1), "an assumed lease counts as a sign of life")
	l.Heard(process, 2, 3)
	expect(t, l.HeardFrom(1, 1), "a message that another node passed on does not count")
	l.Heard(&clusterpb.Origin{Node: 1, Boot: 2}, 1, 3)
	expect(t, !l.HeardFrom(1, 1), "a process counts as running beside its successor")
}
