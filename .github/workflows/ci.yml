name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  linux:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    container:
      # The install scripts are for Debian.
      image: rust:1.95-bookworm
      # One test mounts a small file system.
      options: --init --privileged
    steps:
      - uses: actions/checkout@v4
        with:
          # The upgrade tests build the first release from history.
          fetch-depth: 0
      - uses: actions/setup-go@v5
        with:
          go-version-file: docs/examples/go/go.mod
          cache: false
      - uses: actions/setup-node@v4
        with:
          node-version: 22
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: |
          git config --global --add safe.directory "$GITHUB_WORKSPACE"
          apt-get update
          apt-get install --yes --no-install-recommends default-jdk-headless maven python3-venv
      - run: .ci/run

  macos:
    runs-on: macos-15
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.95 --profile minimal
      - run: cargo +1.95 run --locked -- demo
