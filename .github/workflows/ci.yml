name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  tox:
    name: ${{ matrix.env }} on ${{ matrix.os }}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        env: [lint, types, py311, py313, lowest, docs, deep, napari]
        os: [ubuntu-latest]
        include:
          - {env: py311, os: windows-latest}
          - {env: py311, os: macos-latest}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.env == 'py313' && '3.13' || '3.11' }}
      - if: matrix.env == 'napari'
        run: .ci/install-screen
      - run: pip install tox
      - run: tox run -e ${{ matrix.env }}
