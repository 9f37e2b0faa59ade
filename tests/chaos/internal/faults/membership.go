package faults

import (
	"os"
	"time"

	"github.com/trefoil-mq/trefoil/tests/internal/testbed"
)

func (k *strike) wipe() error {
	k.kill(k.victim)
	if err := os.RemoveAll(k.victim.DataDir()); err != nil {
		return err
	}
	return k.startAndWait()
}

// killRefilling kills any node while an emptied one is taking the place of its former self.
func (k *strike) killRefilling() error {
	if err := k.wipe(); err != nil {
		return err
	}
	time.Sleep(k.upTo(time.Second))
	second := k.Cluster.Node(k.random.IntN(len(k.others) + 1))
	if second != k.victim {
		k.expose(k.others...) // Two of three are out.
	}
	k.note("killing %s", second.Name())
	k.kill(second)
	time.Sleep(k.upTo(time.Second))
	return second.Start()
}

// drain is an operator's maintenance, from start to end.
func (k *strike) drain() error {
	k.expose(k.victim)
	if err := Operate(k.others[0], "drain", k.victim); err != nil {
		return err
	}
	if err := k.restart(); err != nil {
		return err
	}
	return Operate(k.others[1], "resume", k.victim)
}

// Operate runs drain, resume or remove on a member, through another node.
func Operate(through *testbed.Node, verb string, member *testbed.Node) error {
	_, err := through.Run(verb, member.Name(), "--node", through.Address(testbed.HTTP))
	return err
}
