name: check

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    name: ${{ matrix.name }}
    runs-on: ubuntu-latest
    timeout-minutes: 40
    strategy:
      fail-fast: false
      matrix:
        include:
          - name: tests, lint and API
            run: .ci/run
          - name: race detector
            run: make race
          - name: fuzz and soak
            run: make fuzz soak
          - name: platforms
            run: sudo apt-get update -q && sudo apt-get install -qy qemu-user && make platforms
          - name: install
            run: make install-check
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # The adapters require an earlier commit of the root module.
      - uses: actions/setup-go@v6
        with:
          go-version: 1.26.x
          cache-dependency-path: "**/go.sum"
      - run: ${{ matrix.run }}
      - if: failure()
        uses: actions/upload-artifact@v6
        with:
          name: failing inputs of ${{ matrix.name }}
          path: "**/testdata/fuzz"
          if-no-files-found: ignore

  elsewhere:
    name: ${{ matrix.os }}, Go ${{ matrix.go }}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 40
    strategy:
      fail-fast: false
      matrix:
        include:
          - {os: macos-latest, go: 1.26.x, install: brew install redis postgresql}
          - {os: windows-latest, go: 1.26.x} # The tests that need Redis are built for Unix only.
          - {os: ubuntu-latest, go: stable, install: make redis postgres}
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-go@v6
        with:
          go-version: ${{ matrix.go }}
          check-latest: true
          cache-dependency-path: "**/go.sum"
      - if: matrix.install
        run: ${{ matrix.install }}
      - run: for module in go.mod rules/go.mod cmd/pawl/go.mod adapter/*/go.mod; do go test -C "$(dirname "$module")" ./...; done
