//! What an unfinished rebase, cherry-pick or `git am` does when the user continues it outside.

use std::path::Path;

use super::config;
use super::config_changes::is_plain_name;

/// Ends the shell unless it runs inside permbox, which sets this variable.
const ONLY_INSIDE: &[u8] = br#": "${PERMBOX:?this step was planned in the sandbox}"; "#;

/// The bytes to store for `candidate`.
pub fn validate(path: &Path, current: &[u8], candidate: Vec<u8>) -> Result<Vec<u8>, String> {
    // git runs `git-merge-STRATEGY`, and with a slash that is a path in the workspace.
    let is_harmless = match path.file_name().and_then(|name| name.to_str()) {
        Some("git-rebase-todo") => return Ok(confine_commands(current, &candidate)),
        Some("strategy") => is_plain_name(candidate.trim_ascii_end()),
        Some("opts") => config::parse(&candidate).is_ok_and(|entries| {
            let mut strategies = entries.iter().filter(|at| at.key == b"options.strategy");
            strategies.all(|entry| entry.value.as_deref().is_some_and(is_plain_name))
        }),
        // `--build-fake-ancestor`, however it is shortened, writes to any path.
        Some("apply-opt") => memchr::memmem::find(&candidate, b"--b").is_none(),
        _ => false,
    };
    is_harmless
        .then_some(candidate)
        .ok_or_else(|| "it names a program or a file for git to use".into())
}

/// The to-do list, in which every command that `current` does not have runs only inside.
fn confine_commands(current: &[u8], candidate: &[u8]) -> Vec<u8> {
    let known: rustc_hash::FxHashSet<_> = lines(current).filter_map(command).collect();
    let confined = |line: &[u8]| match command(line) {
        Some(new) if !new.starts_with(ONLY_INSIDE) && !known.contains(new) => {
            [b"exec ", ONLY_INSIDE, new, b"\n"].concat()
        }
        _ => line.to_vec(),
    };
    lines(candidate).flat_map(confined).collect()
}

fn lines(list: &[u8]) -> impl Iterator<Item = &[u8]> {
    list.split_inclusive(|&byte| byte == b'\n')
}

fn command(line: &[u8]) -> Option<&[u8]> {
    let line = line.trim_ascii();
    let (verb, rest) = line.split_at(line.iter().position(u8::is_ascii_whitespace)?);
    matches!(verb, b"exec" | b"x").then(|| rest.trim_ascii_start())
}
