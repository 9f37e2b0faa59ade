PREFIX ?= /usr/local
GOOS   ?= $(shell go env GOOS)
GOARCH ?= $(shell go env GOARCH)
export GOOS GOARCH

BIN ?= bin
RABBITMQ_TOOLS := rabbitmqctl rabbitmq-diagnostics rabbitmq-queues rabbitmq-upgrade rabbitmq-plugins

TOOLS := $(CURDIR)/bin/tools
GOLANGCI_LINT ?= $(TOOLS)/golangci-lint
# The version that the go command recorded in the binary: a tag, or else the commit.
VERSION = $(shell go version -m $(BIN)/trefoil | awk '$$1 == "mod" { sub(/^v/, "", $$3); print $$3 == "(devel)" ? "0.0.0" : $$3 }')

.PHONY: build test lint proto clients chaos compose scale install tarball deb release clean

build:
	CGO_ENABLED=0 go build -trimpath -ldflags=-s -o $(BIN)/trefoil ./cmd/node
	mkdir -p $(BIN)/rabbitmq && for tool in $(RABBITMQ_TOOLS); do ln -sf ../trefoil $(BIN)/rabbitmq/$$tool; done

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
	cp -RP $(BIN)/trefoil $(BIN)/rabbitmq README.md CHANGELOG.md CONTRIBUTING.md docs deploy/helm deploy/debian/trefoil.service deploy/debian/trefoil.env dist/trefoil/
	tar -C dist -czf dist/trefoil_$(VERSION)_$(GOOS)_$(GOARCH).tar.gz trefoil
	rm -r dist/trefoil

deb: GOOS = linux
deb: build
	deploy/debian/package $(BIN) $(VERSION) $(GOARCH) dist

# Everything that a release publishes. Tag the commit first, and the binaries carry that version.
release: export GOFLAGS += -buildvcs=true
release:
	@git diff --quiet HEAD || { echo "A release is built from a commit: commit or stash the changes." >&2; exit 1; }
	rm -rf dist
	set -e; for arch in amd64 arm64; do \
	  $(MAKE) tarball GOOS=darwin GOARCH=$$arch BIN=dist/build; \
	  $(MAKE) tarball deb GOOS=linux GOARCH=$$arch BIN=dist/build; \
	done
	rm -r dist/build
	cd dist && sha256sum trefoil_* >SHA256SUMS

clean:
	rm -rf bin dist
