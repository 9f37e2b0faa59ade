// Package clock keeps the time by which queues expire and release messages, so that no one machine's
// wall clock can make that happen early.
//
// Queue time runs on the monotonic clock. Wall clocks are asked only how long the whole cluster was
// stopped: at a cold start one node takes the median of their answers, and every node that starts later
// takes the time from those that run. Nodes then follow the median of each other's queue times, which
// undoes drift and pauses. Between two that differ the earlier wins, because late does less harm than early.
//
// Queue time begins as the date, and stays so until the wall clocks are stepped. The date is then queue
// time plus a correction, which follows the median of the wall clocks. It serves only to translate
// the dates that clients give and see.
//
// Read clock.go first. One goroutine changes the clock; the rules that it applies are in agree.go.
package clock
