//! The commands that Claude Code runs without asking, because they only read.

use crate::base::text::listed;
/// Whatever their arguments, unless [`WRITING_OPTIONS`] lists one.
const PROGRAMS: &str = "[ alias arch base64 basename cal cat cd cmp column comm cut date df diff dirname du echo \
    egrep expand expr false fd file find fmt fold free grep groups head help hexdump history id jq locale ls lsof \
    man md5sum netstat nl nproc numfmt od paste pgrep pr printf ps pwd readlink realpath rev rg seq sha1sum \
    sha256sum sleep sort ss stat strings tac tail test tput tr tree true type uname unexpand uptime wc which whoami";

const SUBCOMMANDS: [(&str, &str); 2] = [
    (
        "git",
        "blame,cat-file,config --get,describe,diff,for-each-ref,grep,log,ls-files,ls-remote,\
        merge-base,reflog,rev-list,rev-parse,shortlog,show,stash list,stash show,status,\
        worktree list",
    ),
    ("docker", "images,inspect,logs,ps"),
];

/// With options alone: an operand would be a name to create or set, or a file to write.
const WITHOUT_OPERANDS: &str = "git branch,git remote,git tag,hostname,ifconfig,uniq";

const EXACTLY: &str = "node --version,node -v,python --version,python3 --version";

/// The beginnings of arguments with which a reading program writes, or runs another.
const WRITING_OPTIONS: [(&str, &str); 10] = [
    ("date", "-s --set"),
    ("fd", "-x -X --exec"),
    ("find", "-delete -exec -ok -fls -fprint"),
    (
        "git",
        "--output --upload-pack --open-files --edit --set- --unset- expire delete",
    ),
    ("man", "-P -H --pager"),
    ("rg", "--pre="),
    ("sed", "-i --in-place -f"),
    ("sort", "-o --output --compress-program"),
    ("ss", "-K --kill"),
    ("tree", "-o"),
];

/// What follows `phrase`, if `words` starts with its words.
pub fn after_phrase<'a, Word: AsRef<str>>(words: &'a [Word], phrase: &str) -> Option<&'a [Word]> {
    phrase.split(' ').try_fold(words, |rest, expected| {
        rest.split_first()
            .filter(|(word, _)| word.as_ref() == expected)
            .map(|(_, rest)| rest)
    })
}

/// Whether Claude Code approves this program with these arguments by itself, given paths inside the project.
pub fn is_read_only(words: &[String]) -> bool {
    let Some((program, arguments)) = words.split_first() else {
        return false;
    };
    let row = |table: &[(&str, &'static str)]| {
        let found = table.iter().find(|(name, _)| name == program);
        found.map(|(_, list)| *list)
    };
    let writes =
        |option| (arguments.iter()).any(|word| word.starts_with(option) || word == "--pre");
    if row(&WRITING_OPTIONS).is_some_and(|options| options.split(' ').any(writes)) {
        return false;
    }
    let after = |phrases| after_phrase(words, leading_phrase(words, phrases)?);
    let only_options = |rest: &[String]| rest.iter().all(|word| word.starts_with('-'));
    listed(PROGRAMS, program)
        || row(&SUBCOMMANDS).is_some_and(|phrases| leading_phrase(arguments, phrases).is_some())
        || after(WITHOUT_OPERANDS).is_some_and(only_options)
        || after(EXACTLY).is_some_and(<[_]>::is_empty)
        || program == "sed" && only_prints_lines(arguments)
}

/// The first of the comma-separated `phrases` that `words` starts with.
pub fn leading_phrase<'a>(words: &[String], phrases: &'a str) -> Option<&'a str> {
    (phrases.split(',')).find(|phrase| after_phrase(words, phrase).is_some())
}

/// `sed -n '1,5p' FILE`
fn only_prints_lines(arguments: &[String]) -> bool {
    let is_range = |range: &str| {
        range
            .chars()
            .all(|next| next.is_ascii_digit() || ",$".contains(next))
    };
    matches!(arguments, [quiet, script, files @ ..]
        if quiet == "-n" && script.strip_suffix('p').is_some_and(is_range)
            && !files.iter().any(|file| file.starts_with('-')))
}
