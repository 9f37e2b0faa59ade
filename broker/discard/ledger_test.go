package discard

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/trefoil-mq/trefoil/internal/queue"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// routes gives every key one near miss, and counts how often it is asked.
type routes struct{ asked int }

func (r *routes) Explain(_ string, m *topology.Routable) (topology.Explanation, bool) {
	r.asked++
	return topology.Explanation{NearMisses: []topology.NearMiss{{Detail: "near " + string(m.Key)}}}, true
}

func TestEveryReasonHasItsOwnName(t *testing.T) {
	names := slices.Sorted(slices.Values(Reasons()))
	if names[0] == "" || len(slices.Compact(names)) != len(Reasons()) {
		t.Errorf("the reasons are %q", Reasons())
	}
}

func TestAFloodOfNamesIsCountedInBoundedRoomAndExplainedOnlyWhenRead(t *testing.T) {
	r := new(routes)
	l := NewLedger(r)
	for i := range 2 * maxLines {
		l.Unroutable("/", fmt.Append(nil, "x", i), fmt.Append(nil, i), nil)
		l.Unroutable("/", []byte("x0"), []byte("steady"), nil)
	}
	counts := l.Counts()
	if other := counts[Line{"/", Other, "", Unroutable}]; len(counts) != maxLines+1 || other != maxLines || r.asked > 0 {
		t.Errorf("%d lines, %d messages as other, %d explanations", len(counts), other, r.asked)
	}
	l.Recent(t.Context())
	recent := l.Recent(t.Context())
	if first := recent[0]; len(recent) != MaxRecent || r.asked != MaxRecent || first.Count != 2*maxLines || first.NearMisses[0].Detail != "near steady" {
		t.Errorf("%d keys after %d explanations, the first %+v", len(recent), r.asked, first)
	}
}

func TestADeletedQueueLeavesItsCounts(t *testing.T) {
	l := NewLedger(nil)
	last := queue.Counts{Ready: 1, Delayed: 2, Unacknowledged: 3, DeadLetters: 4}
	last.Discarded[queue.Expired] = 5
	l.QueueDeleted(&topology.Queue{VHost: "/", Name: "q"}, last)
	if want := (Counts{{"/", Queue, "q", "deleted"}: 10, {"/", Queue, "q", "expired"}: 5}); !maps.Equal(l.Counts(), want) {
		t.Errorf("got %v", l.Counts())
	}
}

func TestTheLogGetsALineASecondAtMost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log bytes.Buffer
		l := NewLedger(new(routes))
		ctx, cancel := context.WithTimeout(t.Context(), 9500*time.Millisecond)
		defer cancel()
		go func() {
			for i := 0; ctx.Err() == nil; i++ {
				l.Unroutable("/", nil, []byte("steady\n"), nil)
				l.Unroutable("/", nil, fmt.Append(nil, i), nil)
				time.Sleep(time.Millisecond)
			}
		}()
		l.Log(ctx, slog.New(slog.NewTextHandler(&log, nil)))
		time.Sleep(time.Second)
		if text := log.String(); strings.Count(text, "\n") != 10 || strings.Count(text, `near_miss="near steady\n"`) != 1 {
			t.Errorf("the log is:\n%s", text)
		}
	})
}

func TestADeletedVHostLosesItsKeysAndKeepsItsCounts(t *testing.T) {
	l := NewLedger(new(routes))
	for _, vhost := range []string{"gone", "kept"} {
		l.Unroutable(vhost, []byte("x"), []byte("key"), nil)
	}
	l.ForgetKeys(func(vhost string) bool { return vhost == "kept" })
	if recent := l.Recent(t.Context()); len(recent) != 1 || recent[0].VHost != "kept" || len(l.Counts()) != 2 {
		t.Errorf("got %+v and %v", recent, l.Counts())
	}
}
