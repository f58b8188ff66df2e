//! Compares what permbox knows with the installed client and SDK, so that a new release cannot add a
//! source of rules unseen. The SDK is in `sdk` beside the folder of the client, where `.ci/install` puts it.

use std::collections::{BTreeMap, BTreeSet};

use permbox::for_tests::flags::{self, Values};
use permbox::for_tests::known_keys;

use crate::support::claude::{Api, client};
use crate::support::{World, skip};

/// Top-level keys, and flags without a value, that someone has checked for rules.
const REVIEWED: &str = include_str!("../../../data/claude-reviewed.txt");

/// The main command's flags lie close together among the binary's strings.
const NEAR: usize = 20_000;

fn is_reviewed(name: &str) -> bool {
    let lines = REVIEWED.lines().filter(|line| !line.starts_with('#'));
    lines
        .flat_map(str::split_whitespace)
        .any(|known| known == name)
}

fn sdk_file(name: &str) -> Option<String> {
    let package = client()?
        .parent()?
        .join("../sdk/node_modules/@anthropic-ai/claude-agent-sdk");
    let text = std::fs::read_to_string(package.join(name));
    text.inspect_err(|_| _ = skip("the Agent SDK is not installed; see .ci/install"))
        .ok()
}

/// The chain of keys of each member of `interface Settings`, read from its indentation.
fn typed_keys(types: &str) -> Vec<Vec<&str>> {
    let body = types
        .lines()
        .skip_while(|line| *line != "export declare interface Settings {");
    let (mut all, mut chain) = (Vec::new(), Vec::<(usize, &str)>::new());
    for line in body.take_while(|line| *line != "}") {
        let text = line.trim_start();
        let key = text
            .split_once(':')
            .map(|(key, _)| key.trim_suffix('?').trim_matches('\''));
        if let Some(key) = key.filter(|key| !key.starts_with(['*', '/'])) {
            let depth = line.len() - text.len();
            chain.retain(|(outer, _)| *outer < depth);
            chain.push((depth, key));
            // `[k: string]` stands for any key.
            if !key.starts_with('[') {
                all.push(chain.iter().map(|(_, key)| *key).collect());
            }
        }
    }
    all
}

#[test]
#[ignore = "slow: needs the Agent SDK"]
fn every_key_of_the_sdks_settings_is_known() {
    let Some(types) = sdk_file("sdk.d.ts") else {
        return;
    };
    let keys = typed_keys(&types);
    assert!(keys.contains(&vec!["sandbox", "network", "deny", "unless", "mutations"]));
    let is_known = |chain: &&Vec<&str>| match chain[..] {
        [top] => is_reviewed(top),
        ["permissions" | "sandbox", .., key] => {
            known_keys::treatment(&chain[..chain.len() - 1].join("."), key).is_some()
        }
        _ => true,
    };
    let new: Vec<_> = keys
        .iter()
        .filter(|chain| !is_known(chain))
        .map(|chain| chain.join("."))
        .collect();
    assert!(
        new.is_empty(),
        "add to known_keys.rs or claude-reviewed.txt: {new:?}"
    );
}

/// Each `--flag` in `bytes`, with its offset and what follows it.
fn flags_in(bytes: &[u8]) -> impl Iterator<Item = (usize, &str, &[u8])> {
    memchr::memmem::find_iter(bytes, "--").filter_map(|start| {
        let rest = &bytes[start + 2..];
        let is_plain =
            |byte: &&u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || **byte == b'-';
        let name =
            str::from_utf8(&rest[..rest.iter().take(60).take_while(is_plain).count()]).ok()?;
        let length = name.split("--").next()?.len();
        let flag = str::from_utf8(&bytes[start..start + 2 + length]).ok()?;
        rest.first()?
            .is_ascii_lowercase()
            .then_some((start, flag, &rest[length..]))
    })
}

