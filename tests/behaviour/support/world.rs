//! A scratch home directory and git project, owned by an ordinary user.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, Permissions};
use std::os::fd::AsFd;
use std::os::unix::fs::{PermissionsExt, fchown, lchown};
use std::path::{Path, PathBuf};

use nix::unistd::{User, getegid, geteuid};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Command, Host, Output, hosts, system_path};

/// Who root runs the tests as: an account that distributions have and that runs nothing.
const SPARE_ACCOUNT: (&str, u32) = ("bin", 2);

const GIT_CONFIG: &str = "[user]\n\tname = Test\n\temail = test@example.test\n\
    [init]\n\tdefaultBranch = main\n[protocol \"file\"]\n\tallow = always\n";

/// In every method, a relative path starts at the project and `~/x` at the home directory.
pub struct World {
    pub host: Host,
    /// The parent of `home` and `project`. Anything else in it is outside every grant.
    pub base: PathBuf,
    pub home: PathBuf,
    /// A git repository with one empty commit on `main`, and the start directory.
    pub project: PathBuf,
    /// The binary under test, which is also on PATH.
    pub binary: PathBuf,
    pub user: String,
    pub uid: u32,
    pub gid: u32,
    pub(super) variables: BTreeMap<String, OsString>,
    _folder: TempDir,
}

impl World {
    /// A world for a test to which the host mode does not matter.
    pub fn new() -> Self {
        Self::on(hosts()[0])
    }

    /// A world that is not in a temp folder, because those are special to permbox.
    pub fn on(host: Host) -> Self {
        let chosen = std::env::var_os("PERMBOX_TEST_DIR").map(PathBuf::from);
        let usual = || match geteuid().is_root() {
            true => Some("/home".into()),
            false => std::env::home_dir(),
        };
        let parent = chosen.or_else(usual).expect("HOME or PERMBOX_TEST_DIR");
        Self::below(&parent, host)
    }

    pub fn in_tmp(host: Host) -> Self {
        Self::below(Path::new("/tmp"), host)
    }

    fn below(parent: &Path, host: Host) -> Self {
        let folder = TempDir::with_prefix_in("permbox-test-", parent)
            .expect("a folder for the world; PERMBOX_TEST_DIR can name another");
        let base = folder.path().canonicalize().unwrap();
        fs::set_permissions(&base, Permissions::from_mode(0o755)).unwrap();
        let (user, uid, gid) = ordinary_user();
        let mut world = Self {
            host,
            home: base.join("home"),
            project: base.join("project"),
            binary: base.join("bin/permbox"),
            base,
            user,
            uid,
            gid,
            variables: BTreeMap::new(),
            _folder: folder,
        };
        world.own(&world.base);
        world.install_binary();
        let path = format!("{}/bin:{}", world.base.display(), system_path());
        let (home, user) = (world.home.clone(), world.user.clone());
        world.env("PATH", path).env("HOME", home).env("USER", user);
        world.env("LANG", "C.UTF-8").env("GIT_CONFIG_NOSYSTEM", "1");
        for switch in ["PERMBOX_TEST_LANDLOCK_ABI", "PERMBOX_TEST_WEAKENING"] {
            if let Some(value) = std::env::var_os(switch) {
                world.env(switch, value);
            }
        }
        world.write("~/.gitconfig", GIT_CONFIG).mkdir("");
        world.setup("git init -q && git commit -q --allow-empty -m start");
        world
    }

    /// The build folder may be closed to the world's user.
    fn install_binary(&self) {
        let built = std::env::var_os("PERMBOX_TEST_BINARY");
        let built = built.unwrap_or_else(|| env!("CARGO_BIN_EXE_permbox").into());
        self.mkdir(self.base.join("bin"));
        if fs::hard_link(&built, &self.binary).is_err() {
            // Were this process to write the copy, another test's fork could hold it busy.
            let mut copy = std::process::Command::new("cp");
            let status = copy.arg(&built).arg(&self.binary).status();
            assert!(status.unwrap().success(), "cannot copy {built:?}");
        }
    }

