name: macOS

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  metal:
    runs-on: macos-15
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: make install
      # A hosted Mac can report MPS as available and then fail to allocate.
      - name: Probe MPS by computing
        run: |
          if .venv/bin/python -c 'import torch; assert torch.ones(64, device="mps").sum().item() == 64'; then
            echo "FARM_TEST_REQUIRES=metal" >> "$GITHUB_ENV"
          else
            echo "::warning::MPS cannot compute on this runner, so nothing ran on Metal."
          fi
      - run: .venv/bin/pytest tests/gpu
