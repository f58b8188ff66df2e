//! Where Claude Code keeps its transcripts.

use std::fs::Metadata;
use std::path::PathBuf;

use crate::base::files::entries;

/// A subagent's transcript lies in a folder below its session's.
const DEPTH: usize = 4;

/// The transcript at `path`, or those in that folder. No symlink is followed.
pub fn below(path: PathBuf) -> Vec<(PathBuf, Metadata)> {
    let (mut found, mut paths) = (Vec::new(), vec![(path, 0)]);
    while let Some((path, depth)) = paths.pop() {
        match path.symlink_metadata() {
            Ok(folder) if folder.is_dir() && depth < DEPTH => {
                paths.extend(entries(&path).map(|entry| (entry.path(), depth + 1)));
            }
            Ok(file) if file.is_file() && path.extension().is_some_and(|end| end == "jsonl") => {
                found.push((path, file));
            }
            _ => {}
        }
    }
    found
}
