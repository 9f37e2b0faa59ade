// Package stream is the vocabulary of streams: the bytes of their entries and chunks, which part of them
// a replica holds, and where a reader stands. It has no state and is no API.
//
// A stream is a series of segments, a segment a run of chunks, and a chunk a run of entries. All replicas
// write the same bytes at the same positions, so a reader can go on at any of them. Read chunk.go first.
package stream
