// Package helm tests the chart in deploy/helm without a cluster: it renders the chart, and does with the
// result what Kubernetes would, with a loopback address for each pod. The tests skip without helm.
package helm
