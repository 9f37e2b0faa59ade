package auth

import (
	"bytes"
	"errors"
	"log/slog"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/trefoil-mq/trefoil/broker/event"
	"github.com/trefoil-mq/trefoil/internal/topology"
	"github.com/trefoil-mq/trefoil/routing"
)

// The addresses are only compared, never dialled.
var here, afar = Origin{Address: netip.MustParseAddrPort("[::ffff:127.0.0.1]:1")}, Origin{Address: netip.MustParseAddrPort("192.0.2.1:1")}

func newGate(t *testing.T) (*Gate, *bytes.Buffer) {
	table, log := routing.NewTable(), new(bytes.Buffer)
	for name, password := range map[string]string{"app": "right-secret", "keyless": ""} {
		if _, err := table.Apply(topology.PutUser{User: topology.User{Name: name, Password: topology.HashPassword(password)}}); err != nil {
			t.Fatal(err)
		}
	}
	return New(table, Providers{}, slog.New(slog.NewTextHandler(log, nil)), func(event.Actor, ...event.Event) {}), log
}

func TestLogins(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gate, log := newGate(t)
		for _, c := range []struct {
			user, password string
			from           Origin
			want           error
		}{
			{"app", "right-secret", afar, nil},
			{"guest", "guest", here, nil},
			{"guest", "guest", afar, ErrNotLoopback},
			{"app", "wrong-secret", here, ErrCredentials},
			{"nobody", "", here, ErrCredentials},
			{"keyless", "", here, ErrCredentials},
		} {
			if user, err := gate.Login(t.Context(), c.user, c.password, c.from); !errors.Is(err, c.want) || (user == nil) != (err != nil) {
				t.Errorf("%+v: got %v, %v", c, user, err)
			}
		}
		if strings.Count(log.String(), "refused a login") != 4 || strings.Contains(log.String(), "secret") {
			t.Errorf("the log reads:\n%s", log)
		}
	})
}

func TestAnEmptyTableAdmitsNobody(t *testing.T) {
	if _, err := New(routing.NewTable(), Providers{}, nil, nil).Login(t.Context(), "guest", "guest", here); !errors.Is(err, ErrStarting) {
		t.Errorf("got %v", err)
	}
}

func TestFailuresAreAnsweredEverMoreSlowly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gate, _ := newGate(t)
		expect := func(password string, want time.Duration) {
			t.Helper()
			start := time.Now()
			_, _ = gate.Login(t.Context(), "app", password, afar)
			if took := time.Since(start); took != want {
				t.Fatalf("the answer took %v, want %v", took, want)
			}
		}
		for _, milliseconds := range []int{50, 100, 200, 400, 800, 1600, 2000, 2000} {
			expect("wrong", time.Duration(milliseconds)*time.Millisecond)
		}
		expect("right-secret", 0)
		time.Sleep(forgetAfter)
		expect("wrong", firstDelay)
	})
}

func TestGuessingInParallelGainsLittle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gate, _ := newGate(t)
		var checked atomic.Int32
		var guesses sync.WaitGroup
		for range 500 {
			guesses.Go(func() {
				if _, err := gate.Login(t.Context(), "app", "wrong", afar); errors.Is(err, ErrCredentials) {
					checked.Add(1)
				}
			})
			synctest.Wait()
		}
		if _, err := gate.Login(t.Context(), "app", "right-secret", here); err != nil {
			t.Errorf("the user is locked out at another address: %v", err)
		}
		guesses.Wait()
		if want := int32(freeFailures + 1 + longestDelay/turnInterval); checked.Load() != want {
			t.Errorf("%d guesses were checked, want %d", checked.Load(), want)
		}
	})
}

func TestABusyClientRecoversFromItsFailures(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gate, _ := newGate(t)
		for range freeFailures {
			_, _ = gate.Login(t.Context(), "app", "wrong", afar)
		}
		var logins sync.WaitGroup
		for start := time.Now(); time.Since(start) < 2*forgetAfter; time.Sleep(turnInterval / 4) {
			forgotten := time.Since(start) > forgetAfter
			logins.Go(func() {
				if _, err := gate.Login(t.Context(), "app", "right-secret", afar); err != nil && forgotten {
					t.Error(err)
				}
			})
		}
		logins.Wait()
	})
}
