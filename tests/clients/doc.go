// Package clients runs unmodified client libraries against Trefoil.
//
// Start it with the script "run" in this folder, which installs Celery, pika and amqplib and sets
// the build tag "clients". Each program in scenarios/ works through a three-node cluster and has a
// node killed under it; scenarios_test.go describes how. upstream_test.go runs amqp091-go's own
// integration tests.
//
// With AMQP_URLS set to running nodes of any broker, the same work runs there and nothing is killed.
// That is how a scenario is checked against RabbitMQ.
package clients
