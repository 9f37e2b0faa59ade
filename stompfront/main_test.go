package stompfront_test

import (
	"bufio"
	"crypto/rand"
	"io"
	"net"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/trefoil-mq/trefoil/tests/fakenode"
	"github.com/trefoil-mq/trefoil/tests/operator"
)

// story is one test's broker. Its names begin with a word of its own, which ~ stands for.
type story struct {
	operator.Operator
	node *fakenode.Node // nil with another broker
	word string
}

// compare runs a story that RabbitMQ passes too. STOMP_BROKER names such a broker as the addresses of STOMP, AMQP and HTTP.
func compare(t *testing.T, tell func(story)) {
	if at := strings.Split(os.Getenv("STOMP_BROKER"), ","); len(at) == 3 {
		door := fakenode.Door{Protocols: map[string]string{"stomp": at[0]}, AMQP: at[1], HTTP: at[2], Dial: net.Dial}
		tell(story{Operator: operator.Guest(t, door), word: rand.Text()[:8]})
	} else {
		simulate(t, tell)
	}
}

func simulate(t *testing.T, tell func(story)) {
	fakenode.Run(t, func(t *testing.T, n *fakenode.Node) { tell(story{operator.Guest(t, n.Door), n, "x"}) })
}

func (s story) own(text string) string { return strings.ReplaceAll(text, "~", s.word) }

// frame has its command under "", its body under "=", and its headers as they were spelt.
type frame map[string]string

type client struct {
	story
	socket net.Conn
	frames chan frame
	beats  chan struct{}
}

func (s story) dial() client {
	socket, err := s.Door.Dial("tcp", s.Door.Protocols["stomp"])
	s.Check(err)
	s.T.Cleanup(func() { socket.Close() })
	c := client{s, socket, make(chan frame, 1000), make(chan struct{}, 1000)}
	go func() {
		defer close(c.frames)
		for in, f := bufio.NewReader(socket), (frame{}); ; {
			line, err := in.ReadString('\n')
			name, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), ":")
			switch _, repeated := f[name]; {
			case err != nil:
				return
			case len(f) == 0 && name == "":
				c.beats <- struct{}{}
			case len(f) == 0:
				f[""] = name
			case name == "":
				length, _ := strconv.Atoi(f["content-length"])
				body := make([]byte, length+1)
				_, _ = io.ReadFull(in, body) // The next line fails too.
				f["="] = string(body[:length])
				c.frames <- f
				f = frame{}
			case !repeated:
				f[name] = value
			}
		}
	}()
	return c
}

func (s story) connect(headers ...string) client {
	s.T.Helper()
	c := s.dial()
	c.send("CONNECT " + strings.Join(append(headers, "accept-version:1.2"), " "))
	c.expect("CONNECTED")
	return c
}

// parse reads the short form of these tests: a command, headers and perhaps =body, with spaces between them.
func parse(short string) (command string, headers []string, body string) {
	short, body, _ = strings.Cut(short, " =")
	words := strings.Fields(short)
	return words[0], words[1:], body
}

func (c client) send(all ...string) {
	var frames string
	for _, short := range all {
		command, headers, body := parse(c.own(short))
		frames += strings.Join(append([]string{command}, headers...), "\n") + "\n\n" + body + "\x00"
	}
	c.write(frames)
}

func (c client) write(bytes string) {
	_, _ = io.WriteString(c.socket, bytes) // What is awaited next tells of a failure.
}

// do waits for a receipt.
func (c client) do(all ...string) client {
	c.T.Helper()
	for _, short := range all {
		command, rest, _ := strings.Cut(short, " ")
		c.send(command + " receipt:r " + rest)
		c.expect("RECEIPT receipt-id:r")
	}
	return c
}

// expect takes a frame that has at least what the short form says.
func (c client) expect(short string) (got frame) {
	c.T.Helper()
	select {
	case got = <-c.frames:
	case <-time.After(10 * time.Second):
	}
	command, headers, body := parse(c.own(short))
	matches := got[""] == command && (body == "" || got["="] == body || command == "ERROR" && strings.Contains(got["="], body))
	for _, h := range headers {
		name, value, _ := strings.Cut(h, ":")
		matches = matches && strings.ReplaceAll(got[name], " ", "_") == value
	}
	if !matches {
		c.T.Fatalf("got %.600q, want %.600s", got, short)
	}
	return got
}

func (c client) quiet() {
	c.T.Helper()
	select {
	case f := <-c.frames:
		c.T.Fatalf("got %q, want nothing", f)
	case <-time.After(500 * time.Millisecond):
	}
}

func (c client) closed() {
	c.T.Helper()
	select {
	case f, open := <-c.frames:
		if open {
			c.T.Fatalf("got %q, want the end", f)
		}
	case <-time.After(10 * time.Second):
		c.T.Fatal("the connection is still open")
	}
}
