// Package amqp holds the parts of AMQP 0-9-1 that more than one layer needs: field tables,
// message properties and reply codes. Frames and methods belong to the front end.
//
// It has no state. Decoders check every length against their input before they allocate, and no
// input makes them panic. Start at table.go.
package amqp
