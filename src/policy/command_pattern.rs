//! The commands in `Bash(…)` rules, matched against command text or against a real argument vector.

use std::cell::OnceCell;
use std::ffi::{OsStr, OsString};

use serde::{Deserialize, Serialize};

use super::rule::Unusable;
use crate::base::path::base_name;
use crate::base::text::matches_pieces;

/// How much of a rule can be seen when a program is started.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum BashKind {
    /// Every use of one program: `curl *`, `curl:*`, `curl*`.
    Program,
    /// Some uses of a program: `git push *`, `rm -rf /`, `curl`.
    Arguments,
    /// Only the text of a command line shows it, for this reason.
    Text(TextOnly),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TextOnly {
    NoProgram,
    ShellSyntax,
    ShellWord,
}

impl TextOnly {
    pub fn reason(self) -> &'static str {
        match self {
            Self::NoProgram => "it starts with a wildcard, so it names no program",
            Self::ShellSyntax => "it matches shell syntax, which no program's arguments show",
            Self::ShellWord => "it names a word of the shell, not a program",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BashPattern {
    /// The literal text between the wildcards, with single spaces.
    pieces: Vec<String>,
    /// The only wildcard is a final ` *`, which also matches no arguments at all.
    optional_tail: bool,
    kind: BashKind,
}

/// Words that the shell acts on itself, so that no program of that name is started.
const SHELL_WORDS: [&str; 27] = [
    ".", "alias", "builtin", "case", "cd", "command", "declare", "do", "eval", "exec", "exit",
    "export", "for", "function", "history", "if", "read", "readonly", "set", "shopt", "source",
    "trap", "ulimit", "umask", "unset", "until", "while",
];

/// Options that come before a subcommand and take the next word as their value.
const GLOBAL_OPTIONS: [(&str, &[&str]); 9] = [
    (
        "git",
        &[
            "-C",
            "-c",
            "--git-dir",
            "--work-tree",
            "--namespace",
            "--config-env",
            "--attr-source",
        ],
    ),
    (
        "docker",
        &[
            "-H",
            "--host",
            "-c",
            "--context",
            "--config",
            "-l",
            "--log-level",
        ],
    ),
    (
        "kubectl",
        &[
            "-n",
            "--namespace",
            "--context",
            "--kubeconfig",
            "--cluster",
            "--user",
            "-s",
            "--server",
        ],
    ),
    (
        "npm",
        &[
            "--prefix",
            "-C",
            "-w",
            "--workspace",
            "--registry",
            "--loglevel",
            "--userconfig",
        ],
    ),
    ("pnpm", &["-C", "--dir", "-F", "--filter"]),
    ("cargo", &["-C", "-Z", "--config", "--color"]),
    (
        "aws",
        &[
            "--profile",
            "--region",
            "--output",
            "--endpoint-url",
            "--query",
        ],
    ),
    ("terraform", &[]),
    ("systemctl", &["-H", "--host", "-M", "--machine"]),
];

/// How many of `arguments` are options that stand before the subcommand of `program`.
pub fn global_options(program: &str, arguments: &[impl AsRef<str>]) -> usize {
    let Some((_, with_value)) = GLOBAL_OPTIONS.iter().find(|(name, _)| *name == program) else {
        return 0;
    };
    let mut count = 0;
    while let Some(word) = arguments.get(count).map(AsRef::as_ref)
        && word.starts_with(['-', '+'])
    {
        count += if with_value.contains(&word) { 2 } else { 1 };
    }
    count.min(arguments.len())
}

impl BashPattern {
    pub fn parse(written: &str) -> Result<Self, Unusable> {
        let text = written.split_whitespace().collect::<Vec<_>>().join(" ");
        if text.is_empty() || text == ":*" {
            return Err(Unusable::new("the rule names no command", None));
        }
        let text = match text.strip_suffix(":*") {
            Some(prefix) if prefix.ends_with(' ') || written.ends_with(char::is_whitespace) => {
                let spelling = format!("{} *", prefix.trim_end_matches([' ', '*']));
                return Err(Unusable::new(
                    "a space beside `:*` stops it from matching",
                    Some(spelling),
                ));
            }
            // Before `:*`, a star is only a star.
            Some(prefix) => format!("{} *", prefix.replace('*', r"\*")),
            None => text,
        };
        if let Some((program, rest)) = text.split_once(':')
            && !program.is_empty()
            && program.chars().all(char::is_alphanumeric)
        {
            return Err(Unusable::new(
                "a `:` inside a command is no separator",
                Some(format!("{program} {}", rest.trim_start())),
            ));
        }
        let mut pieces = vec![String::new()];
        for piece in text.split_inclusive('*') {
            let last = pieces.len() - 1;
            match (piece.strip_suffix(r"\*"), piece.strip_suffix('*')) {
                (Some(before), _) => pieces[last].extend([before, "*"]),
                (None, Some(before)) => {
                    pieces[last].push_str(before);
                    pieces.push(String::new());
                }
                (None, None) => pieces[last].push_str(piece),
            }
        }
        let optional_tail =
            matches!(&pieces[..], [head, tail] if head.ends_with(' ') && tail.is_empty());
        let kind = classify(&pieces);
        Ok(Self {
            pieces,
            optional_tail,
            kind,
        })
    }

    pub fn kind(&self) -> BashKind {
        self.kind
    }

    /// The base name of the program, up to the first wildcard. Empty if the rule starts with one.
    pub fn program(&self) -> &str {
        base_name(first_word(&self.pieces))
    }

    /// Whether a wildcard continues the program's name: `mkfs*` also matches `mkfs.ext4`.
    pub fn name_is_open(&self) -> bool {
        self.pieces.len() > 1 && !self.pieces[0].contains(' ')
    }

    /// Whether it has no wildcard.
    pub fn is_exact(&self) -> bool {
        self.pieces.len() == 1
    }

    /// Matches the text of one simple command, whose words are joined by single spaces.
    pub fn matches_text(&self, command: &str) -> bool {
        self.matches_with_head(&self.pieces[0], command)
    }

    /// Matches a program as it is started: `name` is its base name and `arguments` is argv[1..].
    /// Options before a subcommand are seen through, so `git push *` matches `git -C x push`.
    pub fn matches_argv(&self, name: &OsStr, arguments: &[OsString]) -> bool {
        Self::argv_matcher(name, arguments)(self)
    }

    /// As [`Self::matches_argv`], for many patterns: the arguments are joined at most once.
    pub fn argv_matcher(name: &OsStr, arguments: &[OsString]) -> impl Fn(&Self) -> bool {
        let name = name.to_string_lossy();
        let lines = OnceCell::new();
        move |pattern| {
            let program = pattern.program();
            if matches!(pattern.kind, BashKind::Text(_)) || !name.starts_with(program) {
                return false;
            }
            let head = &pattern.pieces[0][first_word(&pattern.pieces).len() - program.len()..];
            (lines.get_or_init(|| command_lines(&name, arguments)).iter())
                .any(|line| pattern.matches_with_head(head, line))
        }
    }

    fn matches_with_head(&self, head: &str, command: &str) -> bool {
        let rest = self.pieces[1..].iter().map(String::as_str);
        self.optional_tail && command == head.trim_end()
            || matches_pieces(std::iter::once(head).chain(rest), command)
    }
}

/// The command as one line, and again without the options before its subcommand.
fn command_lines(name: &str, arguments: &[OsString]) -> Vec<String> {
    let arguments: Vec<_> = arguments
        .iter()
        .map(|word| word.to_string_lossy())
        .collect();
    let mut skips = vec![0, global_options(name, &arguments)];
    skips.dedup();
    let line = |skipped: usize| [&[name.into()], &arguments[skipped..]].concat().join(" ");
    skips.into_iter().map(line).collect()
}

fn first_word(pieces: &[String]) -> &str {
    pieces[0].split(' ').next().unwrap_or_default()
}

fn classify(pieces: &[String]) -> BashKind {
    let program = first_word(pieces);
    if base_name(program).is_empty() {
        return BashKind::Text(TextOnly::NoProgram);
    }
    let syntax = ['|', '&', ';', '<', '>', '(', ')', '`', '$', '"', '\'', '\\'];
    if program.contains('=') || pieces.iter().any(|piece| piece.contains(syntax)) {
        return BashKind::Text(TextOnly::ShellSyntax);
    }
    if SHELL_WORDS.contains(&program) {
        return BashKind::Text(TextOnly::ShellWord);
    }
    match pieces {
        [head, tail] if tail.is_empty() && head.trim_end() == program => BashKind::Program,
        _ => BashKind::Arguments,
    }
}
