package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/trefoil-mq/trefoil/cmd/internal/migrate"
)

// otherPassVariable has no flag, since a command line is visible to every user of the machine.
const otherPassVariable = "TREFOIL_MIGRATE_PASSWORD"

type migrateCommand struct {
	From       string `xor:"direction" required:"" placeholder:"URL" help:"Move here from the broker with this management API, such as http://admin@rabbitmq:15672."`
	To         string `xor:"direction" required:"" placeholder:"URL" help:"Move from here back to the RabbitMQ with this management API."`
	FromAMQP   string `name:"from-amqp" placeholder:"ADDR" help:"AMQP address of the source, if it is not the API's host with the port that the API names."`
	FromStream string `placeholder:"ADDR" help:"The same for its stream protocol, on a node that has a replica of each stream."`
	ToAMQP     string `name:"to-amqp" placeholder:"ADDR" help:"AMQP address of the RabbitMQ of --to."`

	Vhost []string `sep:"none" placeholder:"NAME" help:"Only this virtual host. May be repeated."`
	Queue []string `sep:"none" placeholder:"NAME" help:"Only the messages of this queue, with the definitions of its vhost. May be repeated."`

	DryRun   bool          `help:"Only report."`
	Yes      bool          `help:"Do not ask."`
	Follow   bool          `help:"Go on until the publishers have moved."`
	Quiet    time.Duration `default:"30s" placeholder:"TIME" help:"With --follow, for how long no message must have come (${default})."`
	Patience time.Duration `default:"2m" placeholder:"TIME" help:"How long to wait for a broker that has gone away (${default})."`
	remote
}

func (migrateCommand) Help() string {
	return `It reports and asks first. A message leaves its source only after the destination has confirmed it, so the command
can be interrupted and run again. It exits with a non-zero status if any message is left.

Both logins must be administrators. A URL without a password takes it from ` + otherPassVariable + `, or asks.

Examples:

	trefoil migrate --from http://admin@rabbitmq:15672 --dry-run
	trefoil migrate --from http://admin@rabbitmq:15672 --vhost shop --follow
	trefoil migrate --to http://admin@rabbitmq:15672`
}

func (c *migrateCommand) Run(ctx context.Context) error {
	options, err := c.options(ctx)
	if err != nil {
		return err
	}
	plan, err := migrate.Survey(ctx, options)
	if err != nil {
		return err
	}
	if printPlan(plan); c.DryRun {
		_, err := fmt.Println("Nothing was changed.")
		return err
	}
	if !c.Yes {
		if err := confirm(ctx, "Go ahead?"); err != nil {
			return err
		}
	}
	if err := plan.Import(ctx); err != nil {
		return fmt.Errorf("import the definitions: %w", err)
	}
	fmt.Printf("Imported the definitions. Changes: %d.\n", plan.Definitions.Changed)
	stop := showMigration(plan)
	outcomes, err := plan.Run(ctx)
	if stop(); outcomes == nil && err != nil {
		return err
	}
	return errors.Join(printOutcomes(outcomes), err)
}

func (c *migrateCommand) options(ctx context.Context) (migrate.Options, error) {
	o := migrate.Options{ToRabbitMQ: c.To != "", StreamAddress: c.FromStream, VHosts: c.Vhost, Queues: c.Queue, Follow: c.Follow, Quiet: c.Quiet, Patience: c.Patience}
	flag, address := "--from", c.From
	if o.ToRabbitMQ {
		flag, address = "--to", c.To
	} else if c.ToAMQP != "" {
		return o, errors.New("--to-amqp goes with --to: messages reach this cluster through --node")
	}
	other, err := c.otherBroker(ctx, flag, address)
	if err != nil {
		return o, err
	}
	if o.Source, o.Destination, err = asBrokers(other, &c.remote); err != nil {
		return o, err
	}
	if o.ToRabbitMQ {
		o.Source, o.Destination = o.Destination, o.Source
	}
	o.Source.AMQP, o.Source.AMQPFlag, o.Destination.AMQP, o.Destination.AMQPFlag = c.FromAMQP, "--from-amqp", c.ToAMQP, "--to-amqp"
	return o, nil
}

// otherBroker never quotes the URL, which may hold a password.
func (c *migrateCommand) otherBroker(ctx context.Context, flag, address string) (*remote, error) {
	if address = strings.TrimSpace(address); !strings.Contains(address, "://") {
		address = "http://" + address
	}
	u, err := url.Parse(address)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" || strings.Contains(u.EscapedPath()+u.RawQuery+u.Fragment, "@") {
		return nil, fmt.Errorf("%s is not the URL of a management API: write it like http://user@host:15672, and percent-encode each / ? # @ %% of a password", flag)
	}
	password, given := u.User.Password()
	other := &remote{User: cmp.Or(u.User.Username(), "guest"), Password: cmp.Or(password, strings.TrimRight(os.Getenv(otherPassVariable), "\r\n"))}
	switch {
	case given || other.Password != "":
	case u.User == nil:
		other.Password = "guest"
	default:
		if other.Password, err = askSecret(ctx, fmt.Sprintf("Password of %s at %s: ", printable(other.User), u.Host)); err != nil {
			return nil, fmt.Errorf("%s has no password: %w: set %s", flag, err, otherPassVariable)
		}
	}
	// An address that was copied from the browser ends in a page of the console.
	u.User, u.Fragment, u.RawFragment, u.RawQuery = nil, "", "", ""
	other.endpoint = endpoint{Node: strings.TrimSuffix(strings.TrimRight(u.String(), "/"), "/api"), CACert: c.CACert, Timeout: c.Timeout, flag: flag}
	return other, nil
}

func asBrokers(a, b *remote) (_, _ *migrate.Broker, err error) {
	var brokers [2]*migrate.Broker
	for i, r := range []*remote{a, b} {
		request, err := newRequest(context.Background(), "GET", baseURL(r.addresses()[0]), nil)
		if err = cmp.Or(err, r.makeClient()); err != nil {
			return nil, nil, err
		}
		login := cmp.Or(request.URL.User, r.login())
		password, _ := login.Password()
		brokers[i] = &migrate.Broker{
			URL: request.URL, User: login.Username(), Password: password, Authorities: r.CACert,
			Call: func(ctx context.Context, method string, names []string, query string, body []byte) ([]byte, error) {
				return r.call(ctx, method, strings.TrimSuffix(apiPath(names...)+"?"+query, "?"), body)
			},
		}
	}
	return brokers[0], brokers[1], nil
}
