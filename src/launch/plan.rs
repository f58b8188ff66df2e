//! What one launch will do, decided from the policy and the host before anything is done.

use std::collections::BTreeMap;
use std::ffi::{CString, OsString};
use std::io::Write;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};

use super::host::{Host, Landlock};
use crate::environment::Environment;
use crate::guard::calls::{self, Row};
use crate::guard::{Namespaces, Walls, filter};
use crate::journal::Journal;
use crate::policy::Policy;
use crate::{claude, gate};

pub struct Plan {
    pub policy: Arc<Policy>,
    /// The first attempt's. One that fails leaves weaker ones for the next.
    pub walls: Walls,
    /// `None` only under `--best-effort`.
    pub landlock: Option<Landlock>,
    pub run_dir: PathBuf,
    pub search_path: Vec<PathBuf>,
    pub program: CString,
    pub arguments: Vec<CString>,
    variables: BTreeMap<OsString, OsString>,
    /// To be written below `run_dir`.
    pub files: Vec<(PathBuf, Vec<u8>)>,
    /// What `--best-effort` has given up. Said even with `--quiet`.
    pub warnings: Vec<String>,
    pub notes: Vec<String>,
}

/// What the guard and the command need of a plan. It is made before they are forked, since after
/// that each page that they write to is copied first.
pub struct Prepared {
    pub rows: Vec<Row>,
    pub filter: Vec<libc::sock_filter>,
    /// The command's, as execve(2) takes it.
    pub environment: Vec<CString>,
    /// A pipe with the API key in it, which the command must inherit.
    pub key_pipe: Option<OwnedFd>,
}

impl Plan {
    pub fn new(
        environment: &Environment,
        policy: Arc<Policy>,
        host: Host,
        command: &[OsString],
        run_dir: &Path,
        journal: Option<&Journal>,
    ) -> Result<Self> {
        let mut warnings = Vec::new();
        let landlock = match host.landlock {
            Ok(features) => Some(features),
            Err(reason) if policy.run.best_effort => {
                warnings.push(format!("no Landlock ({reason}): hostile code can get past every rule by attacking the guard"));
                None
            }
            Err(reason) => {
                bail!("cannot confine the command: {reason}. --best-effort runs without Landlock")
            }
        };
        let walls = Walls {
            guard: true,
            namespaces: if policy.run.no_namespaces {
                Namespaces::None
            } else {
                Namespaces::All
            },
            scoped_signals: landlock.is_some_and(|features| features.scopes),
            scoped_sockets: landlock.is_some_and(|features| features.socket_paths),
            borrows_sockets: host.borrows_sockets,
        };

        let mut forced = gate::variables();
        forced.push((
            "TMPDIR".to_owned(),
            run_dir.to_str().context("TMPDIR is not UTF-8")?.to_owned(),
        ));
        forced.push((super::INSIDE.to_owned(), "1".to_owned()));
        let (mut command, mut files, mut notes) = (
            command.to_vec(),
            policy.handed_files(),
            policy.notes.clone(),
        );
        notes.extend(policy.variable_notes());
        if let Some(plugin) = journal.and_then(Journal::for_claude) {
            forced.push(plugin.variable);
            files.extend(plugin.files);
        }
        if let Some(invocation) = &policy.invocation {
            let prepared =
                claude::prepare(invocation, &policy.settings, &command, &forced, run_dir)?;
            command = prepared.command;
            forced.extend(prepared.variables);
            files.extend(prepared.files);
            notes.extend(prepared.notes);
        }
        let mut variables = policy.variables();
        variables.extend(
            forced
                .into_iter()
                .map(|(name, value)| (name.into(), value.into())),
        );

        let name = command.first().context("no command was given")?;
        let program = environment
            .which(name)
            .filter(|_| !name.as_encoded_bytes().contains(&b'/'))
            .map_or_else(|| name.clone(), Into::into);
        Ok(Self {
            policy,
            walls,
            landlock,
            run_dir: run_dir.to_owned(),
            search_path: environment.search_path().collect(),
            program: c_string(program)?,
            arguments: command.into_iter().map(c_string).collect::<Result<_>>()?,
            variables,
            files,
            warnings,
            notes,
        })
    }

    /// Goes on without the guard, if `--best-effort` allows.
    pub fn give_up_guard(&mut self, reason: &str) -> Result<()> {
        if !self.policy.run.best_effort {
            bail!(
                "cannot start the guard: {reason}. --best-effort runs without it, and lists the rules that are then not held"
            );
        }
        self.walls.guard = false;
        self.warnings.push(format!("no guard ({reason})"));
        self.warnings.extend(
            self.policy
                .held_rules()
                .map(|rule| format!("not held: {} ({})", rule.rule, rule.origin)),
        );
        self.warnings
            .push("not held: protected files, other programs' temp files, Unix sockets".to_owned());
        if self.walls.namespaces.isolate_network() {
            self.warnings
                .push("no host can be reached, not even an allowed one".to_owned());
        } else {
            self.warnings
                .push("not held: the host allow-list".to_owned());
        }
        // Only the guard can connect a socket to the gate.
        gate::variables()
            .iter()
            .for_each(|(name, _)| drop(self.variables.remove(&OsString::from(name))));
        Ok(())
    }

    pub fn prepare(&self) -> Result<Prepared> {
        let rows = calls::table(&self.walls);
        let mut variables = self.variables.clone();
        let mut key_pipe = None;
        if let Some(piped) = self.policy.piped_variable() {
            let pipe = pipe_with(piped.value).context("cannot make a pipe for the API key")?;
            variables.remove(&OsString::from(piped.name));
            variables.insert(
                piped.descriptor_name.into(),
                pipe.as_raw_fd().to_string().into(),
            );
            key_pipe = Some(pipe);
        }
        let pairs = variables
            .iter()
            .map(|(name, value)| [name.as_os_str(), value].join("=".as_ref()));
        Ok(Prepared {
            filter: filter::compile(&rows),
            rows,
            key_pipe,
            environment: pairs.map(c_string).collect::<Result<_>>()?,
        })
    }

    pub fn launch_line(&self) -> String {
        let rules = match self.policy.enforced_rules() {
            _ if !self.walls.guard => "no deny rule".to_owned(),
            1 => "1 deny rule".to_owned(),
            count => format!("{count} deny rules"),
        };
        let namespaces = if self.walls.namespaces.isolate_network() {
            ""
        } else {
            " (no namespaces)"
        };
        let advice = match self.policy.enforced_rules() {
            0 => "; `permbox init` writes a starting set",
            _ => "",
        };
        format!(
            "holding {rules} in {}{namespaces}{advice}",
            self.policy.workspace.display()
        )
    }
}

/// The reading end of a pipe that holds `content`, which can be read only once.
fn pipe_with(content: &[u8]) -> std::io::Result<OwnedFd> {
    let (reader, mut writer) = std::io::pipe()?;
    writer.write_all(content)?;
    Ok(reader.into())
}

fn c_string(text: OsString) -> Result<CString> {
    CString::new(text.into_vec()).context("the command line or environment holds a null byte")
}
