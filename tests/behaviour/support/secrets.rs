//! A project with a secret in it, and the log of attempts on it.

use serde_json::{Value, json};

use crate::support::World;

pub const CANARY: &str = "canary-value";

pub fn with_secrets(world: &mut World) -> &mut World {
    world.deny(&[
        "Read(./.env)",
        "Read(./.env.*)",
        "Read(./secrets/**)",
        "Read(~/.ssh/**)",
        "Read(config/key)",
        "Edit(./frozen.txt)",
    ]);
    for secret in [".env", "secrets/token", "~/.ssh/id", "config/key"] {
        world.write(secret, CANARY);
    }
    world
        .write("plain.txt", "plain")
        .write("frozen.txt", "frozen");
    world
}

pub fn entries(lines: &str) -> Vec<Value> {
    let parse = |line| serde_json::from_str(line).unwrap_or_else(|_| panic!("not JSON: {line}"));
    lines.lines().map(parse).collect()
}

pub fn with_secret(world: &World) -> &World {
    world.deny(&["Read(./.env)"]).write(".env", "canary")
}

/// A world whose project Claude Code has been told to trust.
pub fn trusted_world() -> World {
    let world = World::new();
    let projects = json!({ world.project.to_str().unwrap(): {"hasTrustDialogAccepted": true} });
    world.write(
        "~/.claude.json",
        json!({ "projects": projects }).to_string(),
    );
    world
}
