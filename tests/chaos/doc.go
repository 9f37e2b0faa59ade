// Package chaos tests the built binary from outside, with amqp091-go, while faults strike it.
//
// Most tests tell one story each. The mixed runs in mixed_test.go draw faults from a seed under
// a workload, record a history and give it to a checker:
//
//	go test ./tests/chaos -run Mixed -timeout 0 -chaos.seeds 20 -chaos.duration 90s
//	go test ./tests/chaos -run Mixed -chaos.seed 7 -chaos.faults freeze,cut-link -v
//	go test ./tests/chaos -run '^$' -bench Pause -benchtime 9x
//	go test ./tests/chaos -run '^$' -bench FalseFailovers -benchtime 20x
//
// A seed fixes the faults and their victims but not the timing, so a failed test keeps its
// history and the nodes' output in a folder that it names. Network faults and the full and
// hung disks need root on Linux, with `ip`, `nft` and `strace`; without them those tests skip.
//
// Below internal/, workload runs the clients, faults and netlab do the harm, history is the
// record of both, and checker says what the record proves. Its doc.go states what is legal.
package chaos
