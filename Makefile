PREFIX ?= /usr/local
GOOS   ?= $(shell go env GOOS)
GOARCH ?= $(shell go env GOARCH)
export GOOS GOARCH

TOOLS := $(CURDIR)/bin/tools
GOLANGCI_LINT ?= $(TOOLS)/golangci-lint
# The version that the go command recorded in the binary: a tag, or else the commit.
VERSION = $(shell go version -m bin/trefoil | awk '$$1 == "mod" { sub(/^v/, "", $$3); print $$3 == "(devel)" ? "0.0.0" : $$3 }')

.PHONY: build test lint proto clients chaos compose scale install tarball deb clean

build:
	CGO_ENABLED=0 go build -trimpath -ldflags=-s -o bin/trefoil ./cmd/node

test:
	go test ./...

lint: $(GOLANGCI_LINT)
	go vet ./...
	$(GOLANGCI_LINT) run --build-tags chaos,clients,compose ./...

$(TOOLS)/golangci-lint:
	GOBIN=$(TOOLS) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0

proto:
	GOBIN=$(TOOLS) go install github.com/bufbuild/buf/cmd/buf@v1.75.0
	GOBIN=$(TOOLS) go install google.golang.org/protobuf/cmd/protoc-gen-go@v1.36.12
	GOBIN=$(TOOLS) go install google.golang.org/grpc/cmd/protoc-gen-go-grpc@v1.6.2
	PATH="$(TOOLS):$$PATH" $(TOOLS)/buf generate

# Celery, pika, amqplib and amqp091-go's own tests.
clients:
	tests/clients/run

# Half an hour of mixed faults. Those of the network and the disk need root, ip, nft and strace.
chaos:
	go test ./tests/chaos -run Mixed -count 1 -timeout 0 -v -chaos.seeds 20 -chaos.duration 90s

# deploy/compose under faults. It needs Docker.
compose:
	$(MAKE) build GOOS=linux
	go test -tags compose -count 1 -v ./tests/compose

# How costs grow with queues, messages, traffic and time. Run it on a quiet Linux machine.
scale:
	go test ./tests/scale -run '^$$' -bench . -benchtime 1x -timeout 0

# It builds only if there is no binary, so that `make && sudo make install` needs no Go under sudo.
install:
	test -x bin/trefoil || $(MAKE) build
	install -d "$(DESTDIR)$(PREFIX)/bin"
	install -m 755 bin/trefoil "$(DESTDIR)$(PREFIX)/bin/trefoil"

tarball: build
	rm -rf dist/trefoil && mkdir -p dist/trefoil
	cp -R bin/trefoil README.md CHANGELOG.md CONTRIBUTING.md docs deploy/debian/trefoil.service deploy/debian/trefoil.env dist/trefoil/
	tar -C dist -czf dist/trefoil_$(VERSION)_$(GOOS)_$(GOARCH).tar.gz trefoil
	rm -r dist/trefoil

deb: GOOS = linux
deb: build
	deploy/debian/package bin/trefoil $(VERSION) $(GOARCH) dist

clean:
	rm -rf bin dist
