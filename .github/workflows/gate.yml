# The reusable gate. docs/upgrades.md shows how to call it.
name: specconform gate

on:
  workflow_call:
    inputs:
      package:
        description: What pip installs, such as git+https://github.com/OWNER/specconform@COMMIT
        type: string
        required: true
      runner:
        description: The label of the self-hosted runners that have the GPUs, or the name of a runner scale set
        type: string
        required: true
      scale-set:
        description: Whether runner names a scale set of Actions Runner Controller, which has no self-hosted label
        type: boolean
        default: false
      python:
        description: The runners' Python, 3.11 or later. By default it is installed on Ubuntu, and looked for elsewhere
        type: string
        default: ""
      matrix:
        description: The matrix, in the caller's repository
        type: string
        default: specconform.toml
      image:
        description: The value of ${IMAGE} in the matrix
        type: string
        default: ""
      name:
        description: Tells this gate from others in the repository. Its approved run is kept on the branch NAME-runs
        type: string
        default: specconform
      pages:
        description: Whether to publish the default branch's report to GitHub Pages
        type: boolean
        default: true
      minutes:
        description: The longest that one shard may hold a runner
        type: number
        default: 360
    secrets:
      HF_TOKEN:
        description: For gated models
        required: false

permissions: {}

# A new push to a pull request frees its GPUs. Other runs take turns, so that each sees the last one's approval.
# By default only one run may wait, and the next cancels it.
concurrency:
  group: ${{ inputs.name }}-gate-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}
  queue: ${{ github.event_name == 'pull_request' && 'single' || 'max' }}

defaults:
  run:
    shell: bash

env:
  PACKAGE: ${{ inputs.package }}
  MATRIX: ${{ inputs.matrix }}
  IMAGE: ${{ inputs.image }}
  STORE: ${{ inputs.name }}-runs