    /// Sets a variable for every later command.
    pub fn env(&mut self, name: &str, value: impl AsRef<OsStr>) -> &mut Self {
        self.variables.insert(name.into(), value.as_ref().into());
        self
    }

    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        match path.as_ref().strip_prefix("~") {
            Ok(rest) => self.home.join(rest),
            Err(_) => self.project.join(path),
        }
    }

    pub fn mkdir(&self, path: impl AsRef<Path>) -> &Self {
        let path = self.path(path);
        let missing: Vec<_> = path.ancestors().take_while(|up| !up.exists()).collect();
        for folder in missing.into_iter().rev() {
            fs::create_dir(folder).unwrap();
            self.own(folder);
        }
        self
    }

    /// Writes a file in place, creating its parents.
    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> &Self {
        let path = self.path(path);
        self.mkdir(path.parent().unwrap());
        fs::write(&path, content).unwrap();
        self.own(&path);
        self
    }

    /// Writes an executable file.
    pub fn script(&self, path: impl AsRef<Path>, content: &str) -> &Self {
        let path = self.path(path);
        self.mkdir(path.parent().unwrap());
        // Written by a child, for the same reason as the binary's copy.
        let line = r#"printf %s "$1" >"$0" && chmod +x "$0""#;
        let command = self.shell(line).args(&[path]).args(&[content]);
        command.run().succeeds();
        self
    }

    /// Writes the project's `.claude/settings.json`.
    pub fn settings(&self, settings: Value) -> &Self {
        self.write(".claude/settings.json", format!("{settings:#}\n"))
    }

    /// Writes project settings that hold only these deny rules.
    pub fn deny(&self, rules: &[&str]) -> &Self {
        self.settings(json!({"permissions": {"deny": rules}}))
    }

    #[track_caller]
    pub fn read(&self, path: impl AsRef<Path>) -> String {
        let path = self.path(path);
        match fs::read(&path) {
            Ok(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
            Err(error) => panic!("cannot read {}: {error}", path.display()),
        }
    }

    /// Whether anything has this name, a dangling symlink included.
    pub fn exists(&self, path: impl AsRef<Path>) -> bool {
        self.path(path).symlink_metadata().is_ok()
    }

    /// Runs a shell line outside the sandbox, which must succeed.
    #[track_caller]
    pub fn setup(&self, line: &str) -> &Self {
        self.bare(line).succeeds();
        self
    }

    /// Commits everything in the project.
    #[track_caller]
    pub fn commit(&self) -> &Self {
        self.setup("git add -A && git commit -q -m change")
    }

    /// Runs a shell line outside the sandbox.
    #[track_caller]
    pub fn bare(&self, line: &str) -> Output {
        self.shell(line).run()
    }

    /// Runs a shell line under `permbox run`.
    #[track_caller]
    pub fn inside(&self, line: &str) -> Output {
        self.sandboxed(&[], line).run()
    }

    /// Runs `permbox` with these arguments.
    #[track_caller]
    pub fn permbox(&self, arguments: &[&str]) -> Output {
        self.command(&["permbox"]).args(arguments).run()
    }

    /// Any program, with its arguments.
    pub fn command(&self, words: &[impl AsRef<OsStr>]) -> Command<'_> {
        Command::new(self, words)
    }

    /// `sh -c LINE`
    pub fn shell(&self, line: &str) -> Command<'_> {
        self.command(&["sh", "-c", line])
    }

    /// `permbox run OPTIONS -- sh -c LINE`
    pub fn sandboxed(&self, options: &[&str], line: &str) -> Command<'_> {
        let run = self.command(&["permbox", "run"]).args(options);
        run.args(&["--", "sh", "-c", line])
    }

    /// Gives something that the test made, such as a socket, to the world's user.
    pub fn own(&self, path: &Path) {
        lchown(path, Some(self.uid), Some(self.gid)).unwrap();
    }

    /// Lets the world's user reopen a pipe or terminal, as through `/dev/stdout`.
    pub(super) fn hand_over(&self, descriptor: impl AsFd) {
        fchown(descriptor, Some(self.uid), None).unwrap();
    }
}

pub(super) fn ordinary_user() -> (String, u32, u32) {
    if !geteuid().is_root() {
        let name = User::from_uid(geteuid()).ok().flatten();
        let name = name.map_or_else(|| geteuid().to_string(), |user| user.name);
        return (name, geteuid().as_raw(), getegid().as_raw());
    }
    let (name, usual_id) = SPARE_ACCOUNT;
    match User::from_name(name) {
        Ok(Some(user)) => (user.name, user.uid.as_raw(), user.gid.as_raw()),
        _ => (usual_id.to_string(), usual_id, usual_id),
    }
}
