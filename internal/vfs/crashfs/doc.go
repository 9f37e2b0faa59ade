// Package crashfs is a file system in memory for tests of durability. Killing a process leaves the page
// cache intact, so only a simulated power cut shows whether the syncs are in the right places.
//
// Crash keeps what was synced. Of the rest, each sector of 512 bytes independently holds any one of the
// versions it has had since, so writes are dropped, torn and reordered; a file has its old or its new size;
// and each creation, rename or removal since the last SyncDir happened or did not.
//
// One mutex guards a whole disk. Give each node of a test cluster its own. Read crashfs.go first.
package crashfs
