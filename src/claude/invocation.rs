//! Recognises a command that starts Claude Code, and reads the flags that bear on its rules.

use std::ffi::OsString;
use std::ops::Range;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};

use super::flags::{self, Values};
use crate::base::environment::Environment;
use crate::base::path::base_name;
use crate::base::text::listed;
use crate::policy::rule::Scope;

const PACKAGE: &str = "@anthropic-ai/claude-code";

/// Programs that start the program named among their arguments, with the options of theirs that take a value.
const LAUNCHERS: [(&str, &str); 12] = [
    ("npx", "-p --package --registry --cache"),
    ("npm", "-p --package --registry --cache"),
    ("pnpm", "--package"),
    ("pnpx", "--package"),
    ("yarn", "-p --package"),
    ("bunx", "-p --package"),
    ("bun", ""),
    ("node", "-r --require"),
    ("env", "-u --unset"),
    ("nice", "-n"),
    ("nohup", ""),
    ("timeout", "-k -s --kill-after --signal"),
];
const FILE_FLAGS: &str = "--mcp-config --plugin-dir --plugin-dir-no-mcp --agents --debug-file \
    --system-prompt-file --append-system-prompt-file --append-subagent-system-prompt-file";
const LAUNCHER_VERBS: [&str; 3] = ["exec", "dlx", "x"];

