//! `permbox doctor`: what this host supports, found by trying it, what follows, and the fix.
//!
//! Kernel settings and names are read only to explain a trial that failed.

use anyhow::{Context, Result, bail};
use serde::Serialize;

use super::table::{Page, Tone};
use super::verify;
use crate::base::environment::Environment;
use crate::launch::{namespaces, privileges};
use crate::plan::host::{Host, Landlock};
use crate::plan::walls::Namespaces;
use crate::rules::{self, workspace};
use crate::state::config::Config;

#[derive(Serialize)]
pub struct Report {
    /// Whether `permbox run` can work here.
    pub ok: bool,
    kernel: String,
    host: Host,
    checks: Vec<Check>,
}

#[derive(Serialize)]
struct Check {
    name: &'static str,
    status: Status,
    found: String,
    fix: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Status {
    Ok,
    /// Every promise still holds.
    Note,
    Problem,
}

impl Check {
    fn new(name: &'static str, status: Status, found: impl Into<String>) -> Self {
        let (found, fix) = (found.into(), None);
        Self {
            name,
            status,
            found,
            fix,
        }
    }

    fn fix(self, fix: Option<&str>) -> Self {
        let fix = fix.map(str::to_owned);
        Self { fix, ..self }
    }
}

/// Reads a file that describes this machine.
type ReadFile<'a> = &'a dyn Fn(&str) -> Option<String>;

pub fn examine(environment: &Environment) -> Report {
    let facts = |path: &str| Some(std::fs::read_to_string(path).ok()?.trim().to_owned());
    let host = Host::probe();
    let mut checks = vec![
        landlock(&host.landlock, &facts),
        namespaces(namespaces::try_namespaces(), &facts),
    ];
    if let Err(refusal) = privileges::refuse_root(environment) {
        checks.push(Check::new("user", Status::Problem, refusal.to_string()));
    }
    if host.landlock.is_ok() {
        checks.push(sandbox(trial_run(environment), &facts));
    }
    checks.extend([project(environment), client(environment)]);
    Report {
        ok: checks.iter().all(|check| check.status != Status::Problem),
        kernel: facts("/proc/sys/kernel/osrelease").unwrap_or_default(),
        host,
        checks,
    }
}

fn is_wsl(facts: ReadFile) -> bool {
    facts("/proc/sys/kernel/osrelease")
        .is_some_and(|release| release.to_lowercase().contains("microsoft"))
}

fn landlock(probed: &Result<Landlock, String>, facts: ReadFile) -> Check {
    let features = match probed {
        Ok(features) => features,
        Err(reason) => {
            let is_jammy =
                facts("/etc/os-release").is_some_and(|text| text.contains("CODENAME=jammy"));
            let fix = match () {
                () if is_wsl(facts) => Some("run `wsl --update` on Windows"),
                () if is_jammy => Some("sudo apt install linux-generic-hwe-22.04, then reboot"),
                () => None,
            };
            return Check::new("Landlock", Status::Problem, reason).fix(fix);
        }
    };
    let missing = [
        (features.truncate, "truncation"),
        (features.tcp, "TCP ports"),
        (features.scopes, "signals"),
        (features.socket_paths, "Unix sockets"),
    ];
    let missing: Vec<_> = missing
        .iter()
        .filter(|(works, _)| !works)
        .map(|(_, what)| *what)
        .collect();
    let mut found = format!("ABI {}", features.abi);
    if !missing.is_empty() {
        found += &format!("; the guard covers what it lacks: {}", missing.join(", "));
    }
    Check::new("Landlock", Status::Ok, found)
}

fn namespaces(tried: Result<Namespaces>, facts: ReadFile) -> Check {
    let check = |status, found: &str| Check::new("namespaces", status, found);
    let is = |path, value| facts(path).as_deref() == Some(value);
    let is_filtered =
        facts("/proc/self/status").is_some_and(|status| status.contains("Seccomp:\t2"));
    let error = match tried {
        Ok(Namespaces::All) => {
            return check(
                Status::Ok,
                "user, network, PID, IPC and mount: a second wall",
            );
        }
        Ok(_) => {
            return check(
                Status::Note,
                "user, network and IPC only: other processes stay visible, but out of reach",
            );
        }
        Err(error) => error,
    };
    let fix = if is_filtered {
        "none is needed; a container's seccomp profile usually refuses them"
    } else if is(
        "/proc/sys/kernel/apparmor_restrict_unprivileged_userns",
        "1",
    ) {
        "AppArmor restricts them: install the .deb, or copy permbox's profile (packaging/apparmor/permbox) to \
         /etc/apparmor.d and run `sudo apparmor_parser --replace /etc/apparmor.d/permbox`"
    } else if is("/proc/sys/kernel/unprivileged_userns_clone", "0") {
        "sudo sysctl kernel.unprivileged_userns_clone=1"
    } else if is("/proc/sys/user/max_user_namespaces", "0") {
        "sudo sysctl user.max_user_namespaces=15000"
    } else {
        "none is needed"
    };
    let found = format!(
        "none ({error:#}). The rules hold without this second wall, but UDP does not work inside"
    );
    check(Status::Note, &found).fix(Some(fix))
}

/// Verifies the defaults in an empty project and home, so that no setting of the user's plays a part.
fn trial_run(environment: &Environment) -> Result<usize> {
    let folder =
        tempfile::tempdir().context("cannot make a temp folder; set TMPDIR to a writable one")?;
    let [cwd, home] = ["project", "home"].map(|name| folder.path().join(name));
    [&cwd, &home]
        .into_iter()
        .try_for_each(std::fs::create_dir)?;
    let mut empty = Environment {
        cwd: cwd.canonicalize()?,
        home: home.canonicalize()?,
        ..environment.clone()
    };
    empty
        .vars
        .retain(|name, _| ["PATH", "TMPDIR"].iter().any(|kept| name == kept));
    // The root check has its own line.
    empty.vars.extend([
        ("HOME".into(), home.into()),
        ("IS_SANDBOX".into(), "1".into()),
    ]);
    let report = verify::verify(&empty, Config::default())?;
    if let Some(row) = report.rules.iter().find(|row| row.result.is_failure()) {
        bail!(
            "it starts, but fails the trial `{}` ({})",
            row.rule,
            row.detail
        );
    }
    Ok(report.rules.len())
}

fn sandbox(tried: Result<usize>, facts: ReadFile) -> Check {
    let error = match tried {
        Ok(count) => {
            return Check::new(
                "sandbox",
                Status::Ok,
                format!("starts with its guard, and passes {count} trials"),
            );
        }
        Err(error) => error,
    };
    let fix = match facts("/proc/sys/kernel/yama/ptrace_scope").as_deref() {
        Some("2") => Some("sudo sysctl kernel.yama.ptrace_scope=1"),
        Some("3") => Some("set kernel.yama.ptrace_scope=1 in /etc/sysctl.d, then reboot"),
        _ if is_wsl(facts) => {
            Some("set networkingMode=nat under [wsl2] in .wslconfig, then run `wsl --shutdown`")
        }
        _ => None,
    };
    Check::new("sandbox", Status::Problem, format!("{error:#}")).fix(fix)
}

fn project(environment: &Environment) -> Check {
    let check = |status, found| Check::new("project", status, found);
    if let Err(error) = workspace::find_workspace(environment) {
        return check(Status::Note, format!("{error:#}"));
    }
    match rules::load(environment, Config::default(), &[], None) {
        Ok(policy) => {
            let (workspace, count) = (policy.workspace.display(), policy.enforced_rules());
            check(
                Status::Ok,
                format!("{workspace}; deny rules to hold: {count}"),
            )
        }
        Err(error) => check(Status::Problem, format!("{error:#}")),
    }
}

fn client(environment: &Environment) -> Check {
    match environment.which("claude".as_ref()) {
        Some(path) => Check::new("Claude Code", Status::Ok, path.to_string_lossy()),
        None => Check::new(
            "Claude Code",
            Status::Note,
            "`claude` is not on PATH; any other command can be run",
        ),
    }
}

impl Report {
    pub fn show(&self, page: &mut Page, _: &Environment) {
        page.heading(&format!("Linux {}", self.kernel));
        page.table(self.checks.iter().flat_map(|check| {
            let status = match check.status {
                Status::Ok => Tone::Good.on("ok"),
                Status::Note => Tone::Warning.on("note"),
                Status::Problem => Tone::Bad.on("problem"),
            };
            // A damaged file is shown with its line, whose alignment a table would lose.
            let found = check.found.lines().next().unwrap_or_default();
            let fix = check
                .fix
                .iter()
                .map(|fix| ["".into(), "".into(), format!("fix: {fix}").into()]);
            [[status, check.name.into(), found.into()]]
                .into_iter()
                .chain(fix)
        }));
        page.gap();
        page.line(match self.ok {
            true => Tone::Good.on("permbox can run here."),
            false => Tone::Bad.on("permbox will refuse to run here until each problem is fixed."),
        });
    }
}

#[cfg(test)]
mod tests {
    use anyhow::anyhow;

