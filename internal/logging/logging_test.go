package logging

import (
	"bytes"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/trefoil-mq/trefoil/internal/ids"
)

func TestAStalledReaderCostsLinesAndIsToldHowMany(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reader, writer := io.Pipe()
		q, line := NewQueue(writer), strings.Repeat("x", 1023)+"\n"
		const lines = 3 * maxQueuedBytes / 1024
		for range lines {
			fmt.Fprint(q, line)
		}
		dropped := q.Dropped()
		go func() { q.Close(); writer.Close() }()
		read, _ := io.ReadAll(reader)
		kept := uint64(bytes.Count(read, []byte(line)))
		if dropped == 0 || kept+dropped != lines || !bytes.Contains(read, []byte("log lines were dropped")) {
			t.Errorf("of %d lines %d were kept and %d dropped; the log ends %q", lines, kept, dropped, read[len(read)-100:])
		}
	})
}

func TestPeersAreShownByName(t *testing.T) {
	var log bytes.Buffer
	var names Names
	names.Learn(7, "node7")
	names.Logger(slog.New(slog.NewTextHandler(&log, nil))).With("own", 1).Info("met", "peer", ids.Node(7), "other", ids.Node(8), "count", 7)
	if want := "own=1 peer=node7 other=" + ids.Node(8).String() + " count=7"; !strings.Contains(log.String(), want) {
		t.Errorf("got %q, want %q", &log, want)
	}
}
