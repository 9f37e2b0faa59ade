package front

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/coder/websocket"

	"github.com/trefoil-mq/trefoil/broker/auth"
	"github.com/trefoil-mq/trefoil/internal/logging"
)

// Web describes a protocol over WebSockets.
type Web struct {
	// Subprotocols are offered in this order. With Required, a client must ask for one.
	Subprotocols []string
	Required     bool
	// Cut takes the next message from whole frames of the protocol, and says whether it is text.
	Cut func(frames []byte) (size int, text bool)
}

const (
	webPath = "/ws"
	// maxWebHeaders bounds the request that opens a WebSocket, in bytes.
	maxWebHeaders = 64 << 10
	// webCloseTimeout is how long a client has to answer the close of its WebSocket.
	webCloseTimeout = 500 * time.Millisecond
)

// webListener yields the WebSockets that clients open on a listener.
type webListener struct {
	net.Listener
	web      *Web
	origins  []string
	logger   *slog.Logger
	refusals logging.Throttle[struct{}]
	server   http.Server
	opened   chan net.Conn
	closed   chan struct{}
	close    func() error
}

type socketKey struct{}

// Listen serves the protocol at /ws. Pages of the origins may use it, besides those of its own host.
func (w *Web) Listen(inner net.Listener, origins []string, logger *slog.Logger) net.Listener {
	l := &webListener{Listener: inner, web: w, origins: origins, logger: logger, opened: make(chan net.Conn), closed: make(chan struct{})}
	l.refusals.Burst, l.refusals.Interval = loggedRefusals, time.Minute
	l.server = http.Server{
		Handler: l, ReadHeaderTimeout: handshakeTimeout, ReadTimeout: handshakeTimeout, WriteTimeout: handshakeTimeout, MaxHeaderBytes: maxWebHeaders,
		ErrorLog: slog.NewLogLogger(logger.Handler(), slog.LevelDebug), Protocols: new(http.Protocols),
		ConnContext: func(ctx context.Context, socket net.Conn) context.Context {
			return context.WithValue(ctx, socketKey{}, socket)
		},
	}
	l.server.Protocols.SetHTTP1(true)
	var serving sync.WaitGroup
	serving.Go(func() { _ = l.server.Serve(inner) }) // It ends with Close.
	l.close = sync.OnceValue(func() error {
		close(l.closed)
		defer serving.Wait()
		return l.server.Close()
	})
	return l
}

func (l *webListener) Accept() (net.Conn, error) {
	select {
	case socket := <-l.opened:
		return socket, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *webListener) Close() error { return l.close() }

func (l *webListener) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	peer, _ := netip.ParseAddrPort(r.RemoteAddr)
	from := netip.AddrPortFrom(auth.ClientOf(r).Addr(), peer.Port())
	if status, reason := l.refusal(r, from.Addr()); status != 0 {
		if l.refusals.Allow(struct{}{}) && status != http.StatusNotFound {
			l.logger.Info("refused a WebSocket", "client", r.RemoteAddr, "reason", reason)
		}
		w.Header().Set("Connection", "close")
		http.Error(w, reason, status)
		return
	}
	ws, err := websocket.Accept(w, r, &websocket.AcceptOptions{Subprotocols: l.web.Subprotocols, InsecureSkipVerify: true}) // refusal has checked the origin.
	if err != nil {
		return
	}
	ws.SetReadLimit(-1) // Messages are read as a stream, and the protocol bounds its frames.
	raw, _ := r.Context().Value(socketKey{}).(net.Conn)
	var socket net.Conn = &webSocket{Conn: raw, ws: ws, web: l.web, from: from}
	if r.TLS != nil {
		socket = secureWebSocket{socket, *r.TLS}
	}
	select {
	case l.opened <- socket:
	case <-l.closed:
		_ = ws.CloseNow() // Nobody is left to tell.
	}
}