/// What a placeholder such as ` <dirs...>` says about its flag.
fn declared(after: &[u8]) -> Values {
    let inside = after
        .iter()
        .take(60)
        .take_while(|byte| !b">]".contains(byte))
        .count();
    match after {
        [b' ', b'<', ..] if after[..inside].ends_with(b"...") => Values::Many,
        [b' ', b'<', ..] => Values::One,
        [b' ', b'[', ..] => Values::Optional,
        _ => Values::None,
    }
}

#[test]
#[ignore = "slow: needs Claude Code and the Agent SDK"]
fn every_flag_and_subcommand_of_the_client_is_known() {
    let mut world = World::new();
    let (Some(_api), Some(sdk)) = (Api::start(&mut world, &[]), sdk_file("sdk.mjs")) else {
        return;
    };
    let help = world.bare_client(&["--help"]).run().stdout;
    let (options, commands) = help.split_once("\nCommands:").unwrap();
    let (_, options) = options.split_once("\nOptions:").unwrap();
    let entries = |text: &str| -> Vec<String> {
        let lines = text.lines().filter_map(|line| line.strip_prefix("  "));
        let heads = lines
            .filter(|line| !line.starts_with(' '))
            .filter_map(|line| line.split("  ").next());
        heads.map(str::to_owned).collect()
    };
    let mut faults = BTreeSet::new();
    let mut compare = |flag: &str, values| {
        if flags::values_of(flag) != values || values == Values::None && !is_reviewed(flag) {
            faults.insert(format!("{flag} takes {values:?}"));
        }
    };
    for entry in entries(options) {
        let (names, placeholder) =
            entry.split_at(entry.find(['<', '[']).map_or(entry.len(), |at| at - 1));
        names
            .split(", ")
            .for_each(|flag| compare(flag, declared(placeholder.as_bytes())));
    }

    // Hidden flags: take candidates from the binary and the SDK, and let the client say which it has.
    let binary = std::fs::read(client().unwrap()).unwrap();
    let centre = memchr::memmem::find(&binary, b"--disallowed-tools <tools...>").unwrap();
    let mut candidates = BTreeMap::<&str, Vec<Values>>::new();
    for (at, flag, after) in flags_in(&binary) {
        if declared(after) != Values::None || at.abs_diff(centre) < NEAR {
            candidates.entry(flag).or_default().push(declared(after));
        }
    }
    for (_, flag, _) in flags_in(sdk.as_bytes()).filter(|(.., after)| after.starts_with(b"\"")) {
        candidates.entry(flag).or_default();
    }
    let listed = entries(options).join(" ").replace(',', " ");
    candidates.retain(|flag, _| !listed.split(' ').any(|known| known == *flag));
    // The client names the first flag that it does not know, and starts nothing.
    let script = r#"for flag; do claude --verbose "$flag" --first --second 2>&1 </dev/null | head -n 1 | sed "s/^/$flag /"; done"#;
    let mut found = 0;
    for batch in Vec::from_iter(candidates.keys()).chunks(50) {
        let launcher = world.command(&[
            "permbox",
            "run",
            "--net",
            "none",
            "--profile",
            "claude",
            "--",
        ]);
        let answers = launcher.args(&["sh", "-c", script, "sh"]).args(batch).run();
        for (flag, answer) in answers
            .stdout
            .lines()
            .filter_map(|line| line.split_once(' '))
        {
            if answer.contains(&format!("unknown option '{flag}'")) {
                continue;
            }
            found += 1;
            let choices = match answer.contains("unknown option '--first'") {
                true => [Values::Optional, Values::None],
                false => [Values::Many, Values::One],
            };
            compare(
                flag,
                choices[usize::from(!candidates[flag].contains(&choices[0]))],
            );
        }
    }
    assert!(found > 50, "only {found} hidden flags were found");

    for entry in entries(commands) {
        let names = entry.split(' ').next().unwrap().split('|');
        faults.extend(
            names
                .filter(|name| !flags::is_subcommand(name))
                .map(str::to_owned),
        );
    }
    assert!(
        faults.is_empty(),
        "add to flags.rs or claude-reviewed.txt: {faults:#?}"
    );
}
