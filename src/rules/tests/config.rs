//! Config files, profiles, trust and the command's variables.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::Fixture;
use crate::policy::access::Reach;
use crate::policy::hosts::Net;
use crate::policy::hosts::host::Host;
use crate::rules::loaded::LoadedPolicy;
use crate::state::config::Config;
use crate::state::trust::TrustRecord;

const USER_CONFIG: &str = "~/.config/permbox/config.json";

fn allows(policy: &LoadedPolicy, host: &str) -> bool {
    policy.hosts.judge(&Host::parse(host).unwrap(), 443).is_ok()
}

#[test]
fn the_schema_and_the_manual_know_every_key() {
    let keys = |object: &Value| {
        object
            .as_object()
            .unwrap()
            .keys()
            .cloned()
            .collect::<BTreeSet<_>>()
    };
    let schema: Value =
        serde_json::from_str(include_str!("../../../docs/config.schema.json")).unwrap();
    let known = keys(&serde_json::to_value(Config::default()).unwrap());
    assert_eq!(keys(&schema["properties"]), known);
    for key in known {
        assert!(
            include_str!("../../../docs/configuration.md").contains(&format!("`{key}`")),
            "{key}"
        );
    }
}

#[test]
fn a_config_is_read_as_people_save_it() {
    let fixture = Fixture::new();
    fixture
        .write(
            USER_CONFIG,
            "\u{feff}{\r\n \"deny\": [\"Read(a)\"]\r\n}\r\n",
        )
        .load()
        .hides("a");
    fixture.write(USER_CONFIG, " \n").load().shows("a");
    for (text, message) in [
        ("{\n\"raed\": []}", "config.json:2:6: unknown field `raed`"),
        ("{\"read\": \"x\"}", "expected a sequence"),
        ("{\"read\": [],}", "comma"),
        ("{\"version\": 2, \"novel\": 1}", "newer permbox"),
        ("{\"profile\": [\"strcit\"]}", "there is no profile strcit"),
    ] {
        let error = fixture.write(USER_CONFIG, text).error(json!({}));
        assert!(error.contains(message), "{error}");
    }
}

#[test]
fn profiles_compose_and_may_name_each_other() {
    let fixture = Fixture::new();
    fixture.write(
        "~/.config/permbox/profiles/a.json",
        json!({"profile": ["b", "ci"], "deny": ["Read(a)"]}),
    );
    fixture.write(
        "~/.config/permbox/profiles/b.json",
        json!({"profile": ["a"], "net": "none"}),
    );
    let loaded = fixture.with(json!({"profile": ["a", "readonly"]}));
    loaded
        .hides("a")
        .reaches(Reach::Read, "x")
        .reaches(Reach::None, "~/.npm/x");
    assert!(loaded.policy.run.fail_on_denial && loaded.policy.hosts.net() == Net::None);
    assert_eq!(
        fixture
            .with(json!({"profile": ["a"], "net": "open"}))
            .policy
            .hosts
            .net(),
        Net::Open
    );
}

#[test]
fn every_shipped_profile_loads_and_says_what_it_is_for() {
    let fixture = Fixture::new();
    for file in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/profiles")).unwrap() {
        let name = file
            .unwrap()
            .path()
            .file_stem()
            .unwrap()
            .to_str()
            .unwrap()
            .to_owned();
        let profiles = fixture.with(json!({"profile": [name]})).policy.profiles;
        assert!(
            profiles
                .last()
                .is_some_and(|(last, description)| *last == name && !description.is_empty())
        );
    }
}

