//! Recognises a command that starts Claude Code, and reads the flags that bear on its rules.

use std::ffi::OsString;
use std::ops::Range;
use std::path::PathBuf;

use super::bash_pattern::base_name;
use super::rule::Scope;

const PACKAGE: &str = "@anthropic-ai/claude-code";

/// Programs that start the program named among their arguments, with the options of theirs that take a value.
const LAUNCHERS: [(&str, &[&str]); 12] = [
    ("npx", &["-p", "--package", "--registry", "--cache"]),
    ("npm", &["-p", "--package", "--registry", "--cache"]),
    ("pnpm", &["--package"]),
    ("pnpx", &["--package"]),
    ("yarn", &["-p", "--package"]),
    ("bunx", &["-p", "--package"]),
    ("bun", &[]),
    ("node", &["-r", "--require"]),
    ("env", &["-u", "--unset"]),
    ("nice", &["-n"]),
    ("nohup", &[]),
    ("timeout", &["-k", "-s", "--kill-after", "--signal"]),
];
const LAUNCHER_VERBS: [&str; 3] = ["exec", "dlx", "x"];

const ONE_VALUE: [&str; 34] = [
    "--plugin-dir-no-mcp",
    "--append-subagent-system-prompt-file",
    "--agent",
    "--agents",
    "--append-system-prompt",
    "--append-system-prompt-file",
    "--autocompact",
    "--debug-file",
    "--effort",
    "--environment",
    "--fallback-model",
    "--input-format",
    "--json-schema",
    "--max-budget-usd",
    "--max-thinking-tokens",
    "--max-turns",
    "--model",
    "--name",
    "-n",
    "--output-format",
    "--permission-mode",
    "--permission-prompt-tool",
    "--permission-prompts",
    "--plugin-dir",
    "--plugin-url",
    "--remote-control-session-name-prefix",
    "--resume-session-at",
    "--session-id",
    "--setting-sources",
    "--settings",
    "--system-prompt",
    "--system-prompt-file",
    "--system-prompt-snapshot",
    "--teammate-mode",
];
const OPTIONAL_VALUE: [&str; 11] = [
    "--cloud",
    "--debug",
    "-d",
    "--from-pr",
    "--prompt-suggestions",
    "--remote-control",
    "--resume",
    "-r",
    "--teleport",
    "--worktree",
    "-w",
];
const MANY_VALUES: [&str; 9] = [
    "--add-dir",
    "--allowedTools",
    "--allowed-tools",
    "--betas",
    "--disallowedTools",
    "--disallowed-tools",
    "--file",
    "--mcp-config",
    "--tools",
];

const SUBCOMMANDS: &str = "accept-program agents attach auth auto-mode doctor gateway import install kill logs mcp \
    plugin plugins purge respawn rm setup-token stop ultrareview update upgrade";

/// Subcommands that change Claude Code's installation or its user-level setup, and run no project code.
const MANAGEMENT: [&[&str]; 13] = [
    &["update"],
    &["upgrade"],
    &["install"],
    &["mcp", "add"],
    &["mcp", "add-json"],
    &["mcp", "remove"],
    &["mcp", "reset-project-choices"],
    &["plugin", "install"],
    &["plugin", "uninstall"],
    &["plugin", "update"],
    &["plugin", "enable"],
    &["plugin", "disable"],
    &["plugin", "marketplace"],
];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Invocation {
    /// The index in the command of the word that names Claude Code: 0 unless a launcher such as `npx` comes first.
    pub program: usize,
    /// The last `--settings`: a file's path, or JSON.
    pub settings: Option<OsString>,
    /// The words of the command that give the last `--settings`.
    pub(super) settings_words: Option<Range<usize>>,
    pub disallowed_tools: Vec<String>,
    pub allowed_tools: Vec<String>,
    /// `--setting-sources`, if given.
    setting_sources: Option<Vec<String>>,
    /// `--add-dir`, as written.
    pub add_dirs: Vec<PathBuf>,
    /// Flags whose values can name a file or folder that Claude Code loads or writes, with each value.
    pub file_flags: Vec<(String, OsString)>,
    /// `--strict-mcp-config`: only the servers of `--mcp-config` start.
    pub strict_mcp_config: bool,
    pub output_format: Option<String>,
    /// `-p`: there is no terminal interface.
    pub print: bool,
    /// `--bare` or `--safe-mode`, under which no hook runs.
    pub skips_hooks: bool,
    pub no_session_persistence: bool,
    /// False for a subcommand, `--help` and `--version`.
    pub starts_session: bool,
    restricted: bool,
    manages_installation: bool,
}

impl Invocation {
    /// `None` if `command` does not start Claude Code.
    pub fn parse(command: &[OsString]) -> Option<Invocation> {
        let words: Vec<_> = command.iter().map(|word| word.to_string_lossy()).collect();
        let words: Vec<&str> = words.iter().map(AsRef::as_ref).collect();
        let program = find_program(&words)?;
        let mut invocation = Invocation {
            program,
            starts_session: true,
            manages_installation: program == 0
                && MANAGEMENT.iter().any(|verb| words[1..].starts_with(verb)),
            ..Invocation::default()
        };
        // `npm exec claude -- …` keeps this `--` for itself.
        if base_name(words[0]) == "npm" && words.get(program + 1) == Some(&"--") {
            invocation.program += 1;
        }
        let mut next = invocation.program + 1;
        while let Some(&word) = words.get(next).filter(|word| **word != "--") {
            let start = next;
            let (flag, attached) = match word.split_once('=') {
                Some((flag, value)) if word.starts_with("--") => {
                    (flag, Some(OsString::from(value)))
                }
                _ => (word, None),
            };
            next += 1;
            let count = if attached.is_some() {
                0
            } else {
                value_count(flag, &words[next..])
            };
            let values = attached
                .into_iter()
                .chain(command[next..next + count].iter().cloned());
            next += count;
            invocation.take(flag, values.collect(), start..next);
        }
        Some(invocation)
    }

