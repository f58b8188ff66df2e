//! The one schema of `config.json`, `.permbox.json`, profiles and flags.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::base::environment::Environment;
use crate::base::json::{self, Flaw, Position};
use crate::policy::hosts::Net;

const WIDEN: &str = "Allow more";
const TIGHTEN: &str = "Allow less";
const RUN: &str = "The run";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, clap::Args)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Config {
    #[arg(skip)]
    #[serde(rename = "$schema")]
    pub schema: Option<String>,
    #[arg(skip)]
    pub version: Option<u32>,
    #[arg(skip)]
    pub description: Option<String>,

    /// Add a profile: strict, ci, readonly, claude, ssh-agent, gh, ide, clipboard, gpu, or your own
    #[arg(long, value_name = "NAME|FILE")]
    pub profile: Vec<String>,

    /// Make a file or folder readable
    #[arg(long, value_name = "PATH", help_heading = WIDEN)]
    pub read: Vec<PathBuf>,
    /// Make a file or folder writable
    #[arg(long, value_name = "PATH", help_heading = WIDEN)]
    pub write: Vec<PathBuf>,
    /// Pass a variable that would be withheld, or set one
    #[arg(long, value_name = "NAME[=VALUE]", help_heading = WIDEN)]
    pub env: Vec<String>,
    /// Allow a host; *.example.test covers its subdomains
    #[arg(long = "allow-host", value_name = "HOST[:PORT]", help_heading = WIDEN)]
    pub allow_hosts: Vec<String>,
    /// Allow a Unix socket that was made outside
    #[arg(long = "allow-socket", value_name = "PATH", help_heading = WIDEN)]
    pub allow_sockets: Vec<PathBuf>,
    /// Open a port of the sandbox to other machines, on every network interface
    #[arg(long, value_name = "PORT", help_heading = WIDEN)]
    pub publish: Vec<u16>,
    /// Leave a deny rule, or only some paths, to Claude Code: 'Read(.env.test)'
    #[arg(long, value_name = "RULE", help_heading = WIDEN)]
    pub except: Vec<String>,
    /// Let the sandbox change a file that programs outside obey, such as a git hook
    #[arg(long, value_name = "PATH", help_heading = WIDEN)]
    pub unprotect: Vec<PathBuf>,
    /// Apply what the project's own files allow, without `permbox trust`
    #[arg(long, help_heading = WIDEN)]
    pub trust_project: bool,
    /// Open Claude Code's login, state and hosts although another command is launched.
    #[arg(skip)]
    pub claude_state: bool,
    /// Let Claude Code reach the editors that are open at launch.
    #[arg(skip)]
    pub ide: bool,

    /// Add a deny rule in Claude Code's syntax: 'Read(*.pem)', 'Bash(curl *)'
    #[arg(long, value_name = "RULE", help_heading = TIGHTEN)]
    pub deny: Vec<String>,
    /// Enforce a deny rule from the settings as written, with no exemption
    #[arg(long, value_name = "RULE", help_heading = TIGHTEN)]
    pub enforce: Vec<String>,
    /// Enforce every rule as written.
    #[arg(skip)]
    pub no_exemptions: bool,
    /// Keep downloads in the run's own temp folder.
    #[arg(skip)]
    pub private_caches: bool,
    /// Make the workspace read-only.
    #[arg(skip)]
    pub read_only: bool,

    /// Which hosts can be reached [default: gate]
    #[arg(long, value_name = "MODE", help_heading = RUN)]
    pub net: Option<Net>,
    /// `--user`, which every subcommand takes. Read before the rest, from root's own config.
    #[arg(skip)]
    pub user: Option<String>,
    /// Do without namespaces even where they work
    #[arg(long, help_heading = RUN)]
    pub no_namespaces: bool,
    /// Run even if this host cannot hold every rule, and list those that it does not
    #[arg(long, help_heading = RUN)]
    pub best_effort: bool,
    /// Exit 77 if anything was refused in an otherwise successful run
    #[arg(long, help_heading = RUN)]
    pub fail_on_denial: bool,
    /// A denial that does not fail the run, matched against its target or rule
    #[arg(long = "expect-denial", value_name = "[KIND:]PATTERN", help_heading = RUN)]
    pub expected_denials: Vec<String>,
    /// Also write the denial log to FILE
    #[arg(long, value_name = "FILE", help_heading = RUN)]
    pub log: Option<PathBuf>,
    /// Print no launch line and no summary
    #[arg(long, help_heading = RUN)]
    pub quiet: bool,
}

impl Config {
    /// `None` if there is no such file.
    pub fn read(path: &Path) -> Result<Option<Self>> {
        let name = path.to_string_lossy();
        let text = match json::read(path) {
            // Nothing of this user's is in a folder that this user cannot enter.
            Err(_) if path.symlink_metadata().is_err() => None,
            text => text.map_err(|flaw| damaged(&name, flaw))?,
        };
        text.map(|text| Self::parse(&text, &name)).transpose()
    }

