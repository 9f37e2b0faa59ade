// Package backup is the format of a backup: frames (frame.go), and the order in which a file has them (index.go).
// A node answers in the same frames. Every release reads the files of all earlier ones.
package backup
