//! Git's pointer files: `.git`, `commondir` and `gitdir`. They choose whose config and hooks git obeys.

use std::ffi::OsStr;
use std::path::Path;

use super::checkouts::{Places, resolve_plainly};
use crate::policy::access::Protected;

pub fn validate(places: &Places, path: &Path, candidate: &[u8]) -> Result<(), String> {
    if places.is_own_git_file(path) {
        return Err("it says where this repository is".into());
    }
    let text = candidate.trim_suffix(b"\n");
    let folder = path.parent().unwrap_or(path);
    let is_worktree_entry = folder.parent().is_some_and(|up| up.ends_with("worktrees"));
    let is_sound = match path.file_name().and_then(|name| name.to_str()) {
        Some(".git") => text
            .strip_prefix(b"gitdir: ")
            .is_some_and(|target| leads_to_git_dir(places, folder, target)),
        Some("commondir") => {
            let common_dir = resolve_plainly(folder, text);
            is_worktree_entry
                && text == b"../.."
                && common_dir.is_some_and(|target| is_guarded(places, &target))
        }
        // `git worktree remove` and `repair` act on the folder that this names.
        Some("gitdir") => resolve_plainly(folder, text).is_some_and(|target| {
            is_worktree_entry && target.ends_with(".git") && places.is_writable(&target)
        }),
        _ => false,
    };
    match is_sound {
        true => Ok(()),
        false => Err("it must point to a worktree or submodule of the repository".into()),
    }
}

/// Only two kinds of path pass no folder that the sandbox could later swap for a symlink:
/// one into the repository's own git directory, and one straight up to a `.git`.
fn leads_to_git_dir(places: &Places, folder: &Path, text: &[u8]) -> bool {
    let Some(target) = resolve_plainly(folder, text) else {
        return false;
    };
    let own = places.repository.as_ref().map(|own| own.common_dir.clone());
    let mut steps = text.split(|&byte| byte == b'/');
    let goes_straight_up = steps.find(|step| *step != b"..") == Some(b".git");
    let above = folder.ancestors().skip(1).map(|up| up.join(".git"));
    let mut anchors = own.into_iter().chain(above.filter(|_| goes_straight_up));
    let Some(anchor) = anchors.find(|anchor| target.starts_with(anchor)) else {
        return false;
    };
    let below: Vec<_> = target
        .iter()
        .skip(anchor.iter().count())
        .map(OsStr::to_str)
        .collect();
    // The policy keeps symlinks out of these places.
    let is_fixed = matches!(
        below[..],
        [] | [Some("modules"), _, ..]
            | [Some("worktrees"), _]
            | [Some("worktrees"), _, Some("modules"), _, ..]
    );
    // git would cut trailing blanks off and so reach another folder.
    text.trim_ascii_end() == text && is_fixed && is_guarded(places, &target)
}

fn is_guarded(places: &Places, git_dir: &Path) -> bool {
    let protection = |name| places.protection(&git_dir.join(name));
    protection("commondir") == Some(Protected::GitPointer)
        && protection("config") == Some(Protected::GitConfig)
        && protection("hooks/pre-commit") == Some(Protected::Sealed)
}
