package amqp

// ImitatedVersion is the RabbitMQ whose behaviour we follow. Clients such as Celery choose features
// by product and version, so Trefoil names itself in other fields.
const ImitatedVersion = "4.2.5"
