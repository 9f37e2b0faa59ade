// Package conformance checks, from the outside, that an AMQP 0-9-1 broker behaves like RabbitMQ 4.2.
//
// Plain "go test" builds Trefoil and runs the cases twice: on three nodes, then on one.
// To test running nodes of either broker instead, list them:
//
//	AMQP_URLS=amqp://guest:guest@127.0.0.1:5672/ go test -count=1 ./tests/conformance
//
// TREFOIL_TEST_BINARY names a ready-made binary, such as one built with -race. Set GORACE=log_path=FILE
// to collect its reports; its memory is then beyond what TestTrefoilGreedyClients... allows.
//
// The cases in trefoil_*_test.go, named TestTrefoil..., hold Trefoil to what it promises beyond
// or unlike RabbitMQ, and skip on any other broker. Every other case passes on RabbitMQ 4.2.5 with
// its default settings and the consistent-hash plugin. A new one must pass there first, and must
// not require one queue type to refuse the other's features.
//
// Cases run in parallel, use unique names and delete what they declare. Start with basics_test.go.
// The vocabulary of the cases is in fixture_test.go, assertions_test.go, messages_test.go and
// client_test.go; rawclient_test.go has a frame-level client.
package conformance
