package cli

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"github.com/dustin/go-humanize"
	"golang.org/x/term"

	"github.com/trefoil-mq/trefoil/internal/backup"
	"github.com/trefoil-mq/trefoil/internal/pb/backuppb"
	"github.com/trefoil-mq/trefoil/node"
)

// part is the flags that narrow a backup or a restore.
type part struct {
	Vhost string `placeholder:"NAME" help:"Only this virtual host, and the users who have rights in it."`
	Queue string `placeholder:"NAME" help:"Only this queue, with its bindings. It is looked for in / unless --vhost is given."`
}

func (p *part) vhost() string {
	if p.Vhost == "" && p.Queue != "" {
		return "/"
	}
	return p.Vhost
}

type backupCommand struct {
	File      string `arg:"" help:"Where to write it, or - for standard output."`
	Overwrite bool   `help:"Replace the file, if it exists, once the new backup is whole."`
	part
	remote
}

func (backupCommand) Help() string {
	return `Clients go on working. Each queue is taken as of one moment. The file holds messages and password hashes, so only its owner can read it. With several addresses in --node, the backup outlives the node that serves it.

Examples:

	trefoil backup monday.trefoil
	trefoil backup - --vhost shop | zstd > shop.trefoil.zst`
}

type backupPlan struct {
	Groups      []string
	Messages    uint64
	Definitions json.RawMessage
}

func (c *backupCommand) Run(ctx context.Context) error {
	if c.File == "-" {
		if term.IsTerminal(int(os.Stdout.Fd())) {
			return errors.New("standard output is a terminal: redirect it, or name a file")
		}
		return c.write(ctx, os.Stdout, os.Stderr)
	}
	switch info, err := os.Stat(c.File); {
	case err == nil && !info.Mode().IsRegular():
		return fmt.Errorf("%q is not a regular file: name one, or give - and redirect", c.File)
	case err == nil && !c.Overwrite:
		return fmt.Errorf("%q exists: choose another name, or add --overwrite", c.File)
	}
	// Under its own name a file is always whole.
	file, err := os.CreateTemp(filepath.Dir(c.File), "."+filepath.Base(c.File)+".partial-")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	defer file.Close()
	var summary bytes.Buffer
	if err := c.write(ctx, file, &summary); err != nil {
		return err
	}
	if err := file.Sync(); err != nil {
		return err
	}
	if err := os.Rename(file.Name(), c.File); err != nil {
		return err
	}
	folder, err := os.Open(filepath.Dir(c.File))
	if err != nil {
		return err
	}
	defer folder.Close()
	if err := folder.Sync(); err != nil {
		return err
	}
	_, err = summary.WriteTo(os.Stdout)
	return err
}

func (c *backupCommand) write(ctx context.Context, to, summary io.Writer) error {
	began, names := time.Now(), []string{"backup"}
	for _, name := range []string{c.vhost(), c.Queue} {
		if name != "" {
			names = append(names, name)
		}
	}
	body, err := c.call(ctx, http.MethodGet, apiPath(names...), nil)
	if err != nil {
		return about("the backup cannot begin", err)
	}
	plan, err := decode[backupPlan](body)
	if err != nil {
		return err
	}
	buffered := bufio.NewWriter(to)
	file, err := backup.Create(buffered)
	if err == nil {
		err = file.Encode(backup.Header, &backuppb.Header{Id: []byte(rand.Text()), BeganAt: began.UnixMilli(), Release: node.Version(), Definitions: plan.Definitions})
	}
	b := backupRun{remote: &c.remote, file: file, progress: showProgress("Backed up", plan.Messages)}
	for i := 0; err == nil && i < len(plan.Groups); i++ {
		err = b.persist(ctx, func() error { return b.copyGroup(ctx, plan.Groups[i]) })
	}
	if b.progress.stop(); err != nil {
		return fmt.Errorf("there is no backup: %w", err)
	}
	if err := errors.Join(file.Write(backup.End, nil), buffered.Flush()); err != nil {
		return err
	}
	_, err = fmt.Fprintf(summary, "Backed up in %s. Queues: %s  Messages: %s  Size: %s\n",
		time.Since(began).Round(100*time.Millisecond), comma(b.queues), comma(b.progress.messages.Load()), humanize.Bytes(uint64(file.Written())))
	return err
}

type backupRun struct {
	*remote
	file     *backup.Writer
	progress *progress
	queues   uint64
}

// copyGroup writes a group of queues whole, or abandons what it has written of it.
func (b *backupRun) copyGroup(ctx context.Context, group string) error {
	var queues, messages uint64
	begun := b.file.Written()
	err := b.stream(ctx, apiPath("backup"), []byte(group), func(answer io.Reader) error {
		for frames := backup.NewReader(bufio.NewReader(answer)); ; {
			kind, body, err := frames.Next()
			switch {
			case err != nil:
				return fmt.Errorf("the node's answer: %w", err)
			case kind == backup.Failure:
				return errors.New(printable(string(body)))
			case kind == backup.Queue:
				queues++
			case kind == backup.Batch:
				_, tally, _ := backup.Count(body) // The frame's checksum has vouched for it.
				messages += tally.Messages
				b.progress.messages.Add(tally.Messages)
			}
			if err := b.file.Write(kind, body); err != nil {
				return final{err}
			}
			if kind == backup.Commit {
				return nil
			}
		}
	})
	if err == nil {
		b.queues += queues
		return nil
	}
	if b.progress.messages.Add(-messages); b.file.Written() > begun {
		if err := b.file.Write(backup.Abandon, nil); err != nil {
			return final{err}
		}
	}
	return err
}
