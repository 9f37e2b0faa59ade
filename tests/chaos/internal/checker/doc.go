// Package checker finds broken promises in a history. It is pure, and knows nothing of the broker.
//
// These are legal, and nothing else is:
//   - A publish without a confirm may be delivered or not. Once confirmed or delivered, the
//     message must stay in each of its queues until a client acknowledges it or it dies into
//     the queue's dead-letter queue.
//   - A message comes again, marked redelivered, if its consumer requeued it or lost its
//     connection. An acknowledgement sent shortly before that loss may have been lost with it.
//   - A dead letter may arrive any number of times, but at most once without the mark.
//   - A message that is replayed, shovelled or federated may arrive again only if a fault struck while it was on its way.
//   - No message comes before its delay, its TTL or its pause after a requeue has passed, whatever
//     one node's clock says. A delayed message keeps no order.
//   - Of the publishes that share a key exactly one is delivered, if any was confirmed.
//   - The first deliveries of one publisher's messages reach a consumer in order, except for
//     those that another consumer's end gave back before its client saw them.
//   - In an ordered queue that holds for each account instead, over all consumers and for repeats too:
//     a message comes only once its publisher's previous one is acknowledged, and while no other is
//     with a consumer that lives. No tenant waits with a free account while another is served on and on.
//   - The clients of an exposed node may wait, be nacked, and lose their connections to a broken
//     socket or to code 320. They may not be misrouted or get another code. The clients of every
//     other node may only pause, for less than Patience.
//   - An unanswered declare or delete may take effect or not, but alike on every node.
//
// Read checker.go first.
package checker
