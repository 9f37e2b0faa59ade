// Command node is the trefoil binary: the broker and its admin tool.
package main

import "github.com/trefoil-mq/trefoil/cmd/internal/cli"

func main() { cli.Main() }
