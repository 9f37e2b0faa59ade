// Package streams runs RabbitMQ's Go client for streams against three real nodes, beside clients of both AMQPs.
package streams