    use super::*;

    #[test]
    fn each_known_cause_gets_its_own_fix() {
        type Failing = fn(ReadFile) -> Check;
        let no_landlock: Failing = |facts| landlock(&Err("too old".to_owned()), facts);
        let no_namespaces: Failing = |facts| namespaces(Err(anyhow!("refused")), facts);
        let no_guard: Failing = |facts| sandbox(Err(anyhow!("refused")), facts);
        let wsl = "5.15.1-microsoft-standard-WSL2";
        for (check, file, content, fix) in [
            (no_landlock, "osrelease", wsl, "wsl --update"),
            (no_landlock, "os-release", "VERSION_CODENAME=jammy", "hwe"),
            (
                no_namespaces,
                "apparmor_restrict_unprivileged_userns",
                "1",
                "apparmor_parser",
            ),
            (
                no_namespaces,
                "max_user_namespaces",
                "0",
                "max_user_namespaces=",
            ),
            (no_guard, "ptrace_scope", "2", "ptrace_scope=1"),
            (no_guard, "osrelease", wsl, "networkingMode=nat"),
        ] {
            let gives_fix =
                |facts: ReadFile| check(facts).fix.is_some_and(|given| given.contains(fix));
            assert!(
                gives_fix(&|path| path.ends_with(file).then(|| content.to_owned())),
                "{file}"
            );
            assert!(!gives_fix(&|_| None), "{file}");
        }
    }
}
