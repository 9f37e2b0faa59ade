package httpfront

import (
	"cmp"
	"encoding/json"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/trefoil-mq/trefoil/broker"
	"github.com/trefoil-mq/trefoil/broker/definitions"
	"github.com/trefoil-mq/trefoil/broker/stats"
	"github.com/trefoil-mq/trefoil/internal/backup"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/pb/backuppb"
	"github.com/trefoil-mq/trefoil/internal/queue"
	"github.com/trefoil-mq/trefoil/internal/topology"
	"github.com/trefoil-mq/trefoil/routing"
)

// backupHandlers serves `trefoil backup` and `trefoil restore`.
type backupHandlers struct {
	table  *routing.Table
	stats  *stats.Collector
	broker *broker.Broker
}

type backupPlan struct {
	// Groups are the bodies of the requests to make, in order.
	Groups      []string        `json:"groups"`
	Messages    uint64          `json:"messages"`
	Definitions json.RawMessage `json:"definitions"`
}

func (h backupHandlers) planBackup(r *request) (answer, error) {
	part := definitions.Part{VHost: r.name("vhost"), Queue: r.name("queue"), Links: true}
	if part.Queue != "" && h.table.Queue(part.VHost, part.Queue) == nil {
		return answer{}, topology.NoQueue(part.VHost, part.Queue)
	}
	// The queues are listed first, so that the definitions have each one that is not deleted by then.
	queues := slices.DeleteFunc(slices.Collect(h.table.Queues()), func(q *topology.Queue) bool { return !part.Covers(q.VHost, q.Name) })
	slices.SortFunc(queues, func(a, b *topology.Queue) int {
		return cmp.Or(cmp.Compare(a.VHost, b.VHost), cmp.Compare(a.Name, b.Name))
	})
	plan, states := backupPlan{Groups: []string{}}, h.stats.Queues.Now()
	for _, group := range broker.BackupGroups(queues) {
		var numbers []string
		for _, q := range group {
			counts := states.Of(q).Counts
			plan.Messages += counts.Messages() + counts.Parked + counts.DeadLetters
			numbers = append(numbers, strconv.FormatUint(uint64(q.ID), 10))
		}
		plan.Groups = append(plan.Groups, strings.Join(numbers, ","))
	}
	var err error
	plan.Definitions, _, err = part.Of(definitions.Export(h.table, ""))
	return answer{http.StatusOK, plan}, err
}

// streamBackup ends its frames with a Commit or a Failure.
func (h backupHandlers) streamBackup(r *request) (answer, error) {
	body, err := r.read(definitions.MaxBytes)
	if err != nil {
		return answer{}, err
	}
	var group []ids.Queue
	for number := range strings.SplitSeq(string(body), ",") {
		id, err := strconv.ParseUint(number, 10, 64)
		if err != nil {
			return answer{}, badRequest("the body is not one of the groups that GET /api/backup lists")
		}
		group = append(group, ids.Queue(id))
	}
	r.writer.Header().Set("Content-Type", "application/octet-stream")
	frames := backup.NewWriter(patientWriter{r.writer})
	if err = h.broker.Backup(r.Context(), group, frames); err != nil {
		_ = frames.Write(backup.Failure, []byte(err.Error())) // Or else the client has gone.
	} else {
		_ = frames.Write(backup.Commit, nil)
	}
	return answer{}, nil
}

// patientWriter gives each part of a long answer the time that others have for the whole.
type patientWriter struct{ to http.ResponseWriter }

func (w patientWriter) Write(p []byte) (int, error) {
	_ = http.NewResponseController(w.to).SetWriteDeadline(time.Now().Add(transferTimeout)) // Every server of ours supports it.
	return w.to.Write(p)
}

type restoreAnswer struct {
	Claimed  bool   `json:"claimed"`
	Position uint64 `json:"position"`
	Messages uint64 `json:"messages"`
	Offset   uint64 `json:"offset,omitempty"`
}

// restoreBatch takes a trefoil.backup.v1.Batch.
func (h backupHandlers) restoreBatch(r *request) (answer, error) {
	body, err := r.read(backup.MaxFrameBytes)
	if err != nil {
		return answer{}, err
	}
	var batch backuppb.Batch
	source, err := strconv.ParseUint(r.URL.Query().Get("source"), 10, 64)
	if err != nil || source == 0 || proto.Unmarshal(body, &batch) != nil {
		return answer{}, badRequest("expected a source and a batch of a backup, as trefoil restore sends them")
	}
	reached, err := h.broker.Restore(r.ctx, r.name("vhost"), r.name("queue"), queue.RestoreStep{Source: source, Claim: r.flag("claim")}, &batch)
	return answer{http.StatusOK, restoreAnswer(reached)}, err
}