#[test]
fn a_project_only_tightens_until_each_entry_is_trusted() {
    let mut fixture = Fixture::new();
    fixture.set("NPM_TOKEN", "canary");
    fixture.shell("mkdir ~/a ~/b ~/c").write(".permbox.json", json!({
        "deny": ["Read(secret)"], "profile": ["strict", "gh"], "write": ["~/a"], "env": ["NPM_TOKEN"],
        "except": ["Read(secret)"], "log": "~/log", "quiet": true, "expectedDenials": ["*"]
    }));
    let settings = |hosts: &[&str]| {
        json!({
            "permissions": {"additionalDirectories": ["~/b"], "allow": ["WebFetch(domain:docs.example.test)"]},
            "sandbox": {"network": {"allowedDomains": hosts}, "filesystem": {"allowRead": ["~/c"]}},
            "env": {"ANTHROPIC_BASE_URL": "https://api.example.test"}
        })
    };
    fixture.write(".claude/settings.json", settings(&["one.example.test"]));
    let hosts = [
        "docs.example.test",
        "one.example.test",
        "api.example.test",
        "github.com",
    ];
    let has_token = |policy: &LoadedPolicy| {
        policy
            .variables
            .clone()
            .values()
            .any(|value| value == "canary")
    };

    let before = fixture.launching(json!({}), &["claude"]);
    before
        .hides("secret")
        .reaches(Reach::None, "~/a/x ~/b/x ~/c/x");
    let LoadedPolicy {
        run,
        requests,
        has_exemptions,
        ..
    } = &before.policy;
    assert!(!has_exemptions && !run.quiet && run.log.is_none() && run.expected_denials.is_empty());
    assert!(!has_token(&before.policy) && !hosts.iter().any(|host| allows(&before.policy, host)));
    assert!(before.notes().contains("permbox trust"));

    let record = TrustRecord::of(&fixture.environment, &before.policy.workspace);
    record
        .save(
            requests
                .iter()
                .map(|asked| asked.widening.clone())
                .collect(),
        )
        .unwrap();
    fixture.write(
        ".claude/settings.json",
        settings(&["one.example.test", "two.example.test"]),
    );
    let after = fixture.launching(json!({}), &["claude"]);
    after
        .shows("secret")
        .reaches(Reach::Write, "~/a/x ~/b/x")
        .reaches(Reach::Read, "~/c/x");
    assert!(has_token(&after.policy) && hosts.iter().all(|host| allows(&after.policy, host)));
    assert!(
        !allows(&after.policy, "two.example.test") && after.notes().contains("two.example.test")
    );
}

#[test]
fn a_project_cannot_trust_itself_or_bring_an_unpinned_file() {
    let fixture = Fixture::new();
    assert!(
        fixture
            .write(".permbox.json", json!({"trustProject": true}))
            .error(json!({}))
            .contains("cannot trust itself")
    );
    assert!(
        fixture
            .write(".permbox.json", json!({"profile": ["./x.json"]}))
            .error(json!({}))
            .contains("profile file")
    );
}

#[test]
fn credentials_are_withheld_and_their_look_alikes_are_not() {
    let withheld = "GITHUB_TOKEN AWS_SECRET_ACCESS_KEY PGPASSWORD MYSQL_PWD STRIPE_KEY OPENAI_API_KEY SENTRY_DSN \
        npm_config__authToken DB_PASS SSH_AUTH_SOCK https_proxy ANTHROPIC_API_KEY";
    let passed = "PWD OLDPWD TOKENIZERS_PARALLELISM MAX_THINKING_TOKENS GIT_CONFIG_KEY_0 GIT_AUTHOR_NAME KEYBOARD \
        XAUTHORITY PASSWORD_STORE_DIR GIT_ASKPASS";
    let mut fixture = Fixture::new();
    withheld
        .split(' ')
        .chain(passed.split(' '))
        .for_each(|name| fixture.set(name, "x"));
    fixture.set("DATABASE_URL", "postgres://app:canary@db.example.test/app");
    fixture.set("REMOTE", "ssh://git@example.test/a@b");
    let names = |flags, command| {
        let policy = fixture.launching(flags, &[command]).policy;
        policy
            .withheld
            .into_iter()
            .map(|variable| variable.name)
            .collect::<BTreeSet<_>>()
    };
    let all: BTreeSet<_> = withheld
        .split(' ')
        .chain(["DATABASE_URL"])
        .map(String::from)
        .collect();
    assert_eq!(names(json!({}), "true"), all);
    let passed_too = &all - &names(json!({"env": ["AWS_*", "DB_PASS"]}), "claude");
    assert_eq!(
        Vec::from_iter(passed_too),
        ["ANTHROPIC_API_KEY", "AWS_SECRET_ACCESS_KEY", "DB_PASS"]
    );
}
