// Package format numbers the formats in which nodes store data and speak to each other.
//
// A cluster works at one level, which its routing table publishes. Every node writes at that level
// and reads every lower one, so nodes of two releases can run together until the level rises.
package format

// Level is one generation of all formats. A cluster's level never falls.
type Level uint32

const (
	// First is the level of the first release.
	First Level = 1
	// Second adds the restart of a queue that has lost its copies, parked messages, keys and tenants,
	// shovels and federation, and records and settings that can grow.
	Second Level = 2

	// Highest is the last level that this release reads and writes.
	Highest = Second
)

// Known reports whether this release can read what was written at the level.
func (l Level) Known() bool { return First <= l && l <= Highest }

// Of returns the level in a protobuf field, which the first release leaves unset.
func Of(field uint32) Level { return max(Level(field), First) }
