package cli

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"strconv"
	"strings"
	"time"
)

type discardedCommand struct{ inVhosts }

func (discardedCommand) Help() string {
	return "It lists the counts by reason, and then the latest keys that reached no queue, each with its nearest binding.\n\n" +
		"Example:\n\n\ttrefoil discarded --vhost shop"
}

type discardLedger struct {
	Counts []struct {
		Vhost, Kind, Name, Reason string
		Count                     uint64
	}
	Unroutable []struct {
		Vhost, Exchange string
		Key             string `json:"routing_key"`
		Count           uint64
		LastAt          int64      `json:"last_at"`
		NearMisses      []nearMiss `json:"near_misses"`
	}
	Losses []struct {
		Vhost, Queue, User string
		At                 int64
	} `json:"accepted_losses"`
	Unreachable []string
	Hidden      int `json:"unroutable_hidden"`
}

func (c *discardedCommand) Run(ctx context.Context) error {
	path, subject := apiPath("discarded"), "discards"
	if c.Vhost != "" {
		path, subject = apiPath("discarded", c.Vhost), named("vhost", c.Vhost)
	}
	answer, err := c.call(ctx, http.MethodGet, path, nil)
	if err != nil {
		return about(subject, err)
	}
	ledger, err := decode[discardLedger](answer)
	if err != nil {
		return err
	}
	if len(ledger.Unreachable) > 0 {
		fmt.Fprintln(os.Stderr, "The counts lack those of nodes that did not answer:", printable(strings.Join(ledger.Unreachable, ", ")))
	}
	if ledger.Hidden > 0 {
		fmt.Fprintln(os.Stderr, "Unroutable keys that are hidden, because this user may not read their exchange:", ledger.Hidden)
	}
	if c.JSON {
		return printJSON(answer)
	}
	if err := ledger.print(); err != nil || len(ledger.Losses) == 0 {
		return err
	}
	var losses [][]string
	for _, loss := range ledger.Losses {
		losses = append(losses, []string{cell(loss.Vhost), cell(loss.Queue), cell(loss.User), time.UnixMilli(loss.At).Format(time.DateTime)})
	}
	fmt.Println()
	return printTable([]string{"VHOST", "QUEUE", "LOSS ACCEPTED BY", "AT"}, losses)
}

func (l *discardLedger) print() error {
	var counts, keys [][]string
	for _, line := range l.Counts {
		counts = append(counts, []string{cell(line.Vhost), cell(line.Kind), cell(line.Name), cell(line.Reason), fmt.Sprint(line.Count)})
	}
	if err := printTable([]string{"VHOST", "KIND", "NAME", "REASON", "MESSAGES"}, counts); err != nil || len(l.Unroutable) == 0 {
		return err
	}
	for _, key := range l.Unroutable {
		nearest := cell(nil)
		if len(key.NearMisses) > 0 {
			nearest = key.NearMisses[0].String()
		}
		last := time.UnixMilli(key.LastAt).Format(time.DateTime)
		keys = append(keys, []string{cell(key.Vhost), cell(key.Exchange), strconv.Quote(key.Key), fmt.Sprint(key.Count), last, nearest})
	}
	fmt.Println()
	return printTable([]string{"VHOST", "EXCHANGE", "UNROUTABLE KEY", "MESSAGES", "LAST", "NEAR MISS"}, keys)
}
