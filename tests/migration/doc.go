// Package migration tests trefoil migrate, shovels and federation between a Trefoil cluster and another broker.
//
// The other broker is a second Trefoil cluster, unless TREFOIL_TEST_RABBITMQ gives the management URL of a RabbitMQ
// with the shovel and federation plugins, such as http://guest:guest@127.0.0.1:15672. Use one that holds nothing
// of value. TREFOIL_TEST_RABBITMQ_CRASH may give a shell command that kills it and starts it again.
package migration
