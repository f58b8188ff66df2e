//! Fits Claude Code's command line and variables to the sandbox, changing as little as will work.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

use super::invocation::{ARGUMENTS_VARIABLE, Invocation};
use super::rule::{Form, split_rule};
use super::settings::Settings;
use super::source::{Remark, Source};
use crate::base::environment::is_truthy;
use crate::base::json;
use crate::policy::path_pattern::{Anchor, literal_pattern};
use crate::policy::rule::{Effect, Scope};

const BUILT_IN_SANDBOX: [&str; 2] = ["sandbox", "enabled"];

/// Like the built-in sandbox, this runs commands through bubblewrap, which cannot start under Landlock.
const SCRUB: &str = "CLAUDE_CODE_SUBPROCESS_ENV_SCRUB";

/// Around each Bash call Claude Code reads every untracked file, denied ones too, for a diff that only its UI shows.
const BASH_EDIT_DIFF: &str = "CLAUDE_CODE_BASH_EDIT_DIFF";

const SWITCHES: [(&str, &str); 4] = [
    // The background service would run commands outside the sandbox, and is out of reach.
    ("CLAUDE_CODE_DISABLE_AGENT_VIEW", "1"),
    // The installation and the plugins folder are read-only inside.
    ("DISABLE_AUTOUPDATER", "1"),
    ("CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL", "1"),
    (SCRUB, "0"),
];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Prepared {
    pub command: Vec<OsString>,
    /// To set on top of the forced ones.
    pub variables: Vec<(String, String)>,
    /// To write before the launch, under `run_dir/.permbox`.
    pub files: Vec<(PathBuf, Vec<u8>)>,
    pub notes: Vec<String>,
}

/// The command as it must be launched: the built-in sandbox off, `forced` variables safe from `env` blocks,
/// and the user's own `--settings` meaning what they meant.
pub fn prepare(
    invocation: &Invocation,
    settings: &Settings,
    command: &[OsString],
    forced: &[(String, String)],
    run_dir: &Path,
) -> Result<Prepared> {
    let private = run_dir.to_string_lossy();
    // Command output and the inbox socket would otherwise lie beside those of sessions outside.
    let folders = [
        ("CLAUDE_CODE_TMPDIR", &*private),
        ("XDG_RUNTIME_DIR", &*private),
    ];
    let variables = SWITCHES
        .iter()
        .chain(&folders)
        .map(|&(name, value)| (name.to_owned(), value.to_owned()));
    let mut prepared = Prepared {
        command: command.to_vec(),
        variables: variables.collect(),
        ..Prepared::default()
    };

    let mut contested = Vec::new();
    for (name, value) in forced.iter().chain(&prepared.variables) {
        let Some((source, theirs)) = settings
            .variable(name)
            .filter(|(_, theirs)| theirs != value)
        else {
            continue;
        };
        if source.scope != Scope::Managed {
            contested.push((name.as_str(), value.as_str()));
        } else if name == SCRUB && is_truthy(theirs) {
            refuse_bubblewrap(source, SCRUB)?;
        } else {
            let file = &source.name;
            prepared.notes.push(format!(
                "{file} sets {name}, which overrides the value that the sandbox needs"
            ));
        }
    }
    let built_in = settings
        .value(&BUILT_IN_SANDBOX)
        .filter(|(_, enabled)| enabled.text() == "true");
    if let Some((source, _)) = built_in.filter(|(source, _)| source.scope == Scope::Managed) {
        refuse_bubblewrap(source, "sandbox.enabled")?;
    }

    // A copy also spares the sandbox a grant on the user's own file, wherever that is.
    let own = settings
        .sources
        .iter()
        .find(|source| source.scope == Scope::Flag);
    let needs_overlay = own.is_some() || built_in.is_some() || !contested.is_empty();
    let mut whole = invocation
        .expanded
        .clone()
        .unwrap_or_else(|| command.to_vec());
    if needs_overlay && own.is_none() && invocation.leading_subcommand {
        prepared.notes.push(
            "this subcommand takes no --settings, so permbox cannot override `sandbox.enabled` or an `env` block; \
             if its commands or requests fail, remove those from the settings".to_owned(),
        );
    } else if needs_overlay {
        let path = run_dir.join(".permbox/settings.json");
        whole = with_settings(invocation, &whole, &path);
        prepared
            .files
            .push((path, overlay(own, &contested)?.to_string().into_bytes()));
        prepared
            .notes
            .extend(built_in.map(|(source, _)| takeover_note(settings, source)));
    }
    if invocation.expanded.is_some() {
        // They may hold secrets, so they stay off the command line.
        let arguments = whole[invocation.program + 1..]
            .iter()
            .map(|word| word.to_string_lossy());
        prepared.variables.push((
            ARGUMENTS_VARIABLE.to_owned(),
            Value::from_iter(arguments).to_string(),
        ));
    } else {
        prepared.command = whole;
    }
    // Not forced: an `env` block can turn it back on.
    if invocation.print {
        prepared
            .variables
            .push((BASH_EDIT_DIFF.to_owned(), "0".to_owned()));
    }
    Ok(prepared)
}

