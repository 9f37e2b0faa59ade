package testbed

import (
	"errors"
	"time"

	paho "github.com/eclipse/paho.mqtt.golang"
)

// mqttPatience bounds each step of an MQTT client.
const mqttPatience = time.Minute

func finish(token paho.Token) error {
	if !token.WaitTimeout(mqttPatience) {
		return errors.New("MQTT got no answer")
	}
	return token.Error()
}

// asGuest runs one request over a connection of its own to a vhost.
func (n *Node) asGuest(vhost string, request func(paho.Client) error) error {
	client := paho.NewClient(paho.NewClientOptions().AddBroker(n.Address(MQTT)).SetUsername(vhost + ":guest").SetPassword("guest"))
	if err := finish(client.Connect()); err != nil {
		return err
	}
	defer client.Disconnect(0)
	return request(client)
}

// Retain publishes a retained message over MQTT.
func (n *Node) Retain(vhost, topic, body string) error {
	return n.asGuest(vhost, func(c paho.Client) error { return finish(c.Publish(topic, 1, true, body)) })
}

// Retained returns the topic and the body of the first message that a new subscription gets.
func (n *Node) Retained(vhost, filter string) (message string, err error) {
	err = n.asGuest(vhost, func(c paho.Client) error {
		messages := make(chan string, 1)
		if err := finish(c.Subscribe(filter, 1, func(_ paho.Client, m paho.Message) { messages <- m.Topic() + " " + string(m.Payload()) })); err != nil {
			return err
		}
		select {
		case message = <-messages:
			return nil
		case <-time.After(mqttPatience):
			return errors.New("nothing is retained")
		}
	})
	return message, err
}
