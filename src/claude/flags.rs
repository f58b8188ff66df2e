//! Claude Code's flags that take values, hidden ones included, and its subcommands.
//! A slow test compares them with the installed client.

use crate::base::text::listed;
/// How many of the following words a flag takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Values {
    None,
    /// One, unless it starts with `-`.
    Optional,
    One,
    /// One, and then all up to the next flag.
    Many,
}

const FLAGS: [(Values, &str); 3] = [
    (
        Values::One,
        "--advisor --agent --agent-color --agent-id --agent-name --agent-type --agents \
         --append-subagent-system-prompt --append-subagent-system-prompt-file --append-system-prompt \
         --append-system-prompt-file --attach-serve --autocompact --client-data-url --correlation-id \
         --debug-file --deep-link-cwd-b64 --deep-link-last-fetch --deep-link-repo --effort --environment \
         --exec --fallback-model --fast-mode --forward-home-settings --handle-uri --inherit-permission-mode \
         --initialize-fields --input-format --instruction-dirs --json-schema --launch-model-request \
         --lead-shell-folder --lead-verify-key --managed-settings --max-budget-usd --max-thinking-tokens \
         --max-turns --messaging-socket-path --metadata --model --name -n --on-branch --output-format \
         --parent-session-id --permission-mode --permission-prompt-tool --permission-prompts \
         --plan-mode-instructions --plugin-dir --plugin-dir-no-mcp --plugin-url --pool --prefill \
         --prefill-b64 --proactivity --project-config-root --ref --remote-control-session-name-prefix \
         --resume-drops-turn --resume-session-at --rewind-files --runner-declares --sdk-url \
         --session-began-as-copy --session-id --setting-sources --settings --system-prompt \
         --system-prompt-file --system-prompt-snapshot --task-budget --team-name --teammate-mode --thinking \
         --thinking-display --tree-ready-file --watch-artifact --watch-artifact-no-autoreact --workload",
    ),
    (
        Values::Optional,
        "--cloud --debug -d --from-pr --prompt-suggestions --rc --remote --remote-control --resume -r \
         --teleport --worktree -w",
    ),
    (
        Values::Many,
        "--add-dir --allowedTools --allowed-tools --betas --channels --checkout-stand-in \
         --dangerously-load-development-channels --disallowedTools --disallowed-tools --file --mcp-config \
         --tools",
    ),
];

const SUBCOMMANDS: &str = "accept-program agents attach auth auto-mode doctor gateway import install kill logs mcp \
    plugin plugins purge respawn rm setup-token stop ultrareview update upgrade";

/// Subcommands only as the first word. After a flag, Claude Code takes them for a prompt.
const LEADING_SUBCOMMANDS: &str = "daemon remote-control self-hosted-runner";

/// Subcommands that change Claude Code's installation or its user-level setup, and run no project code:
/// the first word and, if one is needed, the second.
const MANAGEMENT: [(&str, &str); 4] = [
    ("accept-program install purge update upgrade", ""),
    ("auto-mode", "reset"),
    (
        "mcp",
        "add add-from-claude-desktop add-json remove reset-project-choices",
    ),
    (
        "plugin plugins",
        "autoremove configure disable enable i init install marketplace new prune remove \
         restore-set-aside uninstall update",
    ),
];

pub fn values_of(flag: &str) -> Values {
    let row = FLAGS.iter().find(|(_, flags)| listed(flags, flag));
    row.map_or(Values::None, |(values, _)| *values)
}

/// How many of the `following` words are values of `flag`.
pub fn value_count(flag: &str, following: &[&str]) -> usize {
    let plain = |skip| {
        let rest = following.iter().skip(skip);
        rest.take_while(|word| !word.starts_with('-')).count()
    };
    let required = following.len().min(1);
    match values_of(flag) {
        Values::None => 0,
        Values::Optional => plain(0).min(1),
        Values::One => required,
        Values::Many => required + plain(1),
    }
}

pub fn is_subcommand(word: &str) -> bool {
    listed(SUBCOMMANDS, word)
}

pub fn is_leading_subcommand(word: &str) -> bool {
    listed(LEADING_SUBCOMMANDS, word)
}

pub fn is_management(arguments: &[&str]) -> bool {
    let is_at = |index: usize, list| arguments.get(index).is_some_and(|word| listed(list, word));
    (MANAGEMENT.iter())
        .any(|(first, second)| is_at(0, first) && (second.is_empty() || is_at(1, second)))
}
