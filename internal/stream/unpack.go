package stream

import (
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/snappy"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
)

// MaxUnpacked bounds a batch that is unpacked for a reader which cannot do that itself, in bytes.
const MaxUnpacked = 32 << 20

// The compressions of a batch.
const (
	plain = iota
	gzipped
	snapped
	lz4Framed
	zstandard
)

var errMiscounted = errors.New("it does not hold the records that it announces")

// Unpack returns the records of a batch as entries, as many as it has offsets.
func (e Entry) Unpack() ([]byte, error) {
	data, err := e.inflate()
	if err != nil {
		return nil, err
	}
	records, size := uint32(0), 0
	for record := range Entries(data) {
		if record.IsBatch() {
			return nil, errMiscounted
		}
		records, size = records+1, size+len(record)
	}
	if records != e.Records() || size != len(data) {
		return nil, errMiscounted
	}
	return data, nil
}

func (e Entry) inflate() ([]byte, error) {
	packed := bytes.NewReader(e[batchHeaderSize:])
	var from io.Reader
	var err error
	switch compression := e[0] >> 4 & 7; compression {
	case plain:
		return e[batchHeaderSize:], nil
	case gzipped:
		from, err = gzip.NewReader(packed)
	case snapped:
		from = snappy.NewReader(packed)
	case lz4Framed:
		from = lz4.NewReader(packed)
	case zstandard:
		var decoder *zstd.Decoder
		if decoder, err = zstd.NewReader(packed, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(MaxUnpacked)); err == nil {
			defer decoder.Close()
		}
		from = decoder
	default:
		err = fmt.Errorf("its compression, %d, is unknown", compression)
	}
	if err != nil {
		return nil, err
	}
	data, err := io.ReadAll(io.LimitReader(from, MaxUnpacked+1)) // Clients disagree on what the stated length counts.
	if len(data) > MaxUnpacked {
		return nil, fmt.Errorf("it unpacks to more than %d bytes", MaxUnpacked)
	}
	return data, err
}
