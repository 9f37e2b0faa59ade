// Package scale measures how a three-node cluster's costs grow with queues, messages, traffic and time.
//
// It has benchmarks only, most at two sizes. Those of bursts fail when a bound is missed.
// `make scale` runs them, on Linux, in about twenty-five minutes.
package scale
