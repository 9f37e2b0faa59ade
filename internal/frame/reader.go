package frame

import "github.com/trefoil-mq/trefoil/internal/input"

// Reader parses frames in place.
type Reader struct {
	// FrameMax bounds a frame's payload. It must not exceed MaxSize.
	FrameMax int
	in       *input.Buffer
}

// NewReader returns a Reader that accepts payloads of up to frameMax bytes.
func NewReader(in *input.Buffer, frameMax int) *Reader { return &Reader{FrameMax: frameMax, in: in} }

// Next returns the next frame if all of it has been read. Its payload is valid until Fill.
// After an error the frame boundaries are lost, and the buffered bytes are dropped.
func (r *Reader) Next() (f Frame, ok bool, err error) {
	f, size, err := parse(r.in.Bytes(), r.FrameMax)
	if err != nil {
		r.in.Skip(len(r.in.Bytes()))
		return Frame{}, false, err
	}
	r.in.Skip(size)
	return f, size > 0, nil
}

// Fill waits for more bytes. Call it only when Next has no frame.
func (r *Reader) Fill() error { return r.in.Fill() }
