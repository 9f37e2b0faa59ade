package stompfront

import (
	"cmp"
	"errors"
	"strings"

	"github.com/trefoil-mq/trefoil/broker"
	"github.com/trefoil-mq/trefoil/internal/message"
	"github.com/trefoil-mq/trefoil/internal/stomp"
)

// transaction is what a client has sent and settled under one name. As in AMQP, a commit is not atomic across queues.
type transaction struct {
	sends       []heldSend
	settlements []settlement
	bytes       int
}

type heldSend struct {
	*broker.Publication
	owed receipt
}

const (
	// maxTransactions bounds those that a connection has open.
	maxTransactions = 1024
	// heldOverhead is what a settlement or a receipt counts against the limit on their bytes.
	heldOverhead = 64 + maxReceipt
)

// transactionOf returns nil for a frame that names none.
func (c *connection) transactionOf(f *stomp.Frame) (*transaction, error) {
	name, named := f.Lookup("transaction")
	switch {
	case !named:
		return nil, nil //nolint:nilnil // Most frames have none.
	case c.transactions[name] == nil:
		return nil, mistakef("Bad transaction", "Invalid transaction identifier: %.300q", name)
	}
	return c.transactions[name], nil
}

func missingTransaction(f *stomp.Frame) error {
	return mistakef("Missing transaction", "%q must include a 'transaction' header", f.Command)
}

func (c *connection) begin(f *stomp.Frame) error {
	switch name, named := f.Lookup("transaction"); {
	case !named:
		return missingTransaction(f)
	case c.transactions[name] != nil || len(name) > maxReceipt:
		return mistakef("Bad transaction", "The transaction %.300q has begun already, or its name has more than %d bytes.", name, maxReceipt)
	case len(c.transactions) >= maxTransactions:
		return fatalf("Bad transaction", "A connection may have at most %d open transactions.", maxTransactions)
	case c.transactions == nil:
		c.transactions = map[string]*transaction{strings.Clone(name): {}}
	default:
		c.transactions[strings.Clone(name)] = new(transaction)
	}
	return nil
}

func (c *connection) holdBack(tx *transaction, m *message.Message, owed receipt) error {
	prepared, err := c.receipts.Prepare(m)
	for errors.Is(err, broker.ErrBlocked) {
		if err = c.receipts.AwaitReady(); err == nil {
			prepared, err = c.receipts.Prepare(m)
		}
	}
	if err != nil {
		return err
	}
	tx.sends = append(tx.sends, heldSend{prepared, receipt{owed.id, true}})
	return c.charge(tx, prepared.Memory())
}

func (c *connection) charge(tx *transaction, bytes int) error {
	tx.bytes += bytes + heldOverhead
	if c.Load.AddUncommitted(bytes + heldOverhead); c.Load.Uncommitted() > c.BufferLimit() {
		return fatalf("Bad transaction", "The open transactions may hold at most %d bytes.", c.BufferLimit())
	}
	return nil
}

func (c *connection) end(f *stomp.Frame) (*transaction, error) {
	tx, err := c.transactionOf(f)
	if tx == nil {
		return nil, cmp.Or(err, missingTransaction(f))
	}
	delete(c.transactions, f.Get("transaction"))
	c.Load.AddUncommitted(-tx.bytes)
	return tx, nil
}

func (c *connection) abort(f *stomp.Frame) error {
	_, err := c.end(f)
	return err
}

func (c *connection) abortAll() { c.Load.AddUncommitted(-c.Load.Uncommitted()) }

// commit settles only once its messages are stored, so that work which is passed on cannot be lost between the two.
func (c *connection) commit(f *stomp.Frame) error {
	tx, err := c.end(f)
	if err == nil && len(tx.sends) > 0 {
		err = c.receipts.AwaitReady()
	}
	for i := 0; err == nil && i < len(tx.sends); i++ {
		err = c.receipts.Recheck(tx.sends[i].Publication)
	}
	for i := 0; err == nil && i < len(tx.sends); i++ {
		err = c.receipts.PublishPrepared(tx.sends[i].Publication, broker.SendOptions{Confirm: true}, &tx.sends[i].owed)
	}
	if err == nil && len(tx.sends) > 0 && len(tx.settlements) > 0 {
		err = c.receipts.AwaitAll()
	}
	for i := 0; err == nil && !c.Closing() && i < len(tx.settlements); i++ {
		tx.settlements[i].apply(&c.settlements)
	}
	return err
}
