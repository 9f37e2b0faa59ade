// Package vfs is the little of a file system that the queue log needs. OS is the real one; package
// crashfs is one in memory that loses power on demand.
//
// Nothing is durable until it is synced: a file's bytes and size by File.Sync, its name by FS.SyncDir.
package vfs