fn refuse_bubblewrap(source: &Source, setting: &str) -> Result<()> {
    let refresh = match source.is_server_managed() {
        true => " If the server no longer sends it, remove that file.",
        false => "",
    };
    bail!(
        "{} turns on {setting}, which cannot work inside permbox: every Bash call would fail.\n\
         Nothing overrides managed settings. Ask their administrator to remove it, or run Claude Code without permbox.{refresh}",
        source.name
    )
}

fn takeover_note(settings: &Settings, source: &Source) -> String {
    let excluded = settings
        .loaded()
        .flat_map(|source| &source.excluded_commands);
    let excluded: Vec<_> = excluded.map(|entry| entry.text.as_str()).collect();
    let mut note = format!(
        "Claude Code's built-in sandbox ({}) is off for this run; permbox enforces its path and host lists",
        source.name
    );
    if !excluded.is_empty() {
        note += &format!(", also for its excludedCommands ({})", excluded.join(", "));
    }
    let remarks = settings.loaded().flat_map(|source| &source.remarks);
    let refused: BTreeSet<_> = remarks
        .filter_map(|remark| match remark {
            Remark::Refused(key) if !key.text.ends_with("excludedCommands") => {
                Some(key.text.as_str())
            }
            _ => None,
        })
        .collect();
    if !refused.is_empty() {
        note += &format!(". It ignores {}", Vec::from_iter(refused).join(", "));
    }
    if settings.credential_preset().is_some() {
        note += ". Of `credentials.preset`, Claude Code's own login stays readable";
    }
    note
}

/// Only the last `--settings` counts, so the user's gives way to one that includes it.
fn with_settings(invocation: &Invocation, command: &[OsString], path: &Path) -> Vec<OsString> {
    let mut command = command.to_vec();
    let flag = ["--settings".into(), path.into()];
    // In the place of the user's own, since that may be what ends a list such as `--add-dir`'s.
    let after_program = invocation.program + 1..invocation.program + 1;
    command.splice(
        invocation.settings_words.clone().unwrap_or(after_program),
        flag,
    );
    command
}

fn overlay(own: Option<&Source>, variables: &[(&str, &str)]) -> Result<Value> {
    let mut document = own.map_or(Ok(json!({})), anchored_copy)?;
    document["sandbox"]["enabled"] = false.into();
    for &(name, value) in variables {
        document["env"][name] = value.into();
    }
    Ok(document)
}

/// The source's JSON with each `/x` spelled out, since that starts at the folder of whichever file it is in.
fn anchored_copy(source: &Source) -> Result<Value> {
    let text = json::root(&source.document).map_or("{}", |root| root.text());
    let mut document: Value =
        serde_json::from_str(text).with_context(|| format!("cannot pass on {}", source.name))?;
    let anchor = literal_pattern(source.anchor.to_string_lossy().trim_end_matches('/'));
    for effect in Effect::ALL {
        for (index, rule) in source.rules(effect).iter().enumerate() {
            if let Form::Path { pattern, .. } = &rule.form
                && pattern.anchor == Anchor::Source
                && let Some((tool, Some(path))) = split_rule(&rule.text)
            {
                document["permissions"][effect.key()][index] =
                    format!("{tool}(/{anchor}{path})").into();
            }
        }
    }
    Ok(document)
}
