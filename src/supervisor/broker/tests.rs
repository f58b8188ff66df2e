//! The supervisor against a guard that lies.

use std::ffi::OsString;
use std::os::fd::AsFd;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::*;
use crate::rules;
use crate::state::config::Config;

/// A home directory with a granted dotfile, a key and another program's temp file, and a project.
struct Fixture {
    broker: Broker,
    base: PathBuf,
    _folder: TempDir,
}

impl Fixture {
    fn new() -> Self {
        // Not in /tmp, which the guard can reach by itself.
        let folder = TempDir::new_in(std::env::home_dir().unwrap()).unwrap();
        let base = folder.path().canonicalize().unwrap();
        for file in [
            "project/.env",
            "project/plain",
            "home/.gitconfig",
            "home/key",
            "home/.claude.json.tmp.1",
        ] {
            std::fs::create_dir_all(base.join(file).parent().unwrap()).unwrap();
            std::fs::write(base.join(file), "").unwrap();
        }
        let environment = Environment {
            cwd: base.join("project"),
            home: base.join("home"),
            vars: Default::default(),
            ..Environment::current().unwrap()
        };
        let flags = Config {
            deny: vec!["Read(.env)".to_owned()],
            claude_state: true,
            ..Config::default()
        };
        let policy = rules::load(&environment, flags, &[], None).unwrap();
        Self {
            broker: Broker::new(&environment, policy.into(), None).unwrap(),
            base,
            _folder: folder,
        }
    }

    fn path(&self, path: &str) -> Value {
        json!(OsString::from(format!("{}/{path}", self.base.display())))
    }

    /// The errno that the request gets, or `None` if it gets no answer.
    fn ask(&mut self, request: Value) -> Option<i32> {
        let ((guard, supervisor), (answers, theirs)) =
            (Channel::pair().unwrap(), Channel::pair().unwrap());
        guard
            .send(&json!({"Request": request}), Some(theirs.as_fd()))
            .unwrap();
        drop(theirs);
        let _ = self.broker.serve(&supervisor);
        answers.receive().ok().map(|(errno, _)| errno)
    }

    fn open(&mut self, path: &str, flags: OFlags) -> Option<i32> {
        let mode = if flags.contains(OFlags::CREATE) {
            0o600
        } else {
            0
        };
        let open = json!({"path": self.path(path), "flags": flags.bits(), "mode": mode});
        self.ask(json!({"Change": {"Open": open}}))
    }
}

const REFUSED: Option<i32> = Some(libc::EACCES);

#[test]
fn a_path_that_is_not_canonical_is_not_even_decoded() {
    let mut fixture = Fixture::new();
    assert_eq!(fixture.open("home/.gitconfig", OFlags::RDONLY), Some(0));
    for path in [
        "project/../home/key",
        "home/.gitconfig/../key",
        "home/./.gitconfig",
        "home//.gitconfig",
        "home/.gitconfig\0",
    ] {
        assert_eq!(fixture.open(path, OFlags::RDONLY), None, "{path}");
        for request in ["ConnectUnix", "Restore", "Reserve"] {
            assert_eq!(fixture.ask(json!({request: fixture.path(path)})), None);
        }
    }
}

#[test]
fn only_what_is_granted_by_name_is_opened() {
    let mut fixture = Fixture::new();
    assert_eq!(fixture.open("home/.gitconfig", OFlags::RDONLY), Some(0));
    for flags in [OFlags::WRONLY, OFlags::TRUNC, OFlags::CREATE] {
        assert_eq!(fixture.open("home/.gitconfig", flags), REFUSED);
    }
    for path in ["home/key", "project/.env", "project/plain"] {
        assert_eq!(fixture.open(path, OFlags::RDONLY), REFUSED, "{path}");
    }
    assert_eq!(fixture.open("home/.claude.json", OFlags::CREATE), REFUSED);
}

#[test]
fn another_programs_entry_cannot_be_claimed() {
    let mut fixture = Fixture::new();
    let theirs = "home/.claude.json.tmp.1";
    let entry = FileStat::at(&fixture.base.join(theirs)).unwrap().identity;
    for path in [fixture.path(theirs), json!(OsString::from("/tmp/absent"))] {
        let (guard, supervisor) = Channel::pair().unwrap();
        let claim = json!({"Notice": {"ClaimTemp": {"entry": entry, "path": path}}});
        guard.send(&claim, None).unwrap();
        fixture.broker.serve(&supervisor).unwrap();
    }
    assert_eq!(fixture.ask(json!({"OwnsTemp": entry})), REFUSED);
    assert_eq!(fixture.open(theirs, OFlags::RDWR), REFUSED);

    let own = "home/.claude.json.tmp.2";
    assert_eq!(fixture.open(own, OFlags::CREATE | OFlags::WRONLY), Some(0));
    assert_eq!(fixture.open(own, OFlags::RDWR), Some(0));
}
