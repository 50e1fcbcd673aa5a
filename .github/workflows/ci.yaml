name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  # Docker runs here, so the cluster tests use kind.
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: {python-version: "3.11"}
      - run: rustup toolchain install 1.95 --profile minimal --component clippy,rustfmt && rustup default 1.95
      - uses: Swatinem/rust-cache@v2
      - run: .ci/run

  # The tests' images hold prebuilt binaries; users compile inside the Dockerfile.
  images-from-source:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - run: docker build --target server --tag baton . && docker run --rm baton --version
      - name: The serving image is under 60 MB compressed
        run: test "$(docker save baton | gzip | wc -c)" -lt 60000000
      - run: docker build --target operator --tag baton-operator . && docker run --rm baton-operator --version
