// Command trefoil is cmd/node under the name that `go install` should give it.
package main

import "github.com/trefoil-mq/trefoil/cmd/internal/cli"

func main() { cli.Main() }
