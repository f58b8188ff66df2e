//! Tests of the policy's answers, on scratch folders and without a sandbox.

mod config;
mod conformance;
mod grants;
mod matching;
mod protection;
mod rules;
mod sources;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::load_with_managed;
use super::loaded::LoadedPolicy;
use crate::base::environment::Environment;
use crate::policy::access::PathAccess;
use crate::state::config::Config;

/// `home`, `project` and `managed` side by side. A relative path starts at the project.
struct Fixture {
    base: PathBuf,
    environment: Environment,
    _folder: TempDir,
}

impl Fixture {
    fn new() -> Self {
        let folder = TempDir::new_in("/tmp").unwrap();
        let base = folder.path().canonicalize().unwrap();
        let [cwd, home] = ["project", "home"].map(|name| base.join(name));
        [&cwd, &home]
            .into_iter()
            .try_for_each(std::fs::create_dir)
            .unwrap();
        let environment = Environment {
            cwd,
            home,
            uid: nix::unistd::geteuid().as_raw(),
            vars: [("PATH".into(), "/usr/bin:/bin".into())].into(),
        };
        Self {
            base,
            environment,
            _folder: folder,
        }
    }

    fn path(&self, path: &str) -> PathBuf {
        crate::base::resolve::resolve(path, &self.base.join("project"), &self.environment.home)
    }

    fn set(&mut self, name: &str, value: impl Into<OsString>) {
        self.environment.vars.insert(name.into(), value.into());
    }

    fn write(&self, path: &str, content: impl ToString) -> &Self {
        let path = self.path(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content.to_string()).unwrap();
        self
    }

    fn deny(&self, rules: &[&str]) -> &Self {
        self.write(
            ".claude/settings.json",
            json!({"permissions": {"deny": rules}}),
        )
    }

    #[track_caller]
    fn shell(&self, line: &str) -> &Self {
        let mut shell = Command::new("/bin/sh");
        shell
            .args(["-ec", line])
            .current_dir(self.path(""))
            .env_clear();
        shell
            .env("PATH", "/usr/bin:/bin")
            .env("HOME", &self.environment.home);
        let output = shell.output().unwrap();
        assert!(output.status.success(), "{line}: {output:?}");
        self
    }

    fn git_init(&self) -> &Self {
        self.shell("git init -q; git -c user.name=t -c user.email=t@example.test commit -qm t --allow-empty")
    }

    fn try_load(&self, flags: Value, command: &[&str]) -> Result<LoadedPolicy> {
        let flags: Config = serde_json::from_value(flags).unwrap();
        let command: Vec<_> = command.iter().map(OsString::from).collect();
        let run_dir = Path::new("/tmp/permbox-run");
        load_with_managed(
            &self.environment,
            flags,
            &command,
            Some(run_dir),
            &self.base.join("managed"),
        )
    }

    #[track_caller]
    fn with(&self, flags: Value) -> Loaded<'_> {
        self.launching(flags, &["true"])
    }

    #[track_caller]
    fn launching(&self, flags: Value, command: &[&str]) -> Loaded<'_> {
        Loaded {
            policy: self.try_load(flags, command).unwrap(),
            fixture: self,
        }
    }

    #[track_caller]
    fn load(&self) -> Loaded<'_> {
        self.with(json!({}))
    }

    #[track_caller]
    fn error(&self, flags: Value) -> String {
        format!(
            "{:#}",
            self.try_load(flags, &["true"]).err().expect("an error")
        )
    }
}

struct Loaded<'a> {
    policy: LoadedPolicy,
    fixture: &'a Fixture,
}

impl Loaded<'_> {
    /// A path that ends in `/` is a folder.
    fn access(&self, path: &str) -> PathAccess {
        self.policy
            .access(&self.fixture.path(path), path.ends_with('/'))
    }

    /// Each of the space-separated `paths` must give `expected`.
    #[track_caller]
    fn expect<T: PartialEq + std::fmt::Debug>(
        &self,
        of: fn(PathAccess) -> T,
        expected: T,
        paths: &str,
    ) -> &Self {
        for path in paths.split_whitespace() {
            assert_eq!(of(self.access(path)), expected, "{path}");
        }
        self
    }

    #[track_caller]
    fn reaches(&self, reach: crate::policy::access::Reach, paths: &str) -> &Self {
        self.expect(|access| access.reach, reach, paths)
    }

    #[track_caller]
    fn hides(&self, paths: &str) -> &Self {
        self.expect(|access| access.read_denied, true, paths)
    }

    #[track_caller]
    fn shows(&self, paths: &str) -> &Self {
        self.expect(|access| access.read_denied, false, paths)
    }

    #[track_caller]
    fn protects(
        &self,
        kind: impl Into<Option<crate::policy::access::Protected>>,
        paths: &str,
    ) -> &Self {
        self.expect(|access| access.protected, kind.into(), paths)
    }

    fn notes(&self) -> String {
        self.policy.notes.join("\n")
    }
}
