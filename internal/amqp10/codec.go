package amqp10

import (
	"fmt"
	"math"
)

// codec reads or writes the fields of a list. Each type names its fields once, in order, for both directions.
// Reading leaves a field that is null as it was, so the caller sets the defaults first.
type codec struct {
	reading bool
	from    elements
	err     error

	to      []byte
	list    open
	written int // fields, of which those after list.count are null
	end     int // of the last that is not
}

// Optional is a number that may be absent.
type Optional struct {
	Set   bool
	Value uint32
}

// Some returns a number that is present.
func Some(n uint32) Optional { return Optional{true, n} }

func reader(list Value) codec {
	if list.Kind() != KindList {
		return codec{reading: true, err: fmt.Errorf("it is not a list")}
	}
	return codec{reading: true, from: list.elements()}
}

func writer(dst []byte, d Descriptor) (c codec) {
	c.to, c.list = beginCompound(appendDescriptor(dst, d), codeList8)
	c.end = len(c.to)
	return c
}

// finish leaves out the nulls at the end.
func (c *codec) finish() []byte { return c.list.end(c.to[:c.end]) }

// wrote follows each field.
func (c *codec) wrote(null bool) {
	if c.written++; null {
		c.to = append(c.to, codeNull)
	} else {
		c.list.count, c.end = c.written, len(c.to)
	}
}

// read reports false for a null, and for a value of the wrong kind. A kind of zero is any.
func (c *codec) read(name string, kind Kind, required bool) (Value, bool) {
	v, _ := c.from.next(0) // Decode has checked it.
	switch {
	case c.err != nil:
	case v.IsNull() && required:
		c.err = fmt.Errorf("its field %s is missing", name)
	case !v.IsNull() && kind != 0 && v.Kind() != kind:
		c.err = fmt.Errorf("its field %s has the wrong type", name)
	}
	return v, c.err == nil && !v.IsNull()
}

// skip passes fields that we neither set nor look at.
func (c *codec) skip(fields int) {
	for range fields {
		if c.reading {
			c.read("", 0, false)
		} else {
			c.wrote(true)
		}
	}
}

func (c *codec) value(name string, kind Kind, field *Value) {
	if !c.reading {
		if !field.IsNull() {
			c.to = field.Append(c.to)
		}
		c.wrote(field.IsNull())
	} else if v, ok := c.read(name, kind, false); ok {
		*field = v
	}
}

func (c *codec) text(name string, code byte, required bool, field *string) {
	if !c.reading {
		null := *field == "" && !required
		if !null {
			c.to = sized(code, []byte(*field)).Append(c.to)
		}
		c.wrote(null)
	} else if v, ok := c.read(name, kinds[code], required); ok {
		*field = v.Text()
	}
}

func (c *codec) bool(name string, field *bool) {
	if !c.reading {
		c.to = Bool(*field).Append(c.to)
		c.wrote(false)
	} else if v, ok := c.read(name, KindBool, false); ok {
		*field = v.Bool()
	}
}

// flag is a bool that is left out while it is false.
func (c *codec) flag(name string, field *bool) {
	if c.reading || *field {
		c.bool(name, field)
	} else {
		c.wrote(true)
	}
}

// unsigned takes the code of the full width.
func unsigned[T ~uint8 | uint16 | uint32 | uint64](c *codec, name string, code byte, required bool, field *T) (present bool) {
	if c.reading {
		v, ok := c.read(name, kinds[code], required)
		if ok {
			*field = T(number(v.data))
		}
		return ok
	}
	if code == codeUint && *field <= math.MaxUint8 {
		code = codeUint8
	}
	c.to = appendNumber(append(c.to, code), uint64(*field), int(fixedWidths[code>>4]))
	c.wrote(false)
	return true
}

func (c *codec) uint(name string, required bool, field *uint32) {
	unsigned(c, name, codeUint, required, field)
}

func (c *codec) optional(name string, field *Optional) {
	if c.reading || field.Set {
		field.Set = unsigned(c, name, codeUint, false, &field.Value)
	} else {
		c.wrote(true)
	}
}

func (c *codec) error(field **Error) {
	v := (*field).Value()
	if c.value("error", KindList, &v); c.reading {
		*field = ErrorOf(v)
	}
}
