//! Who started permbox and where: the one input that every planning step shares.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

#[derive(Clone, Debug)]
pub struct Environment {
    /// The start directory, free of symlinks.
    pub cwd: PathBuf,
    /// The home directory, free of symlinks if it exists.
    pub home: PathBuf,
    pub uid: u32,
    pub vars: BTreeMap<OsString, OsString>,
}

/// Whether Claude Code takes a variable with this value to be on.
pub fn is_truthy(value: &str) -> bool {
    let is_word = |word: &&str| value.trim().eq_ignore_ascii_case(word);
    ["1", "true", "yes", "on"].iter().any(is_word)
}

impl Environment {
    pub fn current() -> Result<Self> {
        let cwd = std::env::current_dir()
            .context("cannot find the current directory; change to one that exists")?;
        let home = std::env::home_dir()
            .filter(|home| home.is_absolute())
            .context("cannot find the home directory; set HOME to an absolute path")?;
        Ok(Self {
            cwd,
            home: home.canonicalize().unwrap_or(home),
            uid: nix::unistd::geteuid().as_raw(),
            vars: std::env::vars_os().collect(),
        })
    }

    /// A variable that is set, not empty, and text.
    pub fn var(&self, name: &str) -> Option<&str> {
        let value = self.vars.get(OsStr::new(name))?.to_str()?;
        (!value.is_empty()).then_some(value)
    }

    /// A variable that holds an absolute path.
    pub fn path_var(&self, name: &str) -> Option<&Path> {
        let path = Path::new(self.vars.get(OsStr::new(name))?);
        path.is_absolute().then_some(path)
    }

    /// Where the user's permbox config and profiles live.
    pub fn config_dir(&self) -> PathBuf {
        self.xdg_dir("XDG_CONFIG_HOME", ".config")
    }

    /// Where logs and trust records live, out of the sandbox's reach.
    pub fn state_dir(&self) -> PathBuf {
        self.xdg_dir("XDG_STATE_HOME", ".local/state")
    }

    fn xdg_dir(&self, variable: &str, default: &str) -> PathBuf {
        self.path_var(variable)
            .map_or_else(|| self.home.join(default), Path::to_owned)
            .join("permbox")
    }

    /// The folders on PATH, made absolute.
    pub fn search_path(&self) -> impl Iterator<Item = PathBuf> {
        let path = self.vars.get(OsStr::new("PATH"));
        let path = path.map_or(OsStr::new("/usr/local/bin:/usr/bin:/bin"), |path| path);
        std::env::split_paths(path).map(|folder| self.cwd.join(folder))
    }

    /// The file that a shell would run for `program`, with its symlinks unresolved.
    pub fn which(&self, program: &OsStr) -> Option<PathBuf> {
        if program.as_encoded_bytes().contains(&b'/') {
            return Some(self.cwd.join(program)).filter(|path| path.exists());
        }
        let runnable =
            |file: std::fs::Metadata| file.is_file() && file.permissions().mode() & 0o111 != 0;
        self.search_path()
            .map(|folder| folder.join(program))
            .find(|path| path.metadata().is_ok_and(runnable))
    }
}

/// Set to `1` for the command, so that a prompt or a script can tell where it runs.
pub const INSIDE: &str = "PERMBOX";
