# From the repository's root: docker build -f deploy/Dockerfile -t kdelay:0.2.0 .
# `cargo xtask dist` builds the last stage alone, and supplies `files` itself.

FROM rust:1.95-slim-bookworm AS compiler
# librdkafka, OpenSSL, curl, zlib and zstd are built from source and linked in. librdkafka leaves
# out OIDC unless it also finds a libcurl on the system.
RUN apt-get update \
 && apt-get install --yes --no-install-recommends make gcc g++ perl libcurl4-openssl-dev \
    ca-certificates \
 && rm -rf /var/lib/apt/lists/*
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    CARGO_PROFILE_RELEASE_STRIP=symbols cargo build --release --locked --package kdelay \
 && deploy/image-files target/release/kdelay /files

FROM scratch AS files
COPY --from=compiler /files /

FROM scratch
COPY --from=files /root /
COPY --from=files --chown=10001:10001 /data /var/lib
ENV PATH=/usr/local/bin
# A number, so that Kubernetes can check runAsNonRoot.
USER 10001:10001
# Off loopback, the API and the console stay off until there is a token.
ENV KDELAY_HTTP=0.0.0.0:9470
ENV KDELAY_DATA_DIR=/var/lib/kdelay
VOLUME /var/lib/kdelay
EXPOSE 9470
ENTRYPOINT ["kdelay"]
CMD ["serve"]
