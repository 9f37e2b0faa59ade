// Package segments keeps the chunks of a node's streams in files.
//
// It knows nothing of what is committed: the caller says where chunks go and how long a segment is, and
// writes again after a crash whatever it had not synced. So a start reads nothing but the directory.
// Every chunk is checked when it is read. No file stays open, except from a write to the next sync.
//
// Read files.go first.
package segments
