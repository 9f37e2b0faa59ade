// Package amqp10 is the encoding of AMQP 1.0: its types, frames and message sections, for a server and
// for a client. It has no state and is no API.
//
// Values stay encoded, as views of the bytes that they came in, so whatever is passed on keeps its type and
// its width. Decoders check every size, count and depth before they rely on it, and allocate nothing for them.
//
// Read value.go first, then codec.go and performatives.go.
package amqp10
