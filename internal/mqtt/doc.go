// Package mqtt is the packets of MQTT 3.1, 3.1.1 and 5, as a server reads and writes them. It is no API.
//
// Decoding checks all that the standards ask a receiver to check, and returns views of its input. Eclipse Paho's
// codecs are for clients: each knows one version, copies every packet, and checks little. Read packet.go first.
package mqtt
