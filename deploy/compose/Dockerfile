# The context is the repository's root. The last target builds from source;
# --target prebuilt takes bin/trefoil from `make build` and pulls nothing.

FROM scratch AS base
# An empty folder for the user to own, which a new volume inherits.
COPY --chown=65532:65532 deploy/compose/volume /data
USER 65532:65532
ENV PATH=/bin:/bin/rabbitmq \
    TREFOIL_DATA=/data \
    TREFOIL_AMQP=:5672 TREFOIL_HTTP=:15672 TREFOIL_METRICS=:15692
VOLUME /data
EXPOSE 5672 15672 15692
HEALTHCHECK --interval=2s --timeout=3s --start-period=60s CMD ["trefoil", "ready"]
ENTRYPOINT ["trefoil"]
CMD ["serve"]

FROM base AS prebuilt
COPY bin/trefoil /bin/trefoil
COPY bin/rabbitmq /bin/rabbitmq

FROM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN make build

FROM base AS source
COPY --from=build /src/bin/trefoil /bin/trefoil
COPY --from=build /src/bin/rabbitmq /bin/rabbitmq
