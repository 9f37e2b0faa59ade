// Package diskwatch notices a disk that hangs or is very slow, and decides what its node does about that.
//
// A sick disk is the cluster's business only where others can do better. So a node compares its disk
// with its peers', whose pings describe theirs, and steps back only for two that are clearly better:
// from leading if the disk is slow, and from the cluster if it hangs. Otherwise it waits and reports.
//
// Read detector.go for the rules, then watchdog.go.
package diskwatch