/// With `--args-from-env`, this variable holds the arguments as a JSON list.
pub const ARGUMENTS_VARIABLE: &str = "CLAUDE_CODE_ARGS_FROM_ENV";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Invocation {
    /// The index in the command of the word that names Claude Code: 0 unless a launcher such as `npx` comes first.
    pub program: usize,
    /// The last `--settings`: a file's path, or JSON.
    pub settings: Option<OsString>,
    /// The words of the command that give the last `--settings`.
    pub settings_words: Option<Range<usize>>,
    /// `--managed-settings`: JSON.
    pub managed_settings: Option<String>,
    pub project_config_root: Option<PathBuf>,
    /// The command with `--args-from-env` spelled out. `settings_words` then counts in this one.
    pub expanded: Option<Vec<OsString>>,
    /// A flag that brings rules which permbox cannot read, and what to do instead.
    unreadable: Option<(String, &'static str)>,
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
    /// `-p`, or output that is no terminal: there is no terminal interface.
    pub print: bool,
    /// `--bare` or `--safe-mode`, under which no hook runs.
    pub skips_hooks: bool,
    pub no_session_persistence: bool,
    /// False for a subcommand, `--help` and `--version`.
    pub starts_session: bool,
    /// The first argument is a subcommand that no flag may precede.
    pub leading_subcommand: bool,
    restricted: bool,
    manages_installation: bool,
}

impl Invocation {
    /// As [`Self::parse`], with the arguments that the environment holds.
    /// Fails if the command brings rules that permbox cannot read.
    pub fn read(command: &[OsString], environment: &Environment) -> Result<Option<Invocation>> {
        let Some(mut invocation) = Self::parse(command) else {
            return Ok(None);
        };
        let (program, arguments) = command.split_at(invocation.program + 1);
        if arguments == ["--args-from-env"] {
            let hidden: Vec<String> =
                serde_json::from_str(environment.var(ARGUMENTS_VARIABLE).unwrap_or_default())
                    .with_context(|| {
                        format!(
                            "--args-from-env needs a JSON list of strings in {ARGUMENTS_VARIABLE}"
                        )
                    })?;
            let hidden = hidden.into_iter().map(OsString::from);
            let whole: Vec<_> = program.iter().cloned().chain(hidden).collect();
            invocation =
                Self::parse(&whole).context("cannot read the arguments of --args-from-env")?;
            invocation.expanded = Some(whole);
        }
        if let Some((flag, instead)) = &invocation.unreadable {
            bail!(
                "cannot read the rules that Claude Code gets through {flag}, so they would not be held; {instead}"
            );
        }
        Ok(Some(invocation))
    }

    /// `None` if `command` does not start Claude Code.
    pub fn parse(command: &[OsString]) -> Option<Invocation> {
        let words: Vec<_> = command.iter().map(|word| word.to_string_lossy()).collect();
        let words: Vec<&str> = words.iter().map(AsRef::as_ref).collect();
        let program = find_program(&words)?;
        let mut invocation = Invocation {
            program,
            starts_session: true,
            manages_installation: program == 0 && flags::is_management(&words[1..]),
            ..Invocation::default()
        };
        // `npm exec claude -- …` keeps this `--` for itself.
        if base_name(words[0]) == "npm" && words.get(program + 1) == Some(&"--") {
            invocation.program += 1;
        }
        let mut next = invocation.program + 1;
        if words
            .get(next)
            .is_some_and(|word| flags::is_leading_subcommand(word))
        {
            (invocation.leading_subcommand, invocation.starts_session) = (true, false);
        }
        while let Some(&word) = words.get(next).filter(|word| **word != "--") {
            let start = next;
            let (flag, attached) = match word.split_once('=') {
                Some((flag, value)) if word.starts_with("--") => {
                    (flag.to_owned(), Some(value.into()))
                }
                _ if word.starts_with('-') && !word.starts_with("--") => {
                    invocation.take_short(word)
                }
                _ => (word.to_owned(), None),
            };
            next += 1;
            let count = if attached.is_some() {
                0
            } else {
                flags::value_count(&flag, &words[next..])
            };
            let values = attached
                .into_iter()
                .chain(command[next..next + count].iter().cloned());
            next += count;
            invocation.take(&flag, values.collect(), start..next);
        }
        Some(invocation)
    }

    /// Takes the switches of a word such as `-cpw`. Returns its last flag, and the value attached to that.
    fn take_short(&mut self, word: &str) -> (String, Option<OsString>) {
        let mut letters = word[1..].chars();
        while let Some(letter) = letters.next() {
            let (flag, rest) = (format!("-{letter}"), letters.as_str());
            if rest.is_empty() || flags::values_of(&flag) != Values::None {
                return (flag, (!rest.is_empty()).then(|| rest.into()));
            }
            self.take(&flag, Vec::new(), 0..0);
        }
        (word.to_owned(), None)
    }

    fn take(&mut self, flag: &str, mut values: Vec<OsString>, words: Range<usize>) {
        let texts = || {
            values
                .iter()
                .map(|value| value.to_string_lossy().into_owned())
        };
        let rules = || texts().flat_map(|list| split_rules(&list));
        let unreadable = |instead| Some((flag.to_owned(), instead));
        match flag {
            "--managed-settings" => self.managed_settings = texts().next(),
            "--project-config-root" => self.project_config_root = values.pop().map(PathBuf::from),
            // More folders would only widen, and stay closed.
            "--initialize-fields" if rules().any(|field| field != "additionalDirectories") => {
                self.unreadable = unreadable(
                    "set the SDK's options settingsDelivery and disallowedToolsDelivery to 'argv'",
                );
            }
            "--managed-settings-in-initialize" => {
                self.unreadable =
                    unreadable("set the SDK's option managedSettingsDelivery to 'argv'");
            }
            "--checkout-stand-in" => self.unreadable = unreadable("leave the flag out"),
            "--args-from-env" => {
                self.unreadable = unreadable("make it the only argument, or leave it out")
            }
            "--settings" if !values.is_empty() => {
                self.settings = values.pop();
                self.settings_words = Some(words);
            }
            "--disallowedTools" | "--disallowed-tools" => self.disallowed_tools.extend(rules()),
            "--allowedTools" | "--allowed-tools" => self.allowed_tools.extend(rules()),
            "--setting-sources" => self.setting_sources = Some(rules().collect()),
            "--add-dir" => self.add_dirs.extend(values.into_iter().map(PathBuf::from)),
            _ if listed(FILE_FLAGS, flag) => {
                self.file_flags
                    .extend(values.into_iter().map(|value| (flag.to_owned(), value)));
            }
            "--strict-mcp-config" => self.strict_mcp_config = true,
            "--output-format" => self.output_format = texts().next(),
            "--print" | "-p" => self.print = true,
            "--bare" | "--safe-mode" => self.skips_hooks = true,
            "--no-session-persistence" => self.no_session_persistence = true,
            "--help" | "-h" | "--version" | "-v" => self.starts_session = false,
            word if flags::is_subcommand(word) => self.starts_session = false,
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
    pub fn loads(&self, scope: Scope) -> bool {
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
    let mut valued_options: Option<&str> = None;
    let mut words = words.iter().enumerate();
    while let Some((index, &word)) = words.next() {
        if let Some(options) = valued_options {
            if word.starts_with('-') && listed(options, word) {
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
