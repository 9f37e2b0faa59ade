// Package bench measures an AMQP 0-9-1 broker with persistent, confirmed publishes and singly
// acknowledged deliveries. Keys apart, it uses nothing that is particular to Trefoil.
//
// It promises that a run gives figures only if every confirmed message arrived intact, as often as it
// was routed, and that it deletes the queues and the exchange that it made. Read run.go first.
package bench
