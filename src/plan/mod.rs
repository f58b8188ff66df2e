//! What one launch will do, decided from the policy and the host before anything is done.
//! Nothing here makes a system call.

pub mod host;
pub mod walls;

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};

use self::host::{Host, Landlock};
use self::walls::{Namespaces, Walls};
use crate::base::environment::Environment;
use crate::claude::hook::Plugin;
use crate::claude::prepare;
use crate::protocol::addresses;
use crate::rules::loaded::LoadedPolicy;

const RUNTIME_DIR: &str = "XDG_RUNTIME_DIR";

pub struct Plan {
    pub policy: Arc<LoadedPolicy>,
    /// The first attempt's. One that fails leaves weaker ones for the next.
    pub walls: Walls,
    /// `None` only under `--best-effort`.
    pub landlock: Option<Landlock>,
    pub run_dir: PathBuf,
    pub search_path: Vec<PathBuf>,
    pub command: Vec<OsString>,
    /// The variables that permbox sets, whatever the environment has.
    pub forced: Vec<(String, String)>,
    /// To be written below `run_dir`.
    pub files: Vec<(PathBuf, Vec<u8>)>,
    /// What `--best-effort` has given up. Said even with `--quiet`.
    pub warnings: Vec<String>,
    pub notes: Vec<String>,
}

impl Plan {
    pub fn new(
        environment: &Environment,
        policy: Arc<LoadedPolicy>,
        host: Host,
        command: &[OsString],
        run_dir: &Path,
        plugin: Option<Plugin>,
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

        let mut forced = addresses::variables();
        let temp = run_dir.to_str().context("TMPDIR is not UTF-8")?;
        forced.push(("TMPDIR".to_owned(), temp.to_owned()));
        forced.push((crate::base::environment::INSIDE.to_owned(), "1".to_owned()));
        let (mut command, mut files, mut notes) = (
            command.to_vec(),
            policy.handed_files.clone(),
            policy.notes.clone(),
        );
        if let Some(plugin) = plugin {
            forced.push(plugin.variable);
            files.extend(plugin.files);
        }
        if let Some(invocation) = &policy.invocation {
            let prepared =
                prepare::prepare(invocation, &policy.settings, &command, &forced, run_dir)?;
            command = prepared.command;
            forced.extend(prepared.variables);
            files.extend(prepared.files);
            notes.extend(prepared.notes);
        } else if !uses_runtime_dir(&policy) {
            // Without one, tools such as pnpm share a fixed name in /tmp with their copies outside.
            forced.push((RUNTIME_DIR.to_owned(), temp.to_owned()));
        }
        Ok(Self {
            policy,
            walls,
            landlock,
            run_dir: run_dir.to_owned(),
            search_path: environment.search_path().collect(),
            command,
            forced,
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
        let proxy = addresses::variables();
        self.forced.retain(|variable| !proxy.contains(variable));
        Ok(())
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

/// Whether the user's runtime folder, or something in it, is open to the sandbox.
fn uses_runtime_dir(policy: &LoadedPolicy) -> bool {
    let folder = policy.variables.get(OsStr::new(RUNTIME_DIR)).map(Path::new);
    let granted = policy.grants.iter().map(|grant| &grant.path);
    let mut open = granted.chain(&policy.sockets);
    folder
        .is_some_and(|folder| open.any(|path| path.starts_with(folder) || folder.starts_with(path)))
}