func (l *webListener) refusal(r *http.Request, from netip.Addr) (status int, reason string) {
	asked := strings.FieldsFunc(strings.Join(r.Header.Values("Sec-WebSocket-Protocol"), ","), func(r rune) bool { return r == ',' || r == ' ' })
	switch origin := r.Header.Get("Origin"); {
	case r.URL.Path != webPath:
		return http.StatusNotFound, "the WebSocket is at " + webPath
	case origin != "" && !l.trusts(origin, r.Host, from):
		return http.StatusForbidden, fmt.Sprintf("pages of %.200q may not connect: add that to --web-origins", origin)
	case l.web.Required && !slices.ContainsFunc(asked, func(name string) bool { return slices.Contains(l.web.Subprotocols, name) }):
		return http.StatusBadRequest, "ask for the subprotocol " + l.web.Subprotocols[0]
	}
	return 0, ""
}

// trusts allows a page of the host that was dialled, on any port. On loopback, where guest may log in, any site
// can make its name that host's, so only the names of loopback count there.
func (l *webListener) trusts(origin, dialled string, from netip.Addr) bool {
	if slices.ContainsFunc(l.origins, func(pattern string) bool { return originMatches(pattern, origin) }) {
		return true
	}
	page, err := url.Parse(origin)
	if err != nil || page.Hostname() == "" {
		return false
	}
	if host := (&url.URL{Host: dialled}).Hostname(); !from.Unmap().IsLoopback() {
		return strings.EqualFold(page.Hostname(), host)
	}
	address, _ := netip.ParseAddr(page.Hostname())
	return address.IsLoopback() || strings.EqualFold(page.Hostname(), "localhost")
}

func originMatches(pattern, origin string) bool {
	before, after, wild := strings.Cut(pattern, "*")
	if origin = strings.ToLower(origin); !wild {
		return pattern == origin
	}
	return len(origin) > len(before)+len(after) && strings.HasPrefix(origin, before) && strings.HasSuffix(origin, after)
}

// ParseOrigin brings what a person wrote into the form in which browsers send it. The host may begin with *. for any subdomain.
func ParseOrigin(text string) (string, error) {
	if text = strings.ToLower(strings.TrimSpace(text)); text == "*" {
		return text, nil
	}
	u, err := url.Parse(text)
	if err != nil || u.Scheme == "" || u.Host == "" || strings.Trim(u.Path, "/") != "" || strings.Contains(strings.TrimPrefix(u.Host, "*."), "*") {
		return "", fmt.Errorf("%q is no origin: write it like https://app.example.com, https://*.example.com:8443 or *", text)
	}
	return u.Scheme + "://" + strings.TrimSuffix(u.Host, map[string]string{"http": ":80", "https": ":443"}[u.Scheme]), nil
}

// webSocket is the bytes of a WebSocket's messages, of either type.
type webSocket struct {
	net.Conn
	ws      *websocket.Conn
	web     *Web
	from    netip.AddrPort
	message io.Reader
}

type secureWebSocket struct {
	net.Conn
	state tls.ConnectionState
}

func (s secureWebSocket) ConnectionState() tls.ConnectionState { return s.state }

func (s *webSocket) RemoteAddr() net.Addr { return net.TCPAddrFromAddrPort(s.from) }

// SetReadDeadline does nothing, since a read that is interrupted would end the WebSocket.
func (*webSocket) SetReadDeadline(time.Time) error { return nil }

func (s *webSocket) Read(p []byte) (n int, err error) {
	if s.message == nil {
		if _, s.message, err = s.ws.Reader(context.Background()); err != nil {
			return 0, err
		}
	}
	if n, err = s.message.Read(p); errors.Is(err, io.EOF) {
		s.message, err = nil, nil
	}
	return n, err
}

func (s *webSocket) Write(frames []byte) (written int, _ error) {
	for written < len(frames) {
		size, text := s.web.Cut(frames[written:])
		kind := websocket.MessageBinary
		if text {
			kind = websocket.MessageText
		}
		if err := s.ws.Write(context.Background(), kind, frames[written:written+size]); err != nil {
			return written, err
		}
		written += size
	}
	return written, nil
}

func (s *webSocket) Close() error {
	defer time.AfterFunc(webCloseTimeout, func() { s.Conn.Close() }).Stop()
	return s.ws.Close(websocket.StatusNormalClosure, "")
}

// OverWeb reports whether the client came through a WebSocket.
func (c *Conn) OverWeb() bool {
	switch c.socket.(type) {
	case *webSocket, secureWebSocket:
		return true
	}
	return false
}
