//! Tests of how settings, rules and commands are read.

mod decisions;
mod editing;
mod launching;
mod loading;
mod patterns;
mod shell_lines;

use std::ffi::OsString;
use std::path::PathBuf;

use serde_json::Value;
use tempfile::TempDir;

use super::invocation::Invocation;
use super::settings::Settings;
use super::source::Damage;
use crate::base::environment::Environment;
use crate::git::repository::Repository;

/// A folder with `home`, `project` (the start directory) and `managed` in it.
struct Scratch {
    base: PathBuf,
    environment: Environment,
    _folder: TempDir,
}

impl Scratch {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let base = folder.path().canonicalize().unwrap();
        let environment = Environment {
            cwd: base.join("project"),
            home: base.join("home"),
            uid: nix::unistd::geteuid().as_raw(),
            vars: Default::default(),
        };
        std::fs::create_dir(&environment.cwd).unwrap();
        Self {
            base,
            environment,
            _folder: folder,
        }
    }

    fn write(&self, path: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.base.join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, content).unwrap();
        path
    }

    fn project_settings(&self, settings: &Value) -> Settings {
        self.write("project/.claude/settings.json", settings.to_string());
        self.settings(&["claude"])
    }

    fn survey(&self, command: &[&str]) -> (Settings, Vec<Damage>) {
        let invocation = Invocation::parse(&words(command));
        let repository = Repository::discover(&self.environment.cwd);
        Settings::survey(
            &self.environment,
            invocation.as_ref(),
            repository.as_ref(),
            &self.base.join("managed"),
        )
    }

    fn settings(&self, command: &[&str]) -> Settings {
        let (settings, damage) = self.survey(command);
        assert_eq!(damage, []);
        settings
    }
}

fn words(command: &[&str]) -> Vec<OsString> {
    command.iter().map(OsString::from).collect()
}

fn random_text(random: &mut fastrand::Rng, pieces: &[&str], most: usize) -> String {
    (0..random.usize(..=most))
        .map(|_| pieces[random.usize(..pieces.len())])
        .collect()
}
