//! The files that set permbox up on a dev box, a CI runner and in a container, run as they are written.

use std::path::Path;

use nix::sys::signal::Signal;
use nix::unistd::geteuid;
use yaml_rust2::{Yaml, YamlLoader};

use crate::support::secrets::{entries, with_secret};
use crate::support::{Host, Output, World, each_host, require, skip};

const ACTION: &str = include_str!("../../../action.yml");
const GITLAB: &str = include_str!("../../../examples/ci/gitlab-ci.yml");
const DOCKERFILE: &str = include_str!("../../../.devcontainer/Dockerfile");
const GUIDE: &str = include_str!("../../../docs/guide.md");
const CI_PAGE: &str = include_str!("../../../docs/ci-and-containers.md");
const WORKFLOW: &str = include_str!("../../../.github/workflows/ci.yml");

/// Stands in for Claude Code: shows its arguments, then tries the secret.
const NOSY_CLIENT: &str = "#!/bin/sh\nprintf '[%s]' \"$@\"; cat .env; true";

fn yaml(text: &str) -> Yaml {
    YamlLoader::load_from_str(text).unwrap().remove(0)
}

fn has_real_root() -> bool {
    geteuid().is_root() || skip("changing user needs root")
}

#[test]
fn the_documented_alias_passes_every_argument_into_the_sandbox() {
    let alias = GUIDE
        .lines()
        .find(|line| line.starts_with("alias claude="))
        .unwrap();
    let world = World::new();
    with_secret(&world).script("../bin/claude", NOSY_CLIENT);
    world.bare("claude").prints("canary");
    let run = world.bare(&format!(
        "{alias}\nclaude --help 'a b' -- -x; claude mcp list"
    ));
    run.prints("[a b][--][-x]")
        .prints("[mcp][list]")
        .never_shows("canary");
}

/// Runs the steps as a runner does, until one fails.
fn run_action(world: &World, run: &str, options: &str) -> Output {
    let mut last = None;
    for step in yaml(ACTION)["runs"]["steps"].as_vec().unwrap() {
        let script = step["run"].as_str().unwrap();
        let mut command = world.command(&["bash", "-eo", "pipefail", "-c", script]);
        for (name, value) in step["env"].as_hash().into_iter().flatten() {
            let value = value.as_str().unwrap().replace("${{ inputs.run }}", run);
            let value = value.replace("${{ inputs.options }}", options);
            command = command.env(name.as_str().unwrap(), value);
        }
        if last.insert(command.run()).status != 0 {
            break;
        }
    }
    last.unwrap()
}

