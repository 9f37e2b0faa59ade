package httpfront

import (
	"cmp"
	"time"

	"github.com/trefoil-mq/trefoil/broker/history"
)

// sampling is what a request asks of the history: RabbitMQ's lengths_age and msg_rates_age, each with its _incr.
type sampling struct {
	lengths, rates stretch
	// data is RabbitMQ's data_rates_age. Nothing is kept for it.
	data stretch
}

// stretch is zero if it was not asked for.
type stretch struct{ age, step time.Duration }

const (
	// maxSamples bounds one series in an answer, and maxAllSamples those of all objects in a list. More gets 400.
	maxSamples    = 10_000
	maxAllSamples = 100_000
	// defaultSamples is about how many there are without an _incr.
	defaultSamples = 120
)

func (r *request) parseSampling() (err error) {
	s := &r.sampling
	for name, into := range map[string]*stretch{"lengths": &s.lengths, "msg_rates": &s.rates, "data_rates": &s.data} {
		if *into, err = r.parseStretch(name); err != nil {
			return err
		}
	}
	return nil
}

func (r *request) parseStretch(name string) (stretch, error) {
	age, ageErr := r.number(name+"_age", 0)
	step, stepErr := r.number(name+"_incr", 0)
	if err := cmp.Or(ageErr, stepErr); err != nil || age == 0 {
		return stretch{}, err
	}
	seconds := func(n int64) time.Duration { return time.Duration(min(n, int64(history.Span.Seconds()))) * time.Second }
	s := stretch{seconds(age), seconds(step)}
	if step == 0 {
		s.step = max((s.age / defaultSamples).Round(history.Step), history.Step)
	}
	if s.count() > maxSamples {
		return s, badRequest("%s_age and %[1]s_incr ask for %d samples, expected at most %d", name, s.count(), maxSamples)
	}
	return s, nil
}

func (s stretch) count() int {
	if s.age == 0 {
		return 0
	}
	return int(s.age/s.step) + 1
}

// checkSamplesFor refuses a list whose samples would fill the node's memory.
func (r *request) checkSamplesFor(objects int) error {
	if all := objects * max(r.sampling.lengths.count(), r.sampling.rates.count()); all > maxAllSamples {
		return badRequest("this asks for %d samples of each figure, expected at most %d: ask about fewer objects, or with a larger _incr", all, maxAllSamples)
	}
	return nil
}

// of returns a meter that has the history of the sum of some subjects.
func (m meter) of(store *history.Store, subjects ...history.Subject) meter {
	if s := m.sampling.lengths; s.age > 0 {
		m.lengths = store.Samples(s.age, s.step, subjects...)
	}
	if s := m.sampling.rates; s.age > 0 {
		m.rates = store.Samples(s.age, s.step, subjects...)
	}
	return m
}

// recall replaces the samples with those of the history, if it has any.
func (d *details) recall(past []history.Sample, figure func(*history.Values) uint64) {
	if len(past) == 0 {
		return
	}
	d.Samples = make([]sample, len(past))
	for i := range past {
		d.Samples[i] = sample{figure(&past[i].Values), past[i].At.UnixMilli()}
	}
	d.average()
}

func (d *details) average() {
	var sum, slope float64
	for _, s := range d.Samples {
		sum += float64(s.Sample)
	}
	if newest, oldest := d.Samples[0], d.Samples[len(d.Samples)-1]; newest.Timestamp > oldest.Timestamp {
		slope = (float64(newest.Sample) - float64(oldest.Sample)) / (time.Duration(newest.Timestamp-oldest.Timestamp) * time.Millisecond).Seconds()
	}
	d.Average, d.AverageRate = new(sum/float64(len(d.Samples))), &slope
}

func figure(f history.Figure) func(*history.Values) uint64 {
	return func(v *history.Values) uint64 { return v[f] }
}

func (m meter) recallFlow(s *flowStats) {
	s.PublishDetails.recall(m.rates, figure(history.Published))
	s.DeliverGetDetails.recall(m.rates, figure(history.Delivered))
	s.RedeliverDetails.recall(m.rates, figure(history.Redelivered))
	s.AckDetails.recall(m.rates, figure(history.Acknowledged))
}

func (m meter) recallDepth(d *depth) {
	d.MessagesDetails.recall(m.lengths, (*history.Values).Messages)
	d.ReadyDetails.recall(m.lengths, figure(history.Ready))
	d.UnacknowledgedDetails.recall(m.lengths, figure(history.Unacknowledged))
}
