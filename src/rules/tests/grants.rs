//! What is readable and writable.

use serde_json::json;

use super::Fixture;
use crate::policy::access::Reach;

#[test]
fn the_home_directory_is_closed_even_in_temp_space() {
    let fixture = Fixture::new();
    fixture.shell("cd; mkdir -p .ssh .config/git .cargo/bin; touch .bashrc .config/git/ignore .config/git/credentials");
    let loaded = fixture.load();
    loaded.reaches(
        Reach::Write,
        "a ~/.npm/a ~/.cargo/registry/a /tmp/permbox-run/a /dev/null",
    );
    loaded.reaches(Reach::Read, "~/.bashrc ~/.config/git/ignore ~/.cargo/bin/a /usr/bin/a /etc/passwd /tmp/permbox-run/.permbox/a");
    loaded.reaches(Reach::None, "~/.ssh/id ~/a ~/.config/git/credentials ~/.cargo/credentials.toml /run/user/1/bus /run/secrets/a");
    loaded
        .reaches(Reach::List, "/ ~/ ../ /tmp/")
        .reaches(Reach::Temp, "/tmp/other/a ../other");
    let floor = &loaded.policy.floor;
    assert!(
        floor.iter().all(|tree| tree.create || tree.path.exists()),
        "{floor:?}"
    );
}

#[test]
fn a_start_directory_that_is_too_wide_is_refused() {
    let mut fixture = Fixture::new();
    for folder in ["~", "/", "/tmp"] {
        fixture.environment.cwd = fixture.path(folder);
        assert!(
            fixture
                .error(json!({}))
                .contains("change to a project's folder"),
            "{folder}"
        );
    }
    fixture.shell("cd; git init -q; mkdir code");
    fixture.environment.cwd = fixture.path("~/code");
    fixture
        .load()
        .reaches(Reach::Write, "~/code/a")
        .reaches(Reach::None, "~/a ~/.git/config");
}

#[test]
fn a_linked_worktree_gets_its_git_directory_and_no_more() {
    let mut fixture = Fixture::new();
    fixture.shell("cd; mkdir main; cd main; git init -q; git -c user.name=t -c user.email=t@example.test commit -qm t --allow-empty; git worktree add -q ../linked");
    fixture.environment.cwd = fixture.path("~/linked");
    fixture
        .load()
        .reaches(Reach::Write, "~/linked/a ~/main/.git/objects/a")
        .reaches(Reach::None, "~/main/a");
}

#[test]
fn toolchains_come_from_path_and_projects_do_not() {
    let mut fixture = Fixture::new();
    fixture.shell(
        "cd; mkdir -p sdk/bin sdk/lib app/bin app/lib app/.git .local/bin .local/lib .local/share",
    );
    let folders =
        ["~/sdk/bin", "~/app/bin", "~/.local/bin", "~"].map(|folder| fixture.path(folder));
    fixture.set("PATH", std::env::join_paths(folders).unwrap());
    let loaded = fixture.load();
    loaded.reaches(
        Reach::Read,
        "~/sdk/lib/a ~/app/bin/a ~/.local/bin/a ~/.local/lib/a",
    );
    loaded.reaches(Reach::None, "~/app/.env ~/.local/share/keyrings/a ~/a");
}

#[test]
fn no_grant_follows_a_symlink_in_the_workspace() {
    let mut fixture = Fixture::new();
    fixture
        .write("~/private/key", "")
        .shell("ln -s ~/private link; ln -s ~/private/key tool; ln -s private ~/own");
    for name in ["PATH", "npm_config_cache", "VIRTUAL_ENV", "SSL_CERT_DIR"] {
        fixture.set(name, fixture.path("link"));
    }
    let loaded = fixture.launching(json!({"write": ["link"], "read": ["link"]}), &["./tool"]);
    loaded.reaches(Reach::None, "~/private/key");
    assert!(
        loaded.notes().contains("--write: not following"),
        "{}",
        loaded.notes()
    );
    fixture
        .with(json!({"read": ["~/own"]}))
        .reaches(Reach::Read, "~/private/key");
}

#[test]
fn a_missing_cache_is_made_only_for_a_tool_on_path() {
    let mut fixture = Fixture::new();
    fixture.set("PATH", fixture.path("bin"));
    let made = |fixture: &Fixture| {
        let loaded = fixture.load();
        let made = loaded.policy.floor.iter().filter(|tree| tree.create);
        made.map(|tree| tree.path.clone()).collect::<Vec<_>>()
    };
    assert_eq!(made(&fixture).len(), 0);
    fixture.write("bin/uv", "");
    assert_eq!(made(&fixture), [fixture.path("~/.cache/uv")]);
    fixture
        .load()
        .reaches(Reach::Write, "~/.cache/ ~/.cache/pip/a")
        .reaches(Reach::None, "~/.cache/other");
}

#[test]
fn tool_config_is_readable_only_without_credentials() {
    let fixture = Fixture::new();
    fixture.write(
        "~/.cargo/config.toml",
        "[source.mirror]\nregistry = \"sparse+https://example.test/\"\n",
    );
    fixture.write(
        "~/.config/pip/pip.conf",
        "[global]\nindex-url = https://me:canary@example.test/\n",
    );
    fixture.write(
        "~/.m2/settings.xml",
        "<server>\n<password>canary</password>\n</server>\n",
    );
    fixture.write(
        "~/.npmrc",
        "registry=https://example.test/\r\n//example.test/:_authToken=canary\r\n_auth=canary",
    );
    let loaded = fixture.load();
    loaded.reaches(Reach::Read, "~/.cargo/config.toml");
    loaded.reaches(
        Reach::None,
        "~/.config/pip/pip.conf ~/.m2/settings.xml ~/.npmrc",
    );
    assert_eq!(
        loaded.policy.handed_files.clone()[0].1,
        b"registry=https://example.test/\r\n"
    );
}

#[test]
fn a_ca_file_named_by_a_variable_survives_a_wildcard() {
    let mut fixture = Fixture::new();
    fixture
        .deny(&["Read(//**/*.pem)"])
        .write("~/certs/ca.pem", "");
    fixture.load().hides("~/certs/ca.pem");
    fixture.set("NODE_EXTRA_CA_CERTS", fixture.path("~/certs/ca.pem"));
    fixture
        .load()
        .shows("~/certs/ca.pem")
        .reaches(Reach::Read, "~/certs/ca.pem")
        .hides("~/certs/key.pem");
}

#[test]
fn a_socket_that_leads_out_is_warned_of() {
    let mut fixture = Fixture::new();
    fixture.set("SSH_AUTH_SOCK", fixture.path("~/agent"));
    let loaded = fixture.with(json!({"profile": ["ssh-agent"]}));
    let allows = |path| loaded.policy.allows_socket(&fixture.path(path));
    assert!(allows("~/agent") && !allows("~/agent2") && loaded.notes().is_empty());
    assert!(
        fixture
            .with(json!({"allowSockets": ["~/docker.sock"]}))
            .notes()
            .contains("way out")
    );
}
