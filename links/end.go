package links

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"

	"github.com/trefoil-mq/trefoil/broker"
	"github.com/trefoil-mq/trefoil/broker/auth"
	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/link"
	"github.com/trefoil-mq/trefoil/internal/scope"
	"github.com/trefoil-mq/trefoil/internal/topology"
	"github.com/trefoil-mq/trefoil/links/client"
	"github.com/trefoil-mq/trefoil/links/transfer"
)

// end is a connection to one vhost, of this cluster or of another broker. It first declares, and then becomes
// a source or a destination, whose Close is its own.
type end interface {
	DeclareQueue(context.Context, broker.QueueDeclaration) (broker.QueueStatus, error)
	InspectQueue(ctx context.Context, name string) (broker.QueueStatus, error)
	DeleteQueue(ctx context.Context, name string, ifUnused, ifEmpty bool) (uint64, error)
	DeclareExchange(context.Context, topology.Exchange) error
	InspectExchange(ctx context.Context, name string) error
	DeleteExchange(ctx context.Context, name string, ifUnused bool) error
	Bind(context.Context, topology.Binding) error
	Unbind(context.Context, topology.Binding) error
	ClusterName() string
	Close(context.Context)

	consume(ctx context.Context, how client.Consumption, wake func()) (source, error)
	// With mandatory, a message that reaches no queue is a failure.
	publish(ctx context.Context, mandatory bool, wake func()) (transfer.Destination, error)
}

// source is one that can be told to take no more for a while.
type source interface {
	transfer.Source
	Pause(bool)
}

type remoteEnd struct{ *client.Conn }

func (e remoteEnd) consume(ctx context.Context, how client.Consumption, wake func()) (source, error) {
	return e.Consume(ctx, how, wake)
}

func (e remoteEnd) publish(ctx context.Context, mandatory bool, wake func()) (transfer.Destination, error) {
	return e.Publish(ctx, mandatory, wake)
}

// openEnd connects to one of the URIs, and has prepare make a source or a destination of it.
func openEnd[T any](ctx context.Context, r *runner, uris []link.URI, vouched bool, prepare func(end, link.URI) (T, error)) (prepared T, err error) {
	e, uri, err := r.connect(ctx, uris, vouched)
	if err != nil {
		return prepared, err
	}
	if prepared, err = prepare(e, uri); err != nil {
		e.Close(r.ctx)
	}
	return prepared, err
}

// connect tries the URIs in random order. With vouched, a local end may publish under any user's id.
func (r *runner) connect(ctx context.Context, uris []link.URI, vouched bool) (e end, uri link.URI, err error) {
	for _, i := range rand.Perm(len(uris)) {
		if uri = uris[i]; uri.Local() {
			e, err = r.connectLocally(ctx, uri.VHost, vouched)
		} else {
			e, err = r.dial(ctx, uri)
		}
		if err == nil {
			return e, uri, nil
		}
	}
	return nil, uri, fmt.Errorf("cannot connect to %s: %w", uri, err)
}

var errGuest = errs.New(errs.Forbidden, "only an administrator's link may log in as guest from loopback: name another user in the URI")

func (r *runner) dial(ctx context.Context, uri link.URI) (end, error) {
	conn, err := client.Dial(ctx, uri, r.title(), r.dialer(uri))
	return remoteEnd{conn}, err
}

// dialer keeps a link from being a way around the rule that only this machine's own users can be guest.
func (r *runner) dialer(uri link.URI) client.DialFunc {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		dial := r.supervisor.config.Dial
		if dial == nil {
			dial = new(net.Dialer).DialContext
		}
		socket, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		from, _ := netip.ParseAddrPort(socket.LocalAddr().String())
		if (uri.User == topology.GuestName || uri.SASL != "plain") && !uri.External && from.Addr().Unmap().IsLoopback() && !r.byAdministrator() {
			return nil, errors.Join(errGuest, socket.Close())
		}
		return socket, nil
	}
}

func (r *runner) byAdministrator() bool {
	author, err := r.author()
	return err == nil && author.Has(auth.Administrator)
}

// author returns whose rights a local end has. A link that came with the cluster's definitions has them all.
func (r *runner) author() (*auth.Principal, error) {
	p := r.parameter
	if p.Author == "" {
		everything := auth.Identity{Scopes: scope.Set{Tags: auth.Administrator.Tags()}}
		for right := range scope.Rights {
			everything.Scopes.Grants = append(everything.Scopes.Grants, scope.Grant{Right: right, VHost: "*", Name: "*", Key: "*"})
		}
		return auth.Vouched(everything), nil
	}
	user := r.supervisor.config.Table.User(p.Author)
	if user == nil || user.Created != p.AuthorCreated {
		return nil, errs.New(errs.Forbidden, "user '%s', whose rights it had, is deleted: save the %s again as another user", p.Author, p.Component)
	}
	return auth.Of(user), nil
}

// ensureQueue declares a queue only if it is missing, so that one with other arguments is used as it is.
func ensureQueue(ctx context.Context, e end, d broker.QueueDeclaration) (broker.QueueStatus, error) {
	status, err := e.InspectQueue(ctx, d.Name)
	if errs.KindOf(err) == errs.NotFound {
		return e.DeclareQueue(ctx, d)
	}
	return status, err
}

func hasExchange(ctx context.Context, e end, name string) (bool, error) {
	err := e.InspectExchange(ctx, name)
	if errs.KindOf(err) == errs.NotFound {
		return false, nil
	}
	return err == nil, err
}