    fn take(&mut self, flag: &str, mut values: Vec<OsString>, words: Range<usize>) {
        let texts = || {
            values
                .iter()
                .map(|value| value.to_string_lossy().into_owned())
        };
        let rules = || texts().flat_map(|list| split_rules(&list));
        match flag {
            "--settings" if !values.is_empty() => {
                self.settings = values.pop();
                self.settings_words = Some(words);
            }
            "--disallowedTools" | "--disallowed-tools" => self.disallowed_tools.extend(rules()),
            "--allowedTools" | "--allowed-tools" => self.allowed_tools.extend(rules()),
            "--setting-sources" => self.setting_sources = Some(rules().collect()),
            "--add-dir" => self.add_dirs.extend(values.into_iter().map(PathBuf::from)),
            "--mcp-config"
            | "--plugin-dir"
            | "--plugin-dir-no-mcp"
            | "--agents"
            | "--system-prompt-file"
            | "--append-system-prompt-file"
            | "--append-subagent-system-prompt-file"
            | "--debug-file" => {
                self.file_flags
                    .extend(values.into_iter().map(|value| (flag.to_owned(), value)));
            }
            "--strict-mcp-config" => self.strict_mcp_config = true,
            "--output-format" => self.output_format = texts().next(),
            "--print" | "-p" | "-cp" | "-pc" => self.print = true,
            "--bare" | "--safe-mode" => self.skips_hooks = true,
            "--no-session-persistence" => self.no_session_persistence = true,
            "--help" | "-h" | "--version" | "-v" => self.starts_session = false,
            word if SUBCOMMANDS.split(' ').any(|name| name == word) => self.starts_session = false,
            "--restricted" => self.restricted = true,
            _ => {}
        }
    }

    /// Whether the command only updates Claude Code or edits its MCP servers or plugins, which no sandbox may do.
    /// A launcher in front, or a flag before the subcommand, could run other code, so neither counts.
    pub fn manages_installation(&self) -> bool {
        self.manages_installation
    }

    /// Whether Claude Code will read the files of this scope.
    pub(super) fn loads(&self, scope: Scope) -> bool {
        let name = match scope {
            Scope::User => "user",
            Scope::Project => "project",
            Scope::Local => "local",
            Scope::Managed | Scope::Flag | Scope::CommandLine => return true,
        };
        let chosen = |sources: &Vec<String>| sources.iter().any(|source| source == name);
        !self.restricted && self.setting_sources.as_ref().is_none_or(chosen)
    }
}

fn find_program(words: &[&str]) -> Option<usize> {
    let mut valued_options: Option<&[&str]> = None;
    let mut words = words.iter().enumerate();
    while let Some((index, &word)) = words.next() {
        if let Some(options) = valued_options {
            if options.contains(&word) {
                words.next();
            }
            if word.starts_with('-') || word.contains('=') {
                continue;
            }
        }
        if names_claude(word) {
            return Some(index);
        }
        let is_duration = word.starts_with(|first: char| first.is_ascii_digit());
        match LAUNCHERS.iter().find(|(name, _)| *name == base_name(word)) {
            Some((_, options)) => valued_options = Some(options),
            None if index > 0 && (is_duration || LAUNCHER_VERBS.contains(&word)) => {}
            None => return None,
        }
    }
    None
}

fn names_claude(word: &str) -> bool {
    let name = base_name(word);
    let is_package = |rest: &str| rest.is_empty() || rest.starts_with('@');
    matches!(name, "claude" | "claude.exe" | "claude-code")
        || word.strip_prefix(PACKAGE).is_some_and(is_package)
        || word.contains(PACKAGE) && name == "cli.js"
        || word[..word.len() - name.len()].ends_with("claude/versions/")
}

/// How many of the `following` words are values of `flag`.
fn value_count(flag: &str, following: &[&str]) -> usize {
    let plain = |skip| {
        following
            .iter()
            .skip(skip)
            .take_while(|word| !word.starts_with('-'))
            .count()
    };
    let required = following.len().min(1);
    if ONE_VALUE.contains(&flag) {
        required
    } else if MANY_VALUES.contains(&flag) {
        required + plain(1)
    } else if OPTIONAL_VALUE.contains(&flag) {
        plain(0).min(1)
    } else {
        0
    }
}

/// Splits on commas and spaces outside parentheses.
fn split_rules(list: &str) -> Vec<String> {
    let mut inside = false;
    let separates = |character| {
        inside = character == '(' || inside && character != ')';
        !inside && matches!(character, ',' | ' ')
    };
    list.split(separates)
        .filter(|rule| !rule.is_empty())
        .map(str::to_owned)
        .collect()
}
