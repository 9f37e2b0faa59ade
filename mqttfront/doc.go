// Package mqttfront serves MQTT 3.1, 3.1.1 and 5, on a topic exchange as RabbitMQ does. It is no API.
//
// One goroutine reads a connection and does its requests in order. Deliveries are pulled by the core's wake functions.
// A session has no state on any node. It is its queues and their bindings (session.go), and what QoS 2 must remember
// (records.go), so it follows its client to any node.
//
// Read connection.go first, then publish.go and deliver.go.
package mqttfront
