package client

import (
	"bufio"
	"context"
	"encoding/binary"
	"hash/crc32"
	"io"
	"math"
	"net"
	"time"

	"github.com/trefoil-mq/trefoil/internal/backup"
	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/link"
	"github.com/trefoil-mq/trefoil/internal/stream"
	wire "github.com/trefoil-mq/trefoil/internal/streamframe"
)

// StreamReader reads chunks from another broker, over the stream protocol. One goroutine may use it.
type StreamReader struct {
	socket       net.Conn
	in           *bufio.Reader
	stop         func() bool
	subscription uint8
}

const (
	// streamTimeout bounds the wait for a frame.
	streamTimeout = 15 * time.Second
	// streamCredit is how many chunks may be on their way.
	streamCredit = 16
)

// DialStream logs in. The reader ends with ctx.
func DialStream(ctx context.Context, uri link.URI, name string) (*StreamReader, error) {
	plain, err := (&net.Dialer{Timeout: streamTimeout}).DialContext(ctx, "tcp", uri.Address)
	if err != nil {
		return nil, err
	}
	s := &StreamReader{socket: plain, stop: context.AfterFunc(ctx, func() { plain.Close() })}
	_ = plain.SetDeadline(time.Now().Add(streamTimeout)) // It fails only on a closed socket.
	if err := s.logIn(uri, name); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func (s *StreamReader) logIn(uri link.URI, name string) error {
	socket, err := secure(s.socket, uri.TLS)
	if err != nil {
		return err
	}
	s.socket, s.in = socket, bufio.NewReader(socket)
	login := []byte("\x00" + uri.User + "\x00" + uri.Password)
	for _, request := range []wire.Writer{
		begin(wire.PeerProperties).Map(map[string]string{"product": "Trefoil", "connection_name": name}),
		begin(wire.SASLHandshake),
		begin(wire.SASLAuthenticate).Text("PLAIN").Count(len(login)).Raw(login),
	} {
		if _, err := s.call(request); err != nil {
			return err
		}
	}
	if _, err := s.await(wire.Tune); err != nil {
		return err
	}
	if err := s.send(wire.Begin(nil, wire.Tune).U32(0).U32(0)); err != nil { // Any size of frame, and no heartbeats.
		return err
	}
	_, err = s.call(begin(wire.Open).Text(uri.VHost))
	return err
}

// Close hangs up.
func (s *StreamReader) Close() {
	s.stop()
	_, _ = s.call(begin(wire.Close).Code(wire.OK).Text("done")) // It spares the broker a warning.
	s.socket.Close()
}

func begin(key wire.Key) wire.Writer { return wire.Begin(nil, key).U32(1) }

func (s *StreamReader) send(frame wire.Writer) error {
	_, err := s.socket.Write(frame.End())
	return err
}

var streamRefusals = map[wire.Code]*errs.Error{
	wire.NoStream:      errs.New(errs.NotFound, "the stream does not exist"),
	wire.NotAvailable:  errs.New(errs.Failed, "the stream is not available on that node"),
	wire.LoginRefused:  errs.New(errs.Forbidden, "the login was refused"),
	wire.VHostRefused:  errs.New(errs.Forbidden, "access to the vhost was refused"),
	wire.AccessRefused: errs.New(errs.Forbidden, "access to the stream was refused"),
}

// call returns the fields of the response that follow its code.
func (s *StreamReader) call(request wire.Writer) (*wire.Reader, error) {
	if err := s.send(request); err != nil {
		return nil, err
	}
	r, err := s.await(wire.Key(binary.BigEndian.Uint16(request.Fields()[wire.SizeBytes:])) | wire.Response)
	if err != nil {
		return nil, err
	}
	switch _, code := r.U32(), wire.Code(r.U16()); {
	case code == wire.OK:
		return r, nil
	case streamRefusals[code] != nil:
		return nil, streamRefusals[code]
	default:
		return nil, errs.New(errs.Invalid, "the broker answered with code %d of the stream protocol", code)
	}
}

// await passes over other frames.
func (s *StreamReader) await(key wire.Key) (*wire.Reader, error) {
	if s.in == nil {
		return nil, net.ErrClosed
	}
	for _ = s.socket.SetDeadline(time.Now().Add(streamTimeout)); ; {
		var size uint32
		if err := binary.Read(s.in, binary.BigEndian, &size); err != nil {
			return nil, err
		}
		if size > backup.MaxFrameBytes {
			return nil, errs.New(errs.Invalid, "the port does not speak the stream protocol")
		}
		r := &wire.Reader{Rest: make([]byte, size)}
		if _, err := io.ReadFull(s.in, r.Rest); err != nil {
			return nil, err
		}
		switch got, _ := wire.Key(r.U16()), r.U16(); got {
		case key:
			return r, nil
		case wire.Close, wire.MetadataUpdate:
			return nil, errs.New(errs.Disconnected, "the broker has ended the connection or the subscription")
		}
	}
}

// End returns the offset after a stream's last message.
func (s *StreamReader) End(name string) (uint64, error) {
	r, err := s.call(begin(wire.Stats).Text(name))
	if err != nil {
		return 0, err
	}
	for n := r.Count(wire.MaxElements); n > 0; n-- {
		if key, value := r.Text(), r.U64(); key == "committed_chunk_id" && value == math.MaxUint64 {
			return 0, nil
		}
	}
	s.subscription++
	if _, err := s.call(begin(wire.Subscribe).U8(s.subscription).Text(name).U16(wire.FromLast).U16(1).Map(nil)); err != nil {
		return 0, err
	}
	last, err := s.take()
	return last.End(), err
}

// Subscribe begins with the chunk that has an offset.
func (s *StreamReader) Subscribe(name string, from uint64) error {
	s.subscription++
	_, err := s.call(begin(wire.Subscribe).U8(s.subscription).Text(name).U16(wire.FromOffset).U64(from).U16(streamCredit).Map(nil))
	return err
}

// Next waits for a chunk.
func (s *StreamReader) Next() (stream.Chunk, error) {
	c, err := s.take()
	if err == nil {
		err = s.send(wire.Begin(nil, wire.Credit).U8(s.subscription).U16(1))
	}
	return c, err
}

func (s *StreamReader) take() (stream.Chunk, error) {
	r, err := s.await(wire.Deliver)
	if err != nil {
		return stream.Chunk{}, err
	}
	r.U8()
	c, ofMessages := r.Chunk()
	if !ofMessages || r.Failed || crc32.ChecksumIEEE(c.Data) != c.CRC {
		return c, errs.New(errs.Invalid, "the chunk at offset %d is damaged", c.First)
	}
	return c, nil
}
