package cli

import "github.com/trefoil-mq/trefoil/node"

// protocolOptions are serve's flags for the protocols beside AMQP.
type protocolOptions struct {
	Stream           string `group:"Other protocols" env:"TREFOIL_STREAM" placeholder:"ADDR" help:"Accept the stream protocol here, such as :5552."`
	Streams          string `group:"Other protocols" env:"TREFOIL_STREAMS" placeholder:"ADDR" help:"The same over TLS, such as :5551."`
	StreamAdvertise  string `group:"Other protocols" env:"TREFOIL_STREAM_ADVERTISE" placeholder:"HOST[:PORT]" help:"Where stream clients are told to find this node. By default the host listened on, or --advertise, or the machine's name."`
	StreamsAdvertise string `group:"Other protocols" env:"TREFOIL_STREAMS_ADVERTISE" placeholder:"HOST[:PORT]" help:"The same for those with TLS."`
}

func (o protocolOptions) protocols() node.Protocols {
	listen := map[string]string{"stream": o.Stream, "streams": o.Streams}
	for flag, address := range listen {
		listen[flag] = unlessOff(address)
	}
	return node.Protocols{Listen: listen, StreamAdvertise: o.StreamAdvertise, StreamsAdvertise: o.StreamsAdvertise}
}
