// Package features tests delays, retries, deduplication, browsing, replay and the ledger of
// discards, through AMQP and HTTP, on one three-node cluster of the built binary.
package features
