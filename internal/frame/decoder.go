package frame

import "github.com/trefoil-mq/trefoil/internal/amqp"

// decoder reads a method's arguments in order. After a failure it returns zeros, and finish reports it.
type decoder struct {
	all    []byte
	at     int
	failed bool
	cause  error // if a table was at fault
}

func (d *decoder) take(n uint32) []byte {
	if d.failed || uint64(n) > uint64(len(d.all)-d.at) {
		d.failed = true
		return nil
	}
	start := d.at
	d.at += int(n)
	return d.all[start:d.at:d.at]
}

func (d *decoder) octet() uint8 {
	if b := d.take(1); !d.failed {
		return b[0]
	}
	return 0
}

func (d *decoder) short() uint16 {
	if b := d.take(2); !d.failed {
		return be.Uint16(b)
	}
	return 0
}

func (d *decoder) long() uint32 {
	if b := d.take(4); !d.failed {
		return be.Uint32(b)
	}
	return 0
}

func (d *decoder) longLong() uint64 {
	if b := d.take(8); !d.failed {
		return be.Uint64(b)
	}
	return 0
}

func (d *decoder) shortBytes() []byte  { return d.take(uint32(d.octet())) }
func (d *decoder) longBytes() []byte   { return d.take(d.long()) }
func (d *decoder) shortString() string { return string(d.shortBytes()) }

// bits reads consecutive flags, which share an octet from its lowest bit up.
func (d *decoder) bits(flags ...*bool) {
	octet := d.octet()
	for i, flag := range flags {
		*flag = octet&(1<<i) != 0
	}
}

func (d *decoder) table() amqp.Table {
	fields := d.longBytes()
	if len(fields) == 0 {
		return nil
	}
	table, err := amqp.DecodeTable(fields)
	d.failed, d.cause = err != nil, err
	return table
}

// skipTicket passes the reserved field that once held an access ticket.
func (d *decoder) skipTicket() { d.take(2) }

func (d *decoder) finish() error {
	if d.cause != nil {
		return Errorf(FrameError, "cannot decode %s: %v", octets(d.all), d.cause)
	}
	if d.failed || d.at != len(d.all) {
		return Errorf(FrameError, "cannot decode %s", octets(d.all))
	}
	return nil
}
