package cli

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
)

type statusCommand struct {
	watch
	report
}

func (statusCommand) Help() string {
	return `It exits with a non-zero status if there is any problem.

Examples:

	trefoil status
	trefoil status --node node2:15672 --json`
}

type clusterStatus struct {
	Healthy       bool
	Cluster       string `json:"cluster_name"`
	Node, Version string
	FormatLevel   int    `json:"format_level"`
	FormatPending string `json:"format_pending"`
	Nodes         []nodeStatus
	Totals        struct{ Queues, Messages, Connections, Consumers int64 }
	Problems      []struct{ Severity, Summary, Remedy string }
	IfLost        []risk `json:"if_lost"`
}

type risk struct {
	Kind, Name string
	Cluster    bool `json:"stops_cluster"`
	Queues     int  `json:"stops_queues"`
	Examples   []struct{ Name, VHost string }
}

type nodeStatus struct {
	Name, Zone, State, Release   string
	Voter, Leader                bool
	Replicas, Leads, Connections int
	UptimeMilliseconds           int64  `json:"uptime"`
	Memory                       uint64 `json:"mem_used"`
	DiskFree                     uint64 `json:"disk_free"`
}

func (c *statusCommand) Run(ctx context.Context) error {
	return c.repeat(ctx, func() (func() error, error) {
		body, err := c.call(ctx, http.MethodGet, apiPath("status"), nil)
		return func() error { return c.show(body) }, err
	})
}

func (c *statusCommand) show(body []byte) error {
	status, err := decode[clusterStatus](body)
	if err != nil {
		return err
	}
	if c.JSON {
		err = printJSON(body)
	} else {
		err = status.print()
	}
	if err == nil && !status.Healthy {
		err = fmt.Errorf("the cluster is not healthy (problems: %d)", len(status.Problems))
	}
	return err
}

func (r *remote) status(ctx context.Context) (clusterStatus, error) {
	body, err := r.call(ctx, http.MethodGet, apiPath("status"), nil)
	if err != nil {
		return clusterStatus{}, err
	}
	return decode[clusterStatus](body)
}

func (s clusterStatus) print() error {
	verdict := "healthy"
	if !s.Healthy {
		verdict = "NOT healthy"
	}
	fmt.Printf("Cluster %s is %s, as seen by %s (Trefoil %s).\n\n", cell(s.Cluster), verdict, cell(s.Node), printable(s.Version))
	for _, problem := range s.Problems {
		fmt.Printf("%s: %s\n  %s\n\n", printable(strings.ToUpper(problem.Severity)), printable(problem.Summary), printable(problem.Remedy))
	}
	header := []string{"NODE", "STATE", "RELEASE", "CATALOG", "REPLICAS", "LEADS", "CONNECTIONS", "MEMORY", "DISK FREE", "UPTIME"}
	zoned := slices.ContainsFunc(s.Nodes, func(n nodeStatus) bool { return n.Zone != "" })
	if zoned {
		header = append(header, "ZONE")
	}
	var rows [][]string
	for _, node := range s.Nodes {
		rows = append(rows, append(node.row(), cell(node.Zone))[:len(header)])
	}
	if err := printTable(header, rows); err != nil {
		return err
	}
	s.printRisks(zoned)
	if s.FormatPending != "" {
		s.FormatPending = ". To raise it: " + printable(s.FormatPending)
	}
	if s.FormatLevel > 0 { // The first release does not say.
		fmt.Printf("\nFormat level: %d%s", s.FormatLevel, s.FormatPending)
	}
	_, err := fmt.Printf("\nQueues: %s  Messages: %s  Connections: %s  Consumers: %s\n", humanize.Comma(s.Totals.Queues),
		humanize.Comma(s.Totals.Messages), humanize.Comma(s.Totals.Connections), humanize.Comma(s.Totals.Consumers))
	return err
}

func (s clusterStatus) printRisks(zoned bool) {
	switch {
	case s.IfLost == nil: // The first release does not say.
	case len(s.IfLost) > 0:
		fmt.Println()
	case zoned:
		fmt.Println("\nLosing any one node or zone would stop nothing that works now.")
	default:
		fmt.Println("\nLosing any one node would stop nothing that works now.")
	}
	for _, r := range s.IfLost {
		harm := "the whole cluster"
		if !r.Cluster {
			harm = fmt.Sprint("queues: ", r.Queues)
			for i, q := range r.Examples {
				harm += fmt.Sprintf("%s %s in vhost %s", []string{", such as", ","}[min(i, 1)], cell(q.Name), cell(q.VHost))
			}
		}
		fmt.Printf("Losing %s %s would stop %s.\n", printable(r.Kind), cell(r.Name), harm)
	}
}

func (n nodeStatus) row() []string {
	role := "-"
	if n.Leader {
		role = "leader"
	} else if n.Voter {
		role = "voter"
	}
	row := []string{cell(n.Name), cell(n.State), cell(n.Release), role, fmt.Sprint(n.Replicas), fmt.Sprint(n.Leads)}
	if n.State == "down" {
		return append(row, "-", "-", "-", "-")
	}
	uptime := (time.Duration(n.UptimeMilliseconds) * time.Millisecond).Round(time.Second)
	return append(row, fmt.Sprint(n.Connections), humanize.IBytes(n.Memory), humanize.IBytes(n.DiskFree), uptime.String())
}
