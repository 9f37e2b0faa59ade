// Package metrics serves Prometheus metrics: under RabbitMQ's names wherever it has one, so that its
// dashboards and alerts work, and under trefoil_ otherwise.
//
// Each node reports itself, and each queue is reported by one node, so series add up over the
// cluster. Values are read when a scrape asks, and a scrape wakes no queue.
//
// Read metrics.go, then the tables in node.go and queues.go.
package metrics
