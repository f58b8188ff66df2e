//! The validator on real repositories, with a small stand-in for the policy.

mod claude_state;
mod git_files;
mod history;
mod settings;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use super::validator::WriteValidator;
use crate::base::denial::Cause;
use crate::git::repository::Repository;
use crate::policy::access::{PathAccess, Protected, Reach};

struct Project {
    top: PathBuf,
    folder: TempDir,
}

impl Project {
    fn new(setup: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let top = folder.path().canonicalize().unwrap().join("project");
        fs::create_dir(&top).unwrap();
        let project = Self { top, folder };
        project.sh(setup);
        project
    }

    /// Runs a shell line at the top. `save FILE TEXT` commits a file.
    #[track_caller]
    fn sh(&self, line: &str) -> String {
        const PRELUDE: &str = r#"set -e
            git() { command git -c user.name=t -c user.email=t@example.test -c protocol.file.allow=always "$@"; }
            save() { mkdir -p "$(dirname "$1")"; printf %s "$2" >"$1"; git add "$1"; git commit -qm save; }"#;
        let mut shell = Command::new("sh");
        shell
            .args(["-c", &format!("{PRELUDE}\n{line}")])
            .current_dir(&self.top);
        shell
            .env_clear()
            .env("PATH", std::env::var_os("PATH").unwrap());
        let output = shell.env("HOME", self.folder.path()).output().unwrap();
        assert!(
            output.status.success(),
            "{line}: {}",
            output.stderr.escape_ascii()
        );
        String::from_utf8(output.stdout).unwrap()
    }

    fn launch(&self) -> Run {
        let top = self.top.clone();
        let access = move |path: &Path, is_dir| PathAccess {
            reach: if path.starts_with(&top) {
                Reach::Write
            } else {
                Reach::None
            },
            read_denied: false,
            write_denied: false,
            template: false,
            protected: protection(path, is_dir),
            brokered: false,
            ..PathAccess::default()
        };
        let mut validator =
            WriteValidator::new(&self.top, Repository::discover(&self.top).as_ref(), access);
        validator.before_git_change(&self.top.join(".git")).unwrap();
        Run {
            validator,
            top: self.top.clone(),
        }
    }
}

fn protection(path: &Path, is_dir: bool) -> Option<Protected> {
    let in_git =
        path.iter().any(|name| name == ".git") && !path.iter().any(|name| name == "objects");
    Some(match path.file_name()?.to_str()? {
        _ if in_git && is_dir => Protected::Parent,
        ".git" | "commondir" | "gitdir" if in_git => Protected::GitPointer,
        "config" if in_git => Protected::GitConfig,
        "pre-commit" if in_git => Protected::Sealed,
        ".claude.json" => Protected::ClaudeState,
        ".mcp.json" | ".envrc" => Protected::Tracked,
        _ if path.ends_with(".claude/settings.json") => Protected::Settings,
        _ => return None,
    })
}

/// Does to files what the guard would.
struct Run {
    validator: WriteValidator,
    top: PathBuf,
}

impl Run {
    /// The verdict alone.
    fn judge(
        &mut self,
        name: &str,
        current: Option<&[u8]>,
        candidate: &str,
    ) -> Result<Vec<u8>, Cause> {
        let path = self.top.join(name);
        let kind = protection(&path, false).unwrap();
        self.validator
            .replace(&path, kind, current, candidate.into(), true)
    }

    fn write(&mut self, name: &str, candidate: &str) -> Result<(), Cause> {
        let path = self.top.join(name);
        let content = self.judge(name, fs::read(&path).ok().as_deref(), candidate)?;
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
        Ok(())
    }

    fn remove(&mut self, name: &str, by_git: bool) -> Result<(), Cause> {
        let path = self.top.join(name);
        let kind = protection(&path, false).unwrap();
        self.validator
            .remove(&path, kind, &fs::read(&path).unwrap(), by_git)?;
        fs::remove_file(path).unwrap();
        Ok(())
    }
}

/// `text` with a few characters from `noise` put in, and a few of its own taken out.
fn mutate(random: &mut fastrand::Rng, text: &str, noise: &str) -> String {
    let mut characters: Vec<_> = text.chars().collect();
    for _ in 0..random.usize(1..4) {
        let at = random.usize(..characters.len());
        match random.choice(noise.chars().collect::<Vec<_>>()) {
            Some(character) if random.bool() => characters.insert(at, character),
            _ => drop(characters.remove(at)),
        }
    }
    characters.into_iter().collect()
}
