//! The files that a command line plainly reads or changes: its redirections and the operands of well-known programs.

use std::path::{Path, PathBuf};

use crate::base::path::base_name;
use crate::base::resolve::resolve;
use crate::base::shell::{Command, Script, home_as_tilde};
use crate::base::text::listed;
use crate::policy::rule::FileTool::{self, Edit, Read};

const READERS: &str = "base64 cat cmp comm cut diff file head hexdump less ls md5sum nl od paste \
    sha1sum sha256sum sort stat strings tac tail uniq wc";
/// Their first operand is a pattern or a script.
const FILTERS: &str = "awk egrep grep jq rg sed";
const WRITERS: &str = "rm rmdir tee touch";

/// Each command of `script` with the folder that it runs in, as `cd` moves it from `start`.
pub fn placed<'a>(
    script: &'a Script,
    start: &Path,
    home: &Path,
) -> Vec<(&'a Command<'a>, PathBuf)> {
    let mut folder = start.to_owned();
    let mut commands = Vec::new();
    for command in &script.commands {
        commands.push((command, folder.clone()));
        // The `cd` may have been a subshell's.
        if script.intricate && folder != start {
            commands.push((command, start.to_owned()));
        }
        if let [program, arguments @ ..] = &command.words[..]
            && program == "cd"
        {
            let target = operands(arguments).next().unwrap_or("~");
            // The kernel takes no longer path, and each command gets a copy.
            let fits = |path: &PathBuf| path.as_os_str().len() < libc::PATH_MAX as usize;
            folder = locate(target, &folder, home).filter(fits).unwrap_or(folder);
        }
    }
    commands
}

pub fn files_named(command: &Command, folder: &Path, home: &Path) -> Vec<(FileTool, PathBuf)> {
    let locate = |word: &str| locate(word, folder, home);
    let redirects = command.redirects.iter();
    let mut files: Vec<_> = redirects
        .filter_map(|to| Some((if to.writes { Edit } else { Read }, locate(&to.target)?)))
        .collect();
    let Some((program, arguments)) = command.unwrapped().split_first() else {
        return files;
    };
    let program = base_name(program);
    let is_among = |list| listed(list, program);
    let named = operands(arguments).skip(usize::from(is_among(FILTERS)));
    let named = named.filter_map(locate);
    let edits_in_place = arguments.iter().any(|word| word.starts_with("-i"));
    match program {
        "cp" | "mv" => {
            let destination = operands(arguments).next_back().and_then(locate);
            for source in named.filter(|path| Some(path) != destination.as_ref()) {
                files.push((Read, source.clone()));
                files.extend((destination.iter()).map(|to| (Edit, landing(&source, to))));
                files.extend((program == "mv").then_some((Edit, source)));
            }
        }
        "mkdir" => files.extend(named.filter(|path| !path.exists()).map(|path| (Edit, path))),
        "sed" if edits_in_place => {
            files.extend(named.flat_map(|path| [(Read, path.clone()), (Edit, path)]))
        }
        _ if is_among(WRITERS) => files.extend(named.map(|path| (Edit, path))),
        _ if is_among(READERS) || is_among(FILTERS) => files.extend(named.map(|path| (Read, path))),
        _ => {}
    }
    files
}

fn operands(arguments: &[String]) -> impl DoubleEndedIterator<Item = &str> {
    (arguments.iter().map(String::as_str)).filter(|word| !word.starts_with('-'))
}

/// `None` if only running the line would tell.
fn locate(word: &str, folder: &Path, home: &Path) -> Option<PathBuf> {
    let word = home_as_tilde(word);
    (!word.starts_with(['$', '`'])).then(|| resolve(&word, folder, home))
}

/// Where a copy of `source` goes.
fn landing(source: &Path, destination: &Path) -> PathBuf {
    match source.file_name() {
        Some(name) if destination.is_dir() => destination.join(name),
        _ => destination.to_owned(),
    }
}
