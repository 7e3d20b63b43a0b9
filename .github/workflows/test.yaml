name: test
on:
  push: {branches: [main]}
  pull_request:
permissions: {contents: read}
jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - run: rustup toolchain install 1.100 --profile default && rustup default 1.100
      - run: sudo apt-get update
      - run: hack/lint-scripts
      - run: hack/lint-dependencies --advisories
      - run: hack/manifests --check
      - run: hack/test
