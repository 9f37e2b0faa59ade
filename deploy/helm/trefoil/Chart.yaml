apiVersion: v2
name: trefoil
description: A clustered message broker for RabbitMQ's clients
type: application
version: 0.1.0
kubeVersion: ">=1.27.0-0"
