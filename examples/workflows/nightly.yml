# Runs everything in depth, and stores the base that checks on the cluster compare with.
# Copy it to .github/workflows, and replace OWNER with the farm's.
name: Nightly conformance

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

concurrency: nightly-conformance

jobs:
  cluster:
    runs-on: self-hosted
    timeout-minutes: 360
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: OWNER/conformance-farm@main
        id: farm
        with:
          command: run
          name: nightly
          suites: |
            ops
            tests
          backends: cpu,cuda
          depth: deep
          # The runner has the cluster's own version of the farm.
          install: false
          address: ${{ vars.FARM_ADDRESS }}
          cluster-token: ${{ secrets.FARM_CLUSTER_TOKEN }}
          db: ${{ secrets.FARM_DB }}
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() && steps.farm.outputs.reports }}
        with:
          name: nightly-conformance
          path: ${{ steps.farm.outputs.reports }}
