package testbed

import (
	"errors"
	"math/rand/v2"
	"net"
	"strconv"
)

// Ports come from below 32768, where the kernel picks none for outgoing connections: it could
// otherwise give away the port of a node that is restarting.
const (
	firstPort = 16000
	blocks    = 130
	// blockSize holds the lock and five ports for each of maxNodes.
	blockSize = 50
	// mirror is the distance to a second block that comes with the first, because `trefoil dev`
	// serves HTTP that far above AMQP.
	mirror = 10000
)

// Ports is a block of loopback ports that no other test process will take.
type Ports struct {
	// Base is the first of 49 free ports. The 49 from Base+10000 are free as well.
	Base int
	lock net.Listener
}

// ReservePorts finds a free block and locks it by listening on the port below it.
func ReservePorts() (*Ports, error) {
	for _, block := range rand.Perm(blocks) {
		first := firstPort + block*blockSize
		lock, err := net.Listen("tcp", loopback(first))
		if err != nil {
			continue
		}
		if free(first+1) && free(first+1+mirror) {
			return &Ports{Base: first + 1, lock: lock}, nil
		}
		_ = lock.Close()
	}
	return nil, errors.New("no free block of ports on loopback")
}

// Release gives the block back.
func (p *Ports) Release() { _ = p.lock.Close() }

func free(base int) bool {
	for port := base; port < base+blockSize-1; port++ {
		listener, err := net.Listen("tcp", loopback(port))
		if err != nil {
			return false
		}
		_ = listener.Close()
	}
	return true
}

func loopback(port int) string { return net.JoinHostPort("127.0.0.1", strconv.Itoa(port)) }
