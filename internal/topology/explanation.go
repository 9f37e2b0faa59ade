package topology

// Explanation says where a message would go, and where it nearly would.
type Explanation struct {
	Paths      []Path     // one for each queue reached, by its name
	Steps      []Step     // every step that the message takes, also those that lead to no queue
	NearMisses []NearMiss // the nearest first
	// Truncated is set if there were too many bindings to look at all of them for near misses.
	Truncated bool
}

// Path is a shortest way to a queue.
type Path struct {
	Queue string
	Steps []Step
}

// Step is a binding that matched or, with Alternate, the fall to an alternate exchange.
type Step struct {
	Binding
	Alternate bool
}

// NearMiss is a binding that a small change to the message would have matched.
type NearMiss struct {
	Binding
	Differences []string // their kinds, such as "case"
	Detail      string   // a sentence in which the differences can be seen
}
