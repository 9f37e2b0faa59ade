// Package ctl takes the commands of rabbitmqctl and its siblings, carries them out through the management
// API, and answers with RabbitMQ's output and exit statuses. Read ctl.go first; commands.go lists the commands.
package ctl
