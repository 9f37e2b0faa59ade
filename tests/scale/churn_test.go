package scale

import (
	"fmt"
	"os"
	"sync"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/trefoil-mq/trefoil/tests/internal/testbed"
)

// BenchmarkChurn has connections, channels and temporary queues come and go for so many seconds.
// It reports the three nodes' sums after a tenth of that time and at the end.
func BenchmarkChurn(b *testing.B) {
	atSizes(b, func(r rig, seconds int) {
		tenth := time.Duration(seconds) * time.Second / 10
		visits := r.churn(tenth)
		r.reportFootprint("early")
		visits += r.churn(9 * tenth)
		r.reportFootprint("late")
		r.ReportMetric(float64(visits), "connections")
	}, 600)
}

// churn is paced, so that every run does the same work.
func (r rig) churn(length time.Duration) (visits int) {
	const every = 50 * time.Millisecond
	each := int(length / every)
	var running sync.WaitGroup
	for node := range 3 {
		running.Go(func() {
			pace := time.NewTicker(every)
			defer pace.Stop()
			for range each {
				<-pace.C
				r.visit(node)
			}
		})
	}
	running.Wait()
	return 3 * each
}

func (r rig) visit(node int) {
	c := r.connect(node)
	for _, exclusive := range []bool{true, false} {
		ch := get(c.connection.Channel())
		q := get(ch.QueueDeclare("", false, true, exclusive, false, nil))
		must(ch.QueueBind(q.Name, q.Name, "amq.topic", false, nil))
		deliveries := get(ch.Consume(q.Name, "", false, false, false, false, nil))
		must(ch.Publish("amq.topic", q.Name, false, false, amqp.Publishing{Body: make([]byte, 1024)}))
		must((<-deliveries).Ack(false))
		must(ch.Close())
	}
	must(c.connection.Close())
}

func (r rig) reportFootprint(when string) {
	time.Sleep(3 * time.Second) // Deleted queues are freed within a second or two.
	r.ReportMetric(r.sum(residentBytes)/mib, when+"-memory-MiB")
	r.ReportMetric(r.sum(diskBytes)/mib, when+"-disk-MiB")
	r.ReportMetric(r.sum(series("go_goroutines")), when+"-goroutines")
	r.ReportMetric(r.sum(openFiles), when+"-files")
}

func openFiles(node *testbed.Node) float64 {
	return float64(len(get(os.ReadDir(fmt.Sprintf("/proc/%d/fd", node.PID())))))
}
