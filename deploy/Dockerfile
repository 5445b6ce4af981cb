# From the repository's root: docker build -f deploy/Dockerfile -t kdelay:0.1.0 .

FROM rust:1.95-slim-bookworm AS build
# librdkafka, OpenSSL, curl, zlib and zstd are built from source and linked in. librdkafka leaves
# out OIDC unless it also finds a libcurl on the system.
RUN apt-get update \
 && apt-get install --yes --no-install-recommends make gcc g++ perl libcurl4-openssl-dev \
 && rm -rf /var/lib/apt/lists/*
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo build --release --locked --package kdelay \
 && cp target/release/kdelay /usr/local/bin/

FROM debian:bookworm-slim
RUN apt-get update \
 && apt-get install --yes --no-install-recommends ca-certificates \
 && rm -rf /var/lib/apt/lists/* \
 && groupadd --gid 10001 kdelay \
 && useradd --uid 10001 --gid 10001 --no-create-home --shell /usr/sbin/nologin kdelay \
 && install -d -o kdelay -g kdelay -m 0700 /var/lib/kdelay
COPY --from=build /usr/local/bin/kdelay /usr/local/bin/
# A number, so that Kubernetes can check runAsNonRoot.
USER 10001:10001
# Off loopback, the API and the console stay off until there is a token.
ENV KDELAY_HTTP=0.0.0.0:9470
ENV KDELAY_DATA_DIR=/var/lib/kdelay
VOLUME /var/lib/kdelay
EXPOSE 9470
ENTRYPOINT ["kdelay"]
CMD ["serve"]
