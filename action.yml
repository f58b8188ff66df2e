name: permbox
description: Run Claude Code with its deny rules held by the kernel, and fail if it was refused anything

inputs:
  run:
    description: The command to run inside the sandbox, as shell words, such as claude -p "$PROMPT"
    required: true
  options:
    description: More options for `permbox verify` and `permbox run`, as shell words
    default: ""
  working-directory:
    description: Where to run
    default: "."

runs:
  using: composite
  steps:
    - name: Install permbox
      shell: bash
      # Not in the checkout, whose rust-toolchain.toml and .cargo/config.toml could name programs to run.
      working-directory: ${{ github.action_path }}
      run: |
        if ! command -v permbox; then
          rust=$(sed -n 's/^rust-version = "\(.*\)"$/\1/p' Cargo.toml)
          rustup toolchain install "$rust" --profile minimal --no-self-update
          cargo "+$rust" install --locked --path . --root "$RUNNER_TEMP/permbox"
          echo "$RUNNER_TEMP/permbox/bin" >>"$GITHUB_PATH"
        fi

    - name: Verify that the rules hold on this runner
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        PERMBOX_ACTION_OPTIONS: ${{ inputs.options }}
      run: |
        eval "options=($PERMBOX_ACTION_OPTIONS)"
        permbox verify --profile ci "${options[@]}"

    - name: Run
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        PERMBOX_ACTION_OPTIONS: ${{ inputs.options }}
        PERMBOX_ACTION_RUN: ${{ inputs.run }}
      run: |
        eval "options=($PERMBOX_ACTION_OPTIONS)"
        eval "command=($PERMBOX_ACTION_RUN)"
        permbox run --profile ci --fail-on-denial "${options[@]}" -- "${command[@]}"
