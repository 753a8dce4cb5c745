# Written by `nox -s ci-generate` from [tool.nox-stages] in pyproject.toml. Change those, not this file.
name: stages
'on':
  pull_request:
    types:
      - opened
      - synchronize
      - reopened
  merge_group: {}
  push:
    branches:
      - main
  schedule:
    - cron: 23 4 * * 1
  workflow_dispatch:
    inputs:
      stages: {description: 'Only these stages, with spaces between them', type: string}
      event: {description: Run as this event or schedule would, default: manual, type: choice, options: [manual, weekly]}
  workflow_call:
    inputs:
      stages: {description: 'Only these stages, with spaces between them', type: string}
      event: {description: Run as this event or schedule would, default: manual, type: string}
permissions:
  contents: read
concurrency:
  group: stages-${{ github.workflow }}-${{ github.event_name == 'pull_request' && github.ref || github.run_id }}
  cancel-in-progress: true
defaults:
  run:
    shell: bash
env:
  NOX_SCRIPT_MODE: none
  NOX_STAGES_ONLY: ${{ inputs.stages }}
  NOX_STAGES_EVENT: ${{ inputs.event }}
jobs:
  unit:
    name: unit
    if: ${{ (!inputs.stages || contains(format(' {0} ', inputs.stages), ' unit ')) }}
    runs-on: ubuntu-latest
    timeout-minutes: 315
    permissions:
      contents: read
      packages: read
    container:
      image: python:3.11-bookworm
      options: --privileged --init --volume=/var/lib/containers --shm-size=8g --user=0
    steps:
      - uses: actions/checkout@df4cb1c069e1874edd31b4311f1884172cec0e10 # v6.0.3
        with:
          persist-credentials: false
      - uses: astral-sh/setup-uv@08807647e7069bb48b6ef5acd8ec9567f424441b # v8.1.0
        with:
          enable-cache: auto
          prune-cache: false
          cache-suffix: ad99fc65ad15
          ignore-nothing-to-cache: true
      - uses: mamba-org/setup-micromamba@d7c9bd84e824b79d2af72a2d4196c7f4300d3476 # v3.0.0
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      - name: Start the services
        run: bash ci/workflow-services.sh
        env:
          PIP_EXTRA_INDEX_URL: ${{ vars.TORCH_CPU_INDEX }}
      - name: Run unit
        run: uvx --from nox==2026.12.24 --with-editable . nox -s unit
      - if: ${{ always() }}
        uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: run-unit-attempt-${{ github.run_attempt }}
          path: stage-results/runs
          include-hidden-files: true
          if-no-files-found: error
  e2e:
    name: e2e
    if: ${{ (!inputs.stages || contains(format(' {0} ', inputs.stages), ' e2e ')) }}
    runs-on: ubuntu-latest
    timeout-minutes: 315
    permissions:
      contents: read
      packages: read
    container:
      image: python:3.11-bookworm
      options: --privileged --init --volume=/var/lib/containers --shm-size=8g --user=0
    steps:
      - uses: actions/checkout@df4cb1c069e1874edd31b4311f1884172cec0e10 # v6.0.3
        with:
          persist-credentials: false
      - uses: astral-sh/setup-uv@08807647e7069bb48b6ef5acd8ec9567f424441b # v8.1.0
        with:
          enable-cache: auto
          prune-cache: false
          cache-suffix: ad99fc65ad15
          ignore-nothing-to-cache: true
      - uses: mamba-org/setup-micromamba@d7c9bd84e824b79d2af72a2d4196c7f4300d3476 # v3.0.0
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      - name: Start the services
        run: bash ci/workflow-services.sh
        env:
          PIP_EXTRA_INDEX_URL: ${{ vars.TORCH_CPU_INDEX }}
      - name: Run e2e
        run: uvx --from nox==2026.12.24 --with-editable . nox -s e2e
      - if: ${{ always() }}
        uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: run-e2e-attempt-${{ github.run_attempt }}
          path: stage-results/runs
          include-hidden-files: true
          if-no-files-found: error
  distributed:
    name: distributed
    if: ${{ (!inputs.stages || contains(format(' {0} ', inputs.stages), ' distributed ')) }}
    runs-on: ubuntu-latest
    timeout-minutes: 315
    permissions:
      contents: read
      packages: read
    container:
      image: python:3.11-bookworm
      options: --privileged --init --volume=/var/lib/containers --shm-size=8g --user=0
    steps:
      - uses: actions/checkout@df4cb1c069e1874edd31b4311f1884172cec0e10 # v6.0.3
        with:
          persist-credentials: false
      - uses: astral-sh/setup-uv@08807647e7069bb48b6ef5acd8ec9567f424441b # v8.1.0
        with:
          enable-cache: auto
          prune-cache: false
          cache-suffix: ad99fc65ad15
          ignore-nothing-to-cache: true
      - uses: mamba-org/setup-micromamba@d7c9bd84e824b79d2af72a2d4196c7f4300d3476 # v3.0.0
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      - name: Start the services
        run: bash ci/workflow-services.sh
        env:
          PIP_EXTRA_INDEX_URL: ${{ vars.TORCH_CPU_INDEX }}
      - name: Run distributed
        run: uvx --from nox==2026.12.24 --with-editable . nox -s distributed
      - if: ${{ always() }}
        uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: run-distributed-attempt-${{ github.run_attempt }}
          path: stage-results/runs
          include-hidden-files: true
          if-no-files-found: error
  slow:
    name: slow
    if: ${{ (!inputs.stages && (inputs.event == 'manual' || !inputs.event && (github.event_name == 'pull_request' || github.event_name == 'merge_group' || github.event_name == 'push' && github.ref_type == 'branch' || github.event_name == 'workflow_dispatch')) || contains(format(' {0} ', inputs.stages), ' slow ')) }}
    runs-on: ubuntu-latest
    timeout-minutes: 165
    permissions:
      contents: read
      packages: read
    container:
      image: python:3.11-bookworm
      options: --privileged --init --volume=/var/lib/containers --shm-size=8g --user=0
    steps:
      - uses: actions/checkout@df4cb1c069e1874edd31b4311f1884172cec0e10 # v6.0.3
        with:
          persist-credentials: false
      - uses: astral-sh/setup-uv@08807647e7069bb48b6ef5acd8ec9567f424441b # v8.1.0
        with:
          enable-cache: auto
          prune-cache: false
          cache-suffix: ad99fc65ad15
          ignore-nothing-to-cache: true
      - uses: mamba-org/setup-micromamba@d7c9bd84e824b79d2af72a2d4196c7f4300d3476 # v3.0.0
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      - name: Start the services
        run: bash ci/workflow-services.sh
        env:
          PIP_EXTRA_INDEX_URL: ${{ vars.TORCH_CPU_INDEX }}
      - name: Run slow
        run: uvx --from nox==2026.12.24 --with-editable . nox -s slow
      - if: ${{ always() }}
        uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: run-slow-attempt-${{ github.run_attempt }}
          path: stage-results/runs
          include-hidden-files: true
          if-no-files-found: error
  lint:
    name: lint
    if: ${{ (!inputs.stages || contains(format(' {0} ', inputs.stages), ' lint ')) }}
    runs-on: ubuntu-latest
    timeout-minutes: 315
    permissions:
      contents: read
      packages: read
    container:
      image: python:3.11-bookworm
      options: --privileged --init --volume=/var/lib/containers --shm-size=8g --user=0
    steps:
      - uses: actions/checkout@df4cb1c069e1874edd31b4311f1884172cec0e10 # v6.0.3
        with:
          persist-credentials: false
      - uses: astral-sh/setup-uv@08807647e7069bb48b6ef5acd8ec9567f424441b # v8.1.0
        with:
          enable-cache: auto
          prune-cache: false
          cache-suffix: af14872a1e49
          ignore-nothing-to-cache: true
      - name: Run lint
        run: uvx --from nox==2026.12.24 --with-editable . nox -s lint
      - if: ${{ always() }}
        uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: run-lint-attempt-${{ github.run_attempt }}
          path: stage-results/runs
          include-hidden-files: true
          if-no-files-found: error
  docs:
    name: docs
    if: ${{ (!inputs.stages || contains(format(' {0} ', inputs.stages), ' docs ')) }}
    runs-on: ubuntu-latest
    timeout-minutes: 315
    permissions:
      contents: read
      packages: read
    container:
      image: python:3.11-bookworm
      options: --privileged --init --volume=/var/lib/containers --shm-size=8g --user=0
    steps:
      - uses: actions/checkout@df4cb1c069e1874edd31b4311f1884172cec0e10 # v6.0.3
        with:
          persist-credentials: false
      - uses: astral-sh/setup-uv@08807647e7069bb48b6ef5acd8ec9567f424441b # v8.1.0
        with:
          enable-cache: auto
          prune-cache: false
          cache-suffix: be1a69e9c741
          ignore-nothing-to-cache: true
      - name: Run docs
        run: uvx --from nox==2026.12.24 --with-editable . nox -s docs
      - if: ${{ always() }}
        uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: run-docs-attempt-${{ github.run_attempt }}
          path: stage-results/runs
          include-hidden-files: true
          if-no-files-found: error
  pre-releases:
    name: pre-releases
    if: ${{ (!inputs.stages && (inputs.event == 'weekly' || inputs.event == 'manual' || !inputs.event && (github.event.schedule == '23 4 * * 1' || github.event_name == 'workflow_dispatch')) || contains(format(' {0} ', inputs.stages), ' pre-releases ')) }}
    runs-on: ubuntu-latest
    timeout-minutes: 315
    permissions:
      contents: read
      packages: read
    container:
      image: python:3.11-bookworm
      options: --privileged --init --volume=/var/lib/containers --shm-size=8g --user=0
    steps:
      - uses: actions/checkout@df4cb1c069e1874edd31b4311f1884172cec0e10 # v6.0.3
        with:
          persist-credentials: false
      - uses: astral-sh/setup-uv@08807647e7069bb48b6ef5acd8ec9567f424441b # v8.1.0
        with:
          enable-cache: auto
          prune-cache: false
          cache-suffix: '666d0203d094'
          ignore-nothing-to-cache: true
      - uses: mamba-org/setup-micromamba@d7c9bd84e824b79d2af72a2d4196c7f4300d3476 # v3.0.0
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      - name: Start the services
        run: bash ci/workflow-services.sh
        env:
          PIP_EXTRA_INDEX_URL: ${{ vars.TORCH_CPU_INDEX }}
      - name: Run pre-releases
        run: uvx --from nox==2026.12.24 --with-editable . nox -s pre-releases
      - if: ${{ always() }}
        uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: run-pre-releases-attempt-${{ github.run_attempt }}
          path: stage-results/runs
          include-hidden-files: true
          if-no-files-found: error
  gate:
    name: ${{ (inputs.stages || inputs.event && inputs.event != 'manual') && 'ci-gate (chosen)' || 'ci-gate' }}
    if: ${{ always() }}
    needs:
      - unit
      - e2e
      - distributed
      - slow
      - lint
      - docs
      - pre-releases
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@df4cb1c069e1874edd31b4311f1884172cec0e10 # v6.0.3
        with:
          persist-credentials: false
      - uses: astral-sh/setup-uv@08807647e7069bb48b6ef5acd8ec9567f424441b # v8.1.0
        with:
          enable-cache: auto
          prune-cache: false
          cache-suffix: gate
          ignore-nothing-to-cache: true
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: run-*
          path: stage-results/artifacts
      - name: Give the verdict
        run: uvx --from nox==2026.12.24 --with-editable . nox -s ci-gate
        env:
          NOX_STAGES_NEEDS: ${{ toJSON(needs) }}
      - name: Check that this workflow is up to date
        if: ${{ !cancelled() }}
        run: uvx --from nox==2026.12.24 --with-editable . nox -s ci-generate -- --check
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: report-attempt-${{ github.run_attempt }}
          path: |-
            stage-results/report
            stage-results/runs
          include-hidden-files: true
