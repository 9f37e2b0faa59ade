package clock

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/trefoil-mq/trefoil/internal/pb/clockpb"
)

const (
	recordFile  = "clock"
	recordBytes = 20
	// saveEvery bounds how far time goes back after a crash if no wall clock can say how much has passed.
	// Queues wait that out.
	saveEvery = 10 * time.Second
	// skewSlack is the change of the skew that is stored at once. A smaller one is drift or noise.
	skewSlack = 50 * time.Millisecond
)

// record is what a node knows of the time when it starts. It is overwritten in place, within one sector,
// so a crash cannot tear it and a full disk cannot refuse it.
//
//	| queue time 8 | skew 8 | CRC-32 4 |      (nanoseconds, big-endian)
type record struct {
	file       *os.File
	logger     *slog.Logger
	time, skew int64
	failing    bool
}

func openRecord(dir string, logger *slog.Logger) (*record, error) {
	file, err := os.OpenFile(filepath.Join(dir, recordFile), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, fmt.Errorf("cannot open the record of the time: %w: check the disk and the permissions", err)
	}
	r := &record{file: file, logger: logger}
	data := make([]byte, recordBytes)
	switch n, err := file.ReadAt(data, 0); {
	case n == 0 && errors.Is(err, io.EOF): // The node is new, or was of the first release.
	case err != nil || crc32.ChecksumIEEE(data[:16]) != binary.BigEndian.Uint32(data[16:]):
		logger.Warn("the record of the time is unreadable: going by the other nodes, or else by this machine's clock", "file", file.Name())
	default:
		r.time, r.skew = int64(binary.BigEndian.Uint64(data)), int64(binary.BigEndian.Uint64(data[8:]))
	}
	return r, nil
}

// skewToStore is what the next start takes off the wall clock. A clock that is behind the date may be put
// right while the node is stopped, and that must not pass for time, so its error is left out.
func skewToStore(reading *clockpb.Reading) int64 { return max(reading.Skew, reading.Correction) }

func (r *record) outdated(reading *clockpb.Reading) bool {
	return time.Duration(reading.Time-r.time).Abs() >= saveEvery || time.Duration(skewToStore(reading)-r.skew).Abs() > skewSlack
}

// save only logs a failure. The node can run without the record, and its log will notice a bad disk.
func (r *record) save(reading *clockpb.Reading) {
	r.time, r.skew = reading.Time, skewToStore(reading)
	data := binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(nil, uint64(r.time)), uint64(r.skew))
	_, err := r.file.WriteAt(binary.BigEndian.AppendUint32(data, crc32.ChecksumIEEE(data)), 0)
	if err == nil {
		err = r.file.Sync()
	}
	if err != nil && !r.failing {
		r.logger.Warn("cannot store the time for the next start", "error", err)
	}
	r.failing = err != nil
}