jobs:
  plan:
    name: Plan
    runs-on: ubuntu-latest
    timeout-minutes: 15
    permissions:
      contents: read
    outputs:
      shards: ${{ steps.plan.outputs.shards }}
      default-branch: ${{ github.ref == format('refs/heads/{0}', github.event.repository.default_branch) }}
    steps:
      # It fails, since GitHub counts a skipped job as a passed check.
      - name: Refuse code from a fork
        if: >-
          !contains(fromJSON('["push", "workflow_dispatch", "schedule", "merge_group"]'), github.event_name)
          && !(github.event_name == 'pull_request' && github.event.pull_request.head.repo.full_name == github.repository)
        run: |
          echo "::error::Only this repository's own branches may use its GPUs. Review the change, and push it to one."
          exit 1
      - uses: actions/checkout@d23441a48e516b6c34aea4fa41551a30e30af803 # v6.1.0
        with:
          persist-credentials: false
      - uses: actions/setup-python@ece7cb06caefa5fff74198d8649806c4678c61a1 # v6.3.0
        with:
          python-version: "3.12"
      - name: Install specconform
        run: python -m pip install --quiet -- "$PACKAGE"
      - name: List the shards
        id: plan
        run: |
          specconform plan --matrix "$MATRIX"
          shards=$(specconform plan --matrix "$MATRIX" --github)
          echo "shards=$shards" >>"$GITHUB_OUTPUT"
      # Only a runner can time a slower server a second time, so the shards are compared too.
      - name: Fetch the approved run
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          gh auth setup-git
          remote="$GITHUB_SERVER_URL/$GITHUB_REPOSITORY"
          found=$(git ls-remote "$remote" "refs/heads/$STORE")
          if [ -n "$found" ]; then git clone --quiet --depth 1 --branch "$STORE" "$remote" "$RUNNER_TEMP/store"; fi
      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: ${{ inputs.name }}-approved
          path: ${{ runner.temp }}/store/approved
          if-no-files-found: ignore
          overwrite: true

  run:
    name: Run ${{ matrix.shard }}
    needs: plan
    runs-on: ${{ fromJSON(format(inputs.scale-set && '["{0}"]' || '["self-hosted", "{0}"]', inputs.runner)) }}
    timeout-minutes: ${{ inputs.minutes }}
    permissions:
      contents: read
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.shards) }}
    steps:
      - uses: actions/checkout@d23441a48e516b6c34aea4fa41551a30e30af803 # v6.1.0
        with:
          persist-credentials: false
      # The builds of setup-python are for Ubuntu alone.
      - name: Find a Python
        id: python
        env:
          GIVEN: ${{ inputs.python }}
        run: |
          if [ -z "$GIVEN" ] && grep -qsx ID=ubuntu /etc/os-release; then exit; fi
          if [ -n "$GIVEN" ]; then set -- "$GIVEN"; else set -- python3 python3.{14,13,12,11}; fi
          for name; do
            if "$name" -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
              echo "found=$name" >>"$GITHUB_OUTPUT"
              exit
            fi
          done
          echo "::error::This runner has no Python 3.11 or later with venv (tried $*). Install one, or set the input python."
          exit 1
      - uses: actions/setup-python@ece7cb06caefa5fff74198d8649806c4678c61a1 # v6.3.0
        if: steps.python.outputs.found == ''
        with:
          python-version: "3.12"
      # This runner's Python outlives the job, so nothing is installed into it.
      - name: Install specconform
        env:
          PYTHON: ${{ steps.python.outputs.found || 'python' }}
        run: |
          "$PYTHON" -m venv "$RUNNER_TEMP/venv"
          "$RUNNER_TEMP/venv/bin/python" -m pip install --quiet -- "$PACKAGE"
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: ${{ inputs.name }}-approved
          merge-multiple: true
          path: ${{ runner.temp }}/approved
      # With exec, the signal that cancels the job reaches specconform, which stops its server.
      - name: Boot, probe and judge
        env:
          SHARD: ${{ matrix.shard }}
          HF_TOKEN: ${{ secrets.HF_TOKEN }}
        run: |
          if [ -f "$RUNNER_TEMP/approved/run.json" ]; then set -- --against "$RUNNER_TEMP/approved"; fi
          exec "$RUNNER_TEMP/venv/bin/specconform" run \
            --matrix "$MATRIX" --shard "$SHARD" --out "$RUNNER_TEMP/shards/$SHARD" "$@"
      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        if: always()
        with:
          name: ${{ inputs.name }}-shard-${{ matrix.shard }}
          path: ${{ runner.temp }}/shards
          overwrite: true

  verdict:
    name: Verdict
    needs: [plan, run]
    if: always()
    runs-on: ubuntu-latest
    timeout-minutes: 30
    permissions:
      contents: read
    outputs:
      merged: ${{ steps.summary.outcome == 'success' }}
      reported: ${{ steps.report.outcome == 'success' }}
    steps:
      - name: Require a plan
        if: needs.plan.result != 'success'
        run: exit 1
      - uses: actions/setup-python@ece7cb06caefa5fff74198d8649806c4678c61a1 # v6.3.0
        with:
          python-version: "3.12"
      - name: Install specconform
        run: python -m pip install --quiet -- "$PACKAGE"
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: ${{ inputs.name }}-shard-*
          merge-multiple: true
          path: shards
      # Only a branch that is known not to exist means a first run. Any other failure is red.
      - name: Fetch the approved run and the history
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          gh auth setup-git
          remote="$GITHUB_SERVER_URL/$GITHUB_REPOSITORY"
          found=$(git ls-remote "$remote" "refs/heads/$STORE")
          if [ -n "$found" ]; then git clone --quiet --depth 1 --branch "$STORE" "$remote" store; fi
      - name: Merge the shards and compare
        id: merge
        run: |
          if [ -d store/approved ]; then set -- --against store/approved; fi
          specconform merge shards/* --out run --junitxml run/junit.xml "$@"
      - name: Write the job summary
        id: summary
        if: always() && steps.merge.outcome != 'skipped'
        run: cat run/summary.md >>"$GITHUB_STEP_SUMMARY"
      - name: Build the report
        id: report
        if: always() && steps.summary.outcome == 'success'
        run: |
          if [ -f store/history.jsonl ]; then cp store/history.jsonl run/; fi
          specconform report run --history run/history.jsonl
      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        if: always() && steps.summary.outcome == 'success'
        with:
          name: ${{ inputs.name }}-run
          path: run
          overwrite: true
      - name: Require every shard's job
        if: needs.run.result != 'success'
        run: exit 1

  # The jobs that may write run neither specconform nor the repository's code.
  store:
    name: Keep the approved run and the history
    needs: [plan, verdict]
    if: ${{ !cancelled() && needs.plan.outputs.default-branch == 'true' && needs.verdict.outputs.reported == 'true' }}
    runs-on: ubuntu-latest
    timeout-minutes: 15
    permissions:
      contents: write # to push the branch NAME-runs
    steps:
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: ${{ inputs.name }}-run
          path: run
      # The branch is always one commit, so it does not grow. The push is refused if another run has moved it meanwhile.
      - name: Commit them
        env:
          GH_TOKEN: ${{ github.token }}
          RESULT: ${{ needs.verdict.result }}
          HISTORY_BYTES: 20000000
        run: |
          gh auth setup-git
          remote="$GITHUB_SERVER_URL/$GITHUB_REPOSITORY"
          found=$(git ls-remote "$remote" "refs/heads/$STORE")
          if [ -n "$found" ]; then git clone --quiet --depth 1 --branch "$STORE" "$remote" store; else git init --quiet store; fi
          base=$(git -C store rev-parse --quiet --verify HEAD || true)
          tac run/history.jsonl | LC_ALL=C awk -v room="$HISTORY_BYTES" '(room -= length + 1) >= 0' | tac >store/history.jsonl
          if [ "$RESULT" = success ]; then
            rm -rf store/approved
            mkdir store/approved
            cp -r run/{run.json,selection.json,verdict.json,servers} store/approved/
            find store/approved -name '*.log' -delete
            echo "$GITHUB_SHA" >store/approved-commit
          fi
          git -C store add --all
          tree=$(git -C store write-tree)
          commit=$(git -C store -c user.name=specconform -c user.email= commit-tree -m "$RESULT at $GITHUB_SHA" "$tree")
          git -C store push --quiet --force-with-lease="refs/heads/$STORE:$base" "$remote" "$commit:refs/heads/$STORE"

  pages:
    name: Publish the report
    needs: [plan, verdict]
    if: >-
      !cancelled() && inputs.pages
      && needs.plan.outputs.default-branch == 'true' && needs.verdict.outputs.reported == 'true'
    runs-on: ubuntu-latest
    timeout-minutes: 15
    permissions:
      pages: write # to deploy
      id-token: write # to prove where the deployment comes from
    environment:
      name: github-pages
      url: ${{ steps.deploy.outputs.page_url }}
    steps:
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: ${{ inputs.name }}-run
          path: run
      - name: Make the site
        run: install -D -m 644 run/report.html site/index.html
      # A second attempt cannot reuse the first one's name.
      - uses: actions/upload-pages-artifact@fc324d3547104276b827a68afc52ff2a11cc49c9 # v5.0.0
        with:
          name: ${{ inputs.name }}-site-${{ github.run_attempt }}
          path: site
      - uses: actions/deploy-pages@cd2ce8fcbc39b97be8ca5fce6e763baed58fa128 # v5.0.0
        id: deploy
        with:
          artifact_name: ${{ inputs.name }}-site-${{ github.run_attempt }}

  comment:
    name: Tell the pull request
    needs: verdict
    if: ${{ !cancelled() && github.event_name == 'pull_request' && needs.verdict.outputs.merged == 'true' }}
    runs-on: ubuntu-latest
    timeout-minutes: 5
    permissions:
      pull-requests: write # to comment
    steps:
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: ${{ inputs.name }}-run
          path: run
      - name: Post the summary
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.pull_request.number }}
        run: gh pr comment "$NUMBER" --repo "$GITHUB_REPOSITORY" --body-file run/summary.md
