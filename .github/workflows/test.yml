name: test

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    # Weekly, on the newest torch: DataPipes are due to leave it one day.
    - cron: "17 4 * * 1"

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: make test ${{ github.event_name == 'schedule' && 'TORCH=torch' || '' }}
