name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 75
    # .ci/run installs Debian 12's packages. buildah needs the privileges to build and run the image.
    container:
      image: rust:1.95-bookworm
      options: --privileged
    steps:
      - run: apt-get update && apt-get install --yes --no-install-recommends python3-venv python3-dev
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      # The checkout belongs to the runner's user, and the container's is root.
      - run: git config --system --add safe.directory "$GITHUB_WORKSPACE"
      - run: .ci/run