#[test]
fn the_action_runs_its_command_inside_and_fails_on_a_denial() {
    each_host(|world| {
        with_secret(world).write("a b", "fine");
        world.env("TEXT", "$(cat .env); 'x'");
        run_action(world, r#"echo "$TEXT""#, "")
            .succeeds()
            .prints_only("$(cat .env); 'x'");
        run_action(world, "sh -c 'cat .env; true'", "")
            .exits(77)
            .never_shows("canary");
        run_action(world, "cat 'a b'", "--deny 'Read(a b)'").is_refused();
        run_action(world, "true; cat .env", "")
            .fails()
            .never_shows("canary");
    });
}

#[test]
fn the_gitlab_job_drops_root_and_keeps_the_log() {
    if !has_real_root() {
        return;
    }
    let job = &yaml(GITLAB)["review"];
    let lines = job["script"].as_vec().unwrap().iter();
    let script: Vec<_> = lines.map(|line| line.as_str().unwrap()).collect();
    let world = World::on(Host::Docker);
    with_secret(&world).script("../bin/claude", NOSY_CLIENT);
    let shell = world.command(&["sh", "-ec", &script.join("\n")]);
    let shell = shell
        .env("AGENT_USER", &world.user)
        .env("XDG_STATE_HOME", world.path("~/state"));
    shell
        .root()
        .run()
        .exits(77)
        .prints("[-p][Review the last commit]")
        .never_shows("canary");
    let artifact = job["artifacts"]["paths"][0].as_str().unwrap();
    assert_eq!(entries(&world.read(artifact))[0]["rule"], "Read(./.env)");
}

#[test]
#[ignore = "slow: needs cargo, to build the Docker-like filter"]
fn the_container_entrypoint_works_as_pid_1() {
    if !has_real_root() {
        return;
    }
    let mut build = std::process::Command::new(env!("CARGO"));
    assert!(
        build
            .args(["build", "--quiet", "--example", "like-docker"])
            .status()
            .unwrap()
            .success()
    );
    let like_docker =
        Path::new(env!("CARGO_BIN_EXE_permbox")).with_file_name("examples/like-docker");

    let world = World::on(Host::Namespaces);
    let line = DOCKERFILE
        .lines()
        .find_map(|line| line.strip_prefix("ENTRYPOINT "))
        .unwrap();
    let entrypoint: Vec<String> = serde_json::from_str(&line.replace("node", &world.user)).unwrap();
    let container = |line: &str| {
        let engine = world
            .command(&["unshare", "--pid", "--fork", "--mount-proc"])
            .root();
        engine
            .args(&[&like_docker])
            .args(&entrypoint)
            .args(&["sh", "-c", line])
    };

    with_secret(&world);
    let run = container("id -un; touch made; cat .env; exit 7").run();
    run.exits(7)
        .prints_only(&world.user)
        .says("Permission denied");
    assert!(world.exists("made"));

    let orphan = "pid=$(sh -c 'true & echo $!'); while [ -e /proc/$pid ]; do sleep 0.1; done";
    container(orphan).run().succeeds();

    // As `docker stop` does. The kernel drops a signal for which PID 1 has no handler.
    let mut run = container("echo ready; exec sleep 1000").spawn();
    let engine = run.wait_for("ready").pid();
    let first = world.read(format!("/proc/{engine}/task/{engine}/children"));
    let first = nix::unistd::Pid::from_raw(first.trim().parse().unwrap());
    assert_eq!(world.read(format!("/proc/{first}/comm")), "permbox\n");
    nix::sys::signal::kill(first, Signal::SIGTERM).unwrap();
    run.finish().exits(143);
}

#[test]
#[ignore = "slow: needs actionlint"]
fn actionlint_accepts_the_workflow_and_the_documented_use_of_the_action() {
    if !require("actionlint") {
        return;
    }
    let example = CI_PAGE
        .split("```yaml\n")
        .nth(1)
        .and_then(|rest| rest.split("```").next());
    let example = example.unwrap().replace("OWNER/permbox@main", "./");
    let world = World::new();
    world
        .write("action.yml", ACTION)
        .write(".github/workflows/ci.yml", WORKFLOW);
    world
        .write(".github/workflows/example.yml", &example)
        .setup("actionlint");
    world.write(
        ".github/workflows/example.yml",
        example.replace("options:", "flags:"),
    );
    world.bare("actionlint").fails().prints("flags");
}

/// Runs the action's steps as a runner would, with programs that only print how they were called.
#[test]
fn the_action_builds_outside_the_checkout_and_takes_options_on_several_lines() {
    if !require("bash") {
        return;
    }
    let world = World::new();
    world.write("../action/Cargo.toml", include_str!("../../../Cargo.toml"));
    for program in ["first/rustup", "first/cargo", "later/permbox"] {
        let stub = "#!/bin/sh\necho \"${0##*/} in ${PWD##*/}: $*\"";
        world.script(format!("../{program}"), stub);
    }
    world.setup("ln -s $(command -v sed) $(command -v bash) ../first");
    let action = &yaml_rust2::YamlLoader::load_from_str(ACTION).unwrap()[0];
    let run = |step: usize, path: &str| {
        let step = &action["runs"]["steps"][step];
        let folder = match step["working-directory"].as_str() {
            Some("${{ github.action_path }}") => "../action",
            _ => "",
        };
        let bash = world.command(&["bash", "-ec", step["run"].as_str().unwrap()]);
        bash.cwd(folder)
            .env("PATH", path.replace("..", world.base.to_str().unwrap()))
            .env("GITHUB_PATH", "/dev/null")
            .env(
                "PERMBOX_ACTION_OPTIONS",
                "--deny 'Read(a)'\n--deny 'Read(b)'\n",
            )
            .run()
    };
    let version = env!("CARGO_PKG_RUST_VERSION");
    run(0, "../first")
        .succeeds()
        .prints(&format!("cargo in action: +{version} install"));
    run(1, "../first:../later")
        .succeeds()
        .prints("verify --profile ci --deny Read(a) --deny Read(b)");
}
