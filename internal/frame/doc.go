// Package frame is the AMQP 0-9-1 wire format, for the server and for the client that links use.
//
// A Reader cuts a socket's bytes into frames, an Assembler joins frames into commands, and the
// Decode functions read a command's arguments. None of them copies a body that fits one frame, and
// each checks a length against its limit before it allocates. Malformed input gives an
// *Error with the reply code for it. Nothing here is safe for concurrent use.
//
// Read frame.go first.
package frame
