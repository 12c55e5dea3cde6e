# Says what a pull request broke. Copy it to .github/workflows, and replace OWNER with the farm's.
name: Conformance

on: pull_request

permissions:
  contents: read

concurrency:
  group: conformance-${{ github.event.pull_request.number }}
  cancel-in-progress: true

jobs:
  # Every pull request, a fork's too. This job has no secrets, and needs no cluster or stored run.
  hosted:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    permissions:
      contents: read
      pull-requests: write
    steps:
      - uses: actions/checkout@v4
        with:
          # The check needs the merge base.
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: OWNER/conformance-farm@main
        id: farm
        with:
          suites: tests
          backends: cpu,opencl
          changed: true
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() && steps.farm.outputs.reports }}
        with:
          name: conformance-hosted
          path: ${{ steps.farm.outputs.reports }}

  # Only branches of this repository, whose authors can already run code on the cluster.
  cluster:
    if: github.event.pull_request.head.repo.full_name == github.repository && github.actor != 'dependabot[bot]'
    runs-on: self-hosted
    timeout-minutes: 30
    permissions:
      contents: read
      pull-requests: write
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: OWNER/conformance-farm@main
        with:
          suites: tests
          backends: cuda
          changed: true
          budget: 10m
          # The runner has the cluster's own version of the farm.
          install: false
          address: ${{ vars.FARM_ADDRESS }}
          cluster-token: ${{ secrets.FARM_CLUSTER_TOKEN }}
          db: ${{ secrets.FARM_DB }}
