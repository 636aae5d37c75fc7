# From the repository's root: docker build --file docker/Dockerfile --tag farqp .
ARG BUILDER=rust:1.95-bookworm
ARG BASE=debian:bookworm-slim

FROM $BUILDER AS build
# A folder of the context that holds farqp and farqp-lab. They are then taken as they are.
ARG PREBUILT
WORKDIR /source
COPY . .
RUN [ -n "$PREBUILT" ] || cargo build --locked --release --package farqp --package farqp-e2e --bin farqp --bin farqp-lab
RUN cd "${PREBUILT:-target/release}" && install -D --target-directory /built farqp farqp-lab

FROM $BASE AS base
COPY --from=build /built/farqp /usr/local/bin/
WORKDIR /etc/farqp
HEALTHCHECK --interval=5s --timeout=3s CMD ["farqp", "health", "--config", "farqp.toml"]

# Adds software RDMA hosts and an emulated WAN, for compose.yaml.
FROM base AS demo
RUN apt-get update && apt-get install --yes --no-install-recommends iproute2 && rm -rf /var/lib/apt/lists/*
COPY --from=build /built/farqp-lab /usr/local/bin/
COPY docker/demo /usr/local/bin/
ENTRYPOINT ["demo"]

FROM base AS gateway
VOLUME /etc/farqp
ENTRYPOINT ["farqp"]
CMD ["run", "--config", "farqp.toml"]
