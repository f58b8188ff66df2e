//! Managed settings that a behaviour test cannot install, since they lie outside its world.

use std::path::Path;

use serde_json::json;

use super::Fixture;
use crate::claude::managed::Managed;
use crate::rules::load_with_managed;
use crate::state::config::Config;

#[test]
fn a_policy_helper_stops_the_launch_unless_the_user_accepts_the_gap() {
    let fixture = Fixture::new();
    fixture.write(
        "../managed/managed-settings.json",
        json!({"policyHelper": {"path": "/bin/true"}}),
    );
    let error = fixture.error(json!({}));
    assert!(
        error.contains("policyHelper") && error.contains("managed-settings.json"),
        "{error}"
    );
    let policy = fixture
        .with(json!({"bestEffort": true, "deny": ["Read(.env)"]}))
        .policy;
    assert_eq!(policy.enforced_rules(), 1);
    assert!(
        policy
            .notes
            .iter()
            .any(|note| note.starts_with("not held: "))
    );
}

#[test]
fn the_settings_of_windows_stop_the_launch_only_if_wsl_inherits_them() {
    let fixture = Fixture::new();
    let (folder, windows_folder) = (fixture.path("../managed"), fixture.path("../windows"));
    let load = |inherits| {
        fixture.write(
            "../windows/managed-settings.json",
            json!({"wslInheritsWindowsSettings": inherits}),
        );
        let managed = Managed {
            windows_folder: &windows_folder,
            ..Managed::from(&folder)
        };
        let run_dir = Some(Path::new("/tmp/permbox-run"));
        load_with_managed(
            &fixture.environment,
            Config::default(),
            &[],
            run_dir,
            managed,
        )
    };
    assert!(load(false).is_ok());
    assert!(
        load(true).is_err_and(|error| error.to_string().contains("wslInheritsWindowsSettings"))
    );
}

#[test]
fn a_given_server_document_replaces_the_cache() {
    let fixture = Fixture::new();
    let denying = |rule| json!({"permissions": {"deny": [rule]}}).to_string();
    fixture.write("~/.claude/remote-settings.json", denying("Read(old)"));
    let (folder, document) = (fixture.path("../managed"), denying("Read(new)"));
    let managed = Managed {
        server_document: Some(&document),
        ..Managed::from(&folder)
    };
    let policy =
        load_with_managed(&fixture.environment, Config::default(), &[], None, managed).unwrap();
    let held: Vec<_> = policy.held_rules().map(|ruling| &ruling.rule).collect();
    assert_eq!(held, ["Read(new)"]);
}
