name: nightly
on:
  schedule:
    - cron: "15 11 * * *"
permissions: {}
jobs:
  tests:
    uses: ./.github/workflows/stages.yml # zizmor: ignore[self-repository] actionlint knows only this form
    permissions:
      contents: read
      id-token: write
    with:
      stages: unit
