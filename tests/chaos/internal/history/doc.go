// Package history records what clients saw and which nodes were under a fault, on one clock.
//
// A client records what it does before it sends it, and what it sees after it has read it. So an
// effect never precedes its cause, but two connections may record in another order than the
// broker acted in.
package history
