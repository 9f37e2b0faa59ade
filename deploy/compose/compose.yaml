# Three nodes: `docker compose up --wait` in this folder, then amqp://admin:admin@127.0.0.1:5672/.
# Ports are published on the host's loopback only. Set your own TREFOIL_DEFAULT_PASS before widening them.
name: trefoil

x-image: &image
  image: trefoil
  pull_policy: never
  read_only: true
  cap_drop: [ALL]

x-node: &node
  <<: *image
  restart: unless-stopped
  # Without a limit each node would count on 60% of the host's memory, and Docker's default log never rotates.
  mem_limit: ${NODE_MEMORY:-2g}
  logging:
    driver: local
  depends_on:
    secret:
      condition: service_completed_successfully
  environment:
    TREFOIL_RPC: :25672
    TREFOIL_GOSSIP: :25673
    TREFOIL_JOIN: node1:25673,node2:25673,node3:25673
    TREFOIL_EXPECT: 3
    TREFOIL_SECRET_FILE: /shared/secret
    TREFOIL_DEFAULT_USER: ${TREFOIL_DEFAULT_USER:-admin}
    TREFOIL_DEFAULT_PASS: ${TREFOIL_DEFAULT_PASS:-admin}
    # For `docker compose exec node1 trefoil status` and the like.
    TREFOIL_USER: ${TREFOIL_DEFAULT_USER:-admin}
    TREFOIL_PASSWORD: ${TREFOIL_DEFAULT_PASS:-admin}

services:
  # Builds the image, and makes a random cluster secret the first time.
  secret:
    <<: *image
    build:
      context: ../..
      dockerfile: deploy/compose/Dockerfile
      target: ${IMAGE_TARGET:-source}
    command: secret /data/secret
    network_mode: none
    healthcheck:
      disable: true
    volumes: ["secret:/data"]

  node1:
    <<: *node
    command: serve --name node1
    ports: ["127.0.0.1:5672:5672", "127.0.0.1:15672:15672", "127.0.0.1:15692:15692"]
    volumes: ["node1:/data", "secret:/shared:ro"]

  node2:
    <<: *node
    command: serve --name node2
    ports: ["127.0.0.1:5673:5672", "127.0.0.1:15673:15672", "127.0.0.1:15693:15692"]
    volumes: ["node2:/data", "secret:/shared:ro"]

  node3:
    <<: *node
    command: serve --name node3
    ports: ["127.0.0.1:5674:5672", "127.0.0.1:15674:15672", "127.0.0.1:15694:15692"]
    volumes: ["node3:/data", "secret:/shared:ro"]

volumes:
  secret:
  node1:
  node2:
  node3:
