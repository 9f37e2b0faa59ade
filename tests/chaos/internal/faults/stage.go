package faults

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/trefoil-mq/trefoil/tests/chaos/internal/history"
	"github.com/trefoil-mq/trefoil/tests/chaos/internal/netlab"
	"github.com/trefoil-mq/trefoil/tests/chaos/internal/workload"
	"github.com/trefoil-mq/trefoil/tests/internal/testbed"
)

const (
	// progress is enough confirms of the steady traffic to include each of its queues.
	progress = 100
	// patience bounds every wait. It is long because tests share their machine.
	patience = 60 * time.Second
	// longestHold outlasts a lease and its grace, so that some faults end an incarnation and some do not.
	longestHold = 5 * time.Second
)

// A Fault is one kind of harm, with its cure.
type Fault struct {
	Name   string
	Family Family
	strike func(*strike) error
}

// A Family is the faults that attack one part of a machine.
type Family string

// The families. Only Network needs a Stage with a Lab.
const (
	Process    Family = "process"
	Timing     Family = "timing" // Kills aimed at a moment, and clocks that jump.
	Network    Family = "network"
	Disk       Family = "disk"
	Membership Family = "membership"
)

// All lists every fault.
var All = []Fault{
	{"kill", Process, (*strike).killOne},
	{"kill-two", Process, (*strike).killTwo},
	{"kill-all", Process, (*strike).killAll},
	{"restart", Process, (*strike).restart},
	{"freeze", Process, (*strike).freeze},
	{"kill-declaring", Timing, (*strike).killDeclaring},
	{"kill-compacting", Timing, (*strike).killCompacting},
	{"kill-catching-up", Timing, (*strike).killCatchingUp},
	{"clock", Timing, (*strike).jumpClock},
	{"cut-node", Network, (*strike).cutNode},
	{"cut-link", Network, (*strike).cutLink},
	{"cut-direction", Network, (*strike).cutDirection},
	{"flap", Network, (*strike).flap},
	{"packet-loss", Network, (*strike).losePackets},
	{"cut-and-kill", Network, (*strike).cutAndKill},
	{"cut-long", Network, (*strike).cutLong},
	{"damage-log", Disk, (*strike).damageLog},
	{"damage-catalog", Disk, (*strike).damageCatalog},
	{"old-copy", Disk, (*strike).restoreOldCopy},
	{"hung-disk", Disk, (*strike).hangDisk},
	{"wipe", Membership, (*strike).wipe},
	{"kill-refilling", Membership, (*strike).killRefilling},
	{"drain", Membership, (*strike).drain},
}

// A Stage is what faults act on.
type Stage struct {
	Cluster *testbed.Cluster
	Lab     *netlab.Lab
	Load    *workload.Workload
	Random  *rand.Rand
}

// A strike is one occurrence of a fault.
type strike struct {
	*Stage
	name    string
	random  *rand.Rand // Its own, so that timing cannot change what later strikes draw.
	victim  *testbed.Node
	others  []*testbed.Node
	exposed []*testbed.Node
}

// Strike does a fault's harm to a node, heals it, and returns when the whole cluster works again.
func (s *Stage) Strike(name string, victim int) error {
	i := slices.IndexFunc(All, func(f Fault) bool { return f.Name == name })
	if i < 0 {
		return fmt.Errorf("no fault is named %q", name)
	}
	k := &strike{
		Stage: s, name: name, random: rand.New(rand.NewPCG(s.Random.Uint64(), 0)),
		victim: s.Cluster.Node(victim), others: slices.Delete(s.Cluster.Nodes(), victim, victim+1),
	}
	k.random.Shuffle(len(k.others), func(i, j int) { k.others[i], k.others[j] = k.others[j], k.others[i] })
	k.note("%s strikes %s", name, k.victim.Name())
	err := All[i].strike(k)
	if err == nil {
		err = k.recover()
	}
	if err != nil {
		return fmt.Errorf("%s of %s, at %s: %w", name, k.victim.Name(), s.Load.Now().Round(time.Millisecond), err)
	}
	return nil
}

// Outlive kills several nodes at once, sees all others work, and returns when the whole cluster works again.
func (s *Stage) Outlive(victims ...int) error {
	k := &strike{Stage: s, name: "kill-several", random: rand.New(rand.NewPCG(s.Random.Uint64(), 0))}
	var dead []*testbed.Node
	for _, n := range s.Cluster.Nodes() {
		if slices.Contains(victims, n.Index()) {
			dead = append(dead, n)
		} else {
			k.others = append(k.others, n)
		}
	}
	k.kill(dead...)
	err := k.hold(k.others...)
	for _, n := range dead {
		err = errors.Join(err, n.Start())
	}
	if err != nil {
		return err
	}
	return k.recover()
}

func (k *strike) recover() error {
	k.note("healed")
	nodes := k.Cluster.Nodes()
	for _, n := range nodes {
		if err := n.AwaitReady(); err != nil {
			return err
		}
	}
	if err := k.AwaitProgress(nodes...); err != nil {
		return fmt.Errorf("after the cure: %w", err)
	}
	for _, n := range k.exposed {
		k.Load.Record(history.Event{Kind: history.Restored, Node: n.Index()})
	}
	// The next fault may take any node, so each must have its votes back.
	for _, n := range nodes {
		if err := n.AwaitReplicas(); err != nil {
			return err
		}
	}
	return nil
}

// AwaitProgress waits until each of the nodes has confirmed more publishes to every busy queue.
func (s *Stage) AwaitProgress(nodes ...*testbed.Node) error {
	var before []int64
	for _, n := range nodes {
		before = append(before, s.Load.Confirms(n.Index()))
	}
	for i, n := range nodes {
		if !poll(10*time.Millisecond, func() bool { return s.Load.Confirms(n.Index()) >= before[i]+progress || !n.Running() }) {
			return fmt.Errorf("%s confirmed %d publishes in %s", n.Name(), s.Load.Confirms(n.Index())-before[i], patience)
		}
		if !n.Running() {
			return errors.Join(fmt.Errorf("%s has exited", n.Name()), n.Wait())
		}
	}
	return nil
}

// hold lets a fault last for a while, and at least until the working nodes have shown that they work.
func (k *strike) hold(working ...*testbed.Node) error {
	end := time.After(k.upTo(longestHold))
	if err := k.AwaitProgress(working...); err != nil {
		return fmt.Errorf("during the fault: %w", err)
	}
	<-end
	return nil
}

func (k *strike) expose(nodes ...*testbed.Node) {
	for _, n := range nodes {
		k.Load.Record(history.Event{Kind: history.Exposed, Node: n.Index(), Text: k.name})
	}
	k.exposed = append(k.exposed, nodes...)
}

func (k *strike) note(format string, args ...any) {
	k.Load.Record(history.Event{Kind: history.Note, Text: fmt.Sprintf(format, args...)})
}

func (k *strike) upTo(d time.Duration) time.Duration { return time.Duration(k.random.Int64N(int64(d))) }

// poll reports whether a condition came true within patience.
func poll(pause time.Duration, condition func() bool) bool {
	for deadline := time.Now().Add(patience); !condition(); time.Sleep(pause) {
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}
