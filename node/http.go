package node

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/trefoil-mq/trefoil/httpfront/console"
)

const (
	// headerTime and idleTime bound how long a silent HTTP client keeps its connection.
	headerTime = 10 * time.Second
	idleTime   = 2 * time.Minute
	// maxHeaderBytes has room for the longest names in a path and for a proxy's cookies.
	maxHeaderBytes = 64 << 10
	// lastAnswersTime is how long a stopping node lets cancelled requests finish before it cuts them off.
	lastAnswersTime = time.Second
)

func (n *Node) serveHTTP() error {
	web, metrics := http.NewServeMux(), http.NewServeMux()
	web.HandleFunc("GET /ready", n.answerReady)
	web.HandleFunc("GET /live", answerLive)
	console.Mount(web)

	site := n.manage(web, metrics)
	n.serve(n.listeners.http, site)
	n.serve(n.listeners.https, site)
	n.serve(n.listeners.metrics, metrics)
	return nil
}

func (n *Node) serve(listener net.Listener, handler http.Handler) {
	if listener == nil {
		return
	}
	requests, cancelRequests := context.WithCancel(context.Background())
	server := &http.Server{
		Handler: handler, ReadHeaderTimeout: headerTime, IdleTimeout: idleTime, MaxHeaderBytes: maxHeaderBytes,
		BaseContext: func(net.Listener) context.Context { return requests },
		ErrorLog:    slog.NewLogLogger(n.logger.Handler(), slog.LevelWarn),
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			n.fail(fmt.Errorf("cannot serve HTTP on %s: %w", listener.Addr(), err))
		}
	}()
	n.atClose(func() error {
		cancelRequests()
		ctx, cancel := context.WithTimeout(context.Background(), lastAnswersTime)
		defer cancel()
		_ = server.Shutdown(ctx) // Close deals with what is left.
		err := server.Close()
		<-done
		return err
	})
}
