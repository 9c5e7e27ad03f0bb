name: fuzz

on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  fuzz:
    runs-on: ubuntu-latest
    timeout-minutes: 180
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-go@v6
        with:
          go-version: 1.26.x
          cache-dependency-path: "**/go.sum"
      - run: make fuzz FUZZTIME=4m
      - if: failure()
        uses: actions/upload-artifact@v6
        with:
          name: failing inputs
          path: "**/testdata/fuzz"
          if-no-files-found: ignore