    pub fn parse(text: &str, name: &str) -> Result<Self> {
        let Some(root) = json::parse(text).map_err(|flaw| damaged(name, flaw))? else {
            return Ok(Self::default());
        };
        // Before the keys: a newer version may have some that this one does not know.
        let version = root
            .get("version")
            .and_then(|node| node.text().parse().ok());
        super::check_version(version.unwrap_or_default())
            .with_context(|| format!("cannot read {name}"))?;
        serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(|error| {
            let position = Position {
                line: error.line() as u32,
                column: error.column() as u32,
            };
            let message = error.to_string();
            let cause = message.split(" at line ").next().unwrap_or(&message);
            let flaw = Flaw {
                position: Some(position),
                cause: cause.to_owned(),
            };
            damaged(name, flaw)
        })
    }
}

fn damaged(name: &str, flaw: Flaw) -> anyhow::Error {
    anyhow!("damaged permbox config: {}", flaw.describe(name))
}

/// A path from a config file or a table, with `~` and variables filled in and made absolute.
/// `None` if it needs a variable that is not set.
pub fn expand(written: &str, start: &Path, environment: &Environment) -> Option<PathBuf> {
    let mut pieces = written.split('$');
    let first = pieces.next().unwrap_or_default();
    let mut path = OsString::with_capacity(64);
    match first.strip_prefix('~') {
        Some(rest) if rest.is_empty() || rest.starts_with('/') => {
            path.extend([environment.home.as_os_str(), rest.as_ref()]);
        }
        _ => path.push(first),
    }
    for piece in pieces {
        let in_name = |c: char| c.is_ascii_alphanumeric() || c == '_';
        let (name, rest) = match piece.strip_prefix('{') {
            Some(braced) => braced.split_once('}')?,
            None => piece.split_at(piece.find(|c| !in_name(c)).unwrap_or(piece.len())),
        };
        let value = variable(name, environment)?;
        // As with $WAYLAND_DISPLAY, which is a name in a folder or a whole path.
        if value.is_absolute() {
            path.clear();
        }
        path.extend([value.as_os_str(), rest.as_ref()]);
    }
    let path = PathBuf::from(path);
    Some(if path.is_absolute() {
        path
    } else {
        start.join(path)
    })
}

/// Where tools look when their variable is not set.
const DEFAULTS: [(&str, &str); 17] = [
    ("HOME", "~"),
    ("ZDOTDIR", "~"),
    ("XDG_CONFIG_HOME", "~/.config"),
    ("XDG_CACHE_HOME", "~/.cache"),
    ("XDG_DATA_HOME", "~/.local/share"),
    ("XDG_STATE_HOME", "~/.local/state"),
    ("CARGO_HOME", "~/.cargo"),
    ("RUSTUP_HOME", "~/.rustup"),
    ("GOPATH", "~/go"),
    ("GRADLE_USER_HOME", "~/.gradle"),
    ("NVM_DIR", "~/.nvm"),
    ("PYENV_ROOT", "~/.pyenv"),
    ("ASDF_DATA_DIR", "~/.asdf"),
    ("SDKMAN_DIR", "~/.sdkman"),
    ("BUN_INSTALL", "~/.bun"),
    ("MISE_DATA_DIR", "$XDG_DATA_HOME/mise"),
    ("PNPM_HOME", "$XDG_DATA_HOME/pnpm"),
];

fn variable(name: &str, environment: &Environment) -> Option<PathBuf> {
    if name == "DISPLAY_NUMBER" {
        let local = environment.var("DISPLAY")?.strip_prefix(':')?;
        return local.split('.').next().map(PathBuf::from);
    }
    let default = || {
        let (_, path) = DEFAULTS.iter().find(|(known, _)| *known == name)?;
        expand(path, &environment.home, environment)
    };
    let value = environment.var(name).map(|value| match name {
        "GOPATH" => value.split(':').next().unwrap_or(value),
        _ => value,
    });
    value.map(PathBuf::from).or_else(default)
}

pub const PROJECT_CONFIG: &str = ".permbox.json";

/// Whatever is not known to tighten needs trust, so a key that is added later is safe by default.
pub fn only_tightens(key: &str, value: &Value) -> bool {
    match key {
        "$schema" | "version" | "description" | "deny" | "enforce" => true,
        "noExemptions" | "privateCaches" | "readOnly" | "failOnDenial" => true,
        "net" if value == "none" => true,
        "profile" => value == "default" || value == "strict" || value == "readonly",
        _ => matches!(value, Value::Null | Value::Bool(false)),
    }
}
