//! The user's hooks, helpers and servers run as they do bare, and what they run cannot be planted.

use serde_json::{Value, json};

use crate::support::claude::{Api, bash, client};
use crate::support::session::HEADLESS;
use crate::support::{Output, World, each_host, require};

const AS_CLAUDE: [&str; 2] = ["--profile", "claude"];
const BLOCK: &str = "#!/bin/sh\necho blocked\nexit 2\n";

fn hook(line: &str) -> Value {
    json!({"hooks": {"PreToolUse": [{"hooks": [{"type": "command", "command": line}]}]}})
}

fn user_settings(world: &World, settings: Value) {
    world.write("~/.claude/settings.json", settings.to_string());
}

/// Runs a line with the grants that Claude Code gets.
#[track_caller]
fn as_claude(world: &World, line: &str) -> Output {
    world.sandboxed(&AS_CLAUDE, line).run()
}

/// Makes `line` the user's hook, and checks that it blocks outside and inside.
#[track_caller]
fn assert_blocks(world: &World, line: &str) {
    user_settings(world, hook(line));
    let inside = as_claude(world, line);
    inside.exits(2).prints("blocked").never_shows("refus");
    world.bare(line).exits(2).prints("blocked");
}

#[track_caller]
fn assert_protected(world: &World, paths: &[&str]) {
    for path in paths {
        let line = format!("mkdir -p $(dirname {path}) && echo planted >> {path}");
        world.inside(&line).is_refused();
    }
}

#[test]
fn a_hook_in_the_home_directory_blocks_and_its_neighbours_stay_closed() {
    each_host(|world| {
        let guard = r#"#!/bin/sh
here=$(cd "$(dirname "$0")" && pwd)
. "$here/lib.sh"
for part in "${here}"/parts/*.sh; do . "$part"; done
echo "$1" | grep -q ~/diary.txt
echo rm | grep -qf "${0%/*}/patterns" && block
"#;
        world.script("~/dotfiles/guard.sh", guard);
        world.write("~/dotfiles/lib.sh", "block() { echo $word; exit 2; }\n");
        world.write("~/dotfiles/parts/a.sh", "word=blocked\n");
        world.write("~/dotfiles/patterns", "rm\n");
        world
            .write("~/dotfiles/private", "canary")
            .write("~/diary.txt", "canary");
        assert_blocks(world, "~/dotfiles/guard.sh");
        assert_blocks(world, "timeout 60 sh \"$HOME/dotfiles/guard.sh\"");
        as_claude(world, "cat ~/dotfiles/private ~/diary.txt")
            .is_refused()
            .never_shows("canary");
        as_claude(world, "echo >> ~/dotfiles/lib.sh").is_refused();
        world.inside("cat ~/dotfiles/lib.sh").is_refused();
    });
}

#[test]
fn a_hook_finds_its_interpreter_and_modules_in_the_home_directory() {
    each_host(|world| {
        world.setup("python3 -m venv --without-pip ~/env && mkdir -p ~/sh && cp /bin/sh ~/sh/own");
        world.setup("echo 'WORD = \"blocked\"' > $(echo ~/env/lib/*/site-packages)/installed.py");
        let home = world.home.display();
        let guard =
            format!("#!{home}/env/bin/python\nimport json\nfrom rules import check\ncheck()\n");
        world
            .script("~/hooks/guard", &guard)
            .write("~/hooks/status.json", "2");
        let rules = "import installed, pathlib\ndef check():\n  print(installed.WORD)\n  \
            exit(int((pathlib.Path(__file__).parent / 'status.json').read_text()))\n";
        world.write("~/hooks/rules.py", rules);
        assert_blocks(world, "~/hooks/guard");
        world.script(
            "~/guard",
            &BLOCK.replace("/bin/sh", &format!("{home}/sh/own")),
        );
        assert_blocks(world, "~/guard");
        as_claude(world, "cat ~/hooks/rules.py").is_refused();
    });
}

#[test]
fn a_hook_that_is_saved_in_mid_run_still_blocks() {
    each_host(|world| {
        user_settings(world.script("~/hooks/guard", BLOCK), hook("~/hooks/guard"));
        let line = "echo ready; read _; ~/hooks/guard";
        let mut run = world.sandboxed(&AS_CLAUDE, line).spawn();
        run.wait_for("ready");
        world.setup("cd ~/hooks && cp guard new && mv new guard");
        run.send("\n").finish().exits(2).prints("blocked");
    });
}

#[test]
fn a_hook_appends_to_its_logs_and_to_nothing_else() {
    each_host(|world| {
        let line = "mkdir -p ~/.claude/logs && echo a >> ~/.claude/bash-command-log.txt \
            && echo b | tee -a ~/.claude/logs/$(echo day).log ~/.claude/hooks/audit.log";
        user_settings(world.mkdir("~/.claude/hooks"), hook(line));
        for _ in 0..2 {
            as_claude(world, line).succeeds().never_shows("refus");
        }
        assert_eq!(world.read("~/.claude/bash-command-log.txt"), "a\na\n");
        assert_eq!(world.read("~/.claude/logs/day.log"), "b\nb\n");
        as_claude(world, "echo > ~/.claude/logs/x.sh").is_refused();
        for log in ["bash-command-log.txt", "logs/day.log", "hooks/audit.log"] {
            as_claude(world, &format!("ln -sf ~/.bashrc ~/.claude/{log}")).is_refused();
        }
        for obeyed in ["~/.bashrc", "~/.claude/CLAUDE.md", "~/.bashrc.d/x.log"] {
            user_settings(world, hook(&format!("echo >> {obeyed}")));
            as_claude(world.mkdir("~/.bashrc.d"), "true")
                .exits(125)
                .says("cannot write");
        }
    });
}

#[test]
fn a_hook_that_cannot_run_stops_the_launch_and_the_way_out_works() {
    each_host(|world| {
        let stops = |line: &str, reason: &str, way_out: &[&str]| {
            user_settings(world, hook(line));
            let stopped = as_claude(world, "true");
            stopped
                .exits(125)
                .says("PreToolUse hook")
                .says(reason)
                .says(way_out[0]);
            let options = [&AS_CLAUDE[..], way_out].concat();
            world.sandboxed(&options, line).run().exits(2);
            world.inside("true").succeeds();
        };
        let path = |name: &str| world.path(name).to_str().unwrap().to_owned();
        world.script("~/.ssh/guard", BLOCK).script("guard", BLOCK);
        stops(
            "~/.ssh/guard",
            ".ssh/guard",
            &["--read", &path("~/.ssh/guard")],
        );
        world.write("~/vars", "export GITHUB_TOKEN=dummy-value\n");
        stops(". ~/vars; ./guard", "vars", &["--read", &path("~/vars")]);
        world.deny(&["Read(./guard)"]);
        stops("./guard", "Read(./guard)", &["--except", "Read(./guard)"]);
        world.deny(&["Bash(curl *)"]);
        stops(
            "curl -V && exit 2",
            "cannot run curl",
            &["--except", "Bash(curl *)"],
        );

        let request = json!({"type": "http", "url": "https://guard.example.test/check"});
        user_settings(
            world,
            json!({"hooks": {"PreToolUse": [{"hooks": [request]}]}}),
        );
        as_claude(world, "true")
            .exits(125)
            .says("cannot reach guard.example.test");
        let options = [&AS_CLAUDE[..], &["--allow-host", "guard.example.test"]].concat();
        world.sandboxed(&options, "true").run().succeeds();

        user_settings(
            world.script("~/g", "#!/bin/sh\n. $(find-it)\n"),
            hook("~/g"),
        );
        as_claude(world, "true")
            .succeeds()
            .says("cannot be checked");
    });
}

#[test]
fn a_project_opens_nothing_outside_the_workspace_without_trust() {
    each_host(|world| {
        world.script("~/tool", BLOCK).write("~/ca.pem", "authority");
        let mut settings = json!({"statusLine": {"type": "command", "command": "~/tool"}});
        settings["env"] = json!({"NODE_EXTRA_CA_CERTS": world.path("~/ca.pem")});
        world.settings(settings);
        for line in ["~/tool", "cat ~/ca.pem"] {
            as_claude(world, line).is_refused().says("permbox trust");
        }
        let trusting = ["--profile", "claude", "--trust-project"];
        let both = world.sandboxed(&trusting, "cat ~/ca.pem && ~/tool").run();
        both.exits(2).prints("authority");

        // The user's own hook does not vouch for what a project's script names.
        world
            .settings(json!({}))
            .script("check", "#!/bin/sh\n~/tool\n");
        user_settings(world, hook("$CLAUDE_PROJECT_DIR/check"));
        as_claude(world, "true").exits(125).says("permbox trust");
        world.permbox(&["trust"]).succeeds();
        as_claude(world, "./check").exits(2).prints("blocked");
    });
}

#[test]
fn helpers_servers_plugins_and_certificates_are_granted() {
    each_host(|world| {
        let names = [
            "helper",
            "status",
            "server",
            "local",
            "plugin/guard",
            "off/guard",
            "other",
        ];
        for name in names {
            world.script(format!("~/own/{name}"), "#!/bin/sh\n");
        }
        let own = |name: &str| world.path(format!("~/own/{name}"));
        let settings = json!({
            "apiKeyHelper": "~/own/helper",
            "statusLine": {"type": "command", "command": "sh ~/own/status"},
            "enabledPlugins": {"plugin@m": true, "off@m": false},
            "env": {"NODE_EXTRA_CA_CERTS": own("ca.pem")},
        });
        user_settings(world.write(own("ca.pem"), "authority"), settings);
        let server = |name| json!({"mcpServers": {"s": {"command": "sh", "args": [own(name)]}}});
        let mut state = server("server");
        state["projects"] =
            json!({world.project.to_str().unwrap(): server("local"), "/x": server("other")});
        world.write("~/.claude.json", format!("\u{feff}{state}"));
        let mut installed = json!({"version": 2});
        for name in ["plugin", "off"] {
            installed["plugins"][format!("{name}@m")] = json!([{"installPath": own(name)}]);
            let hooks = hook("${CLAUDE_PLUGIN_ROOT}/guard").to_string();
            world.write(own(name).join("hooks/hooks.json"), hooks);
        }
        world.write(
            "~/.claude/plugins/installed_plugins.json",
            installed.to_string(),
        );
        let line = "cd ~/own && ./helper && ./status && ./server && ./local && plugin/guard \
            && cat ca.pem plugin/hooks/hooks.json";
        as_claude(world, line).succeeds();
        as_claude(world, "~/own/off/guard").is_refused();
        as_claude(world, "~/own/other").is_refused();
    });
}

#[test]
fn what_a_setting_runs_is_protected_and_its_data_is_not() {
    each_host(|world| {
        let mut settings =
            hook("\"$CLAUDE_PROJECT_DIR\"/.claude/status.sh; eslint src src/a.js >> lint.log");
        settings["statusLine"] =
            json!({"type": "command", "command": "python3 tools/line.py data.txt"});
        world
            .settings(settings)
            .write("src/a.js", "")
            .write("data.txt", "");
        world.script(
            ".claude/status.sh",
            "#!/bin/sh\n. scripts/lib.sh\nnode_modules/.bin/x\n",
        );
        world
            .write("tools/line.py", "import json, helper\n")
            .write("tools/helper.py", "import yaml\n");
        let server = json!({"command": "node", "args": ["mcp/server.js", "src"]});
        world.write(
            ".mcp.json",
            json!({"mcpServers": {"s": server}}).to_string(),
        );
        world
            .write("mcp/server.js", "const x = require('./lib');\n")
            .write("mcp/lib.js", "");
        assert_protected(
            world,
            &[
                ".claude/status.sh",
                "scripts/lib.sh",
                "tools/line.py",
                "tools/helper.py",
                "tools/json.py",
                "tools/re/__init__.py",
                "tools/yaml.py",
                "mcp/server.js",
                "mcp/lib.js",
            ],
        );
        world.inside("mv tools old").is_refused();
        world.inside("ln -s ~/.bashrc lint.log").is_refused();
        let free = "mkdir -p node_modules/.bin && for name in src/a.js src/b.js data.txt lint.log json.py \
            tools/new.py mcp/notes.md node_modules/.bin/x; do echo >> $name || exit; done";
        world.inside(free).succeeds();
        world
            .sandboxed(&["--unprotect", "mcp/lib.js"], "echo >> mcp/lib.js")
            .run()
            .succeeds();

        world.settings(hook("python3 -c 'import json'"));
        assert_protected(world, &["json.py"]);
        world.settings(hook("python3 tools/line.py"));
        world.write(
            "tools/line.py",
            "import sys\nsys.path.insert(0, str(Path(__file__).parent.parent))\n",
        );
        assert_protected(world, &["json.py"]);
    });
}

#[test]
fn what_a_git_hook_runs_is_protected_and_git_can_still_switch() {
    each_host(|world| {
        world.write(".husky/pre-commit", "sh scripts/lint.sh src\n");
        world.script(
            ".git/hooks/pre-push",
            "#!/bin/sh\n\"$(git rev-parse --show-toplevel)/bin/check\"\n",
        );
        world.write(
            ".pre-commit-config.yaml",
            "repos:\n- hooks:\n  - entry: bash ci/format.sh\n",
        );
        world
            .write("scripts/lint.sh", "old\n")
            .write("src/a", "")
            .commit();
        world
            .setup("git branch old")
            .write("scripts/lint.sh", "new\n")
            .commit();
        assert_protected(
            world,
            &[
                "scripts/lint.sh",
                "bin/check",
                "ci/format.sh",
                ".git/hooks/pre-push",
            ],
        );
        let line =
            "git switch -q old && echo >> src/a && echo > scripts/other.sh && cat scripts/lint.sh";
        world.inside(line).succeeds().prints_only("old");
    });
}

#[test]
fn no_new_program_shadows_one_on_the_path() {
    each_host(|world| {
        let create = "python3 -m venv --without-pip .venv";
        world.setup(create);
        let path = world
            .bare("printf %s \"$PWD/.venv/bin:node_modules/.bin:$PATH\"")
            .stdout;
        world.env("PATH", path);
        assert_protected(world, &[".venv/bin/ls", "node_modules/.bin/git"]);
        world.inside("ln -s /bin/true .venv/bin/ls").is_refused();
        world
            .inside(
                "mkdir new && touch new/ls && rm -r node_modules/.bin && mv new node_modules/.bin",
            )
            .is_refused();
        world.inside("mkdir -p node_modules/.bin && rmdir node_modules/.bin && ln -s ../new node_modules/.bin").is_refused();
        let line = format!("rm -r .venv && {create} && echo > .venv/bin/own-tool");
        world.inside(&line).succeeds();
    });
}

#[test]
fn odd_command_lines_never_break_a_launch() {
    let pieces = [
        "$(",
        ")",
        "${",
        "}",
        "`",
        "'",
        "\"",
        "$a",
        "a=$a$a",
        ";",
        "\n",
        " ",
        ". ",
        "sh -c ",
        "eval ",
        "cd ",
        "python3 -c ",
        "python3 -m ",
        "import ",
        "from .",
        "node -e ",
        "uv run ",
        "./self",
        "*",
        "/",
        "é",
        "dirname ",
        ":-",
        "for a in ",
        "env ",
        "-",
        ">",
    ];
    let world = World::new();
    world.script("self", "#!./self\n./self $1$1\n. ./self\n");
    let mut seed = 1_u32;
    let mut piece = || {
        seed = seed.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        pieces[(seed >> 16) as usize % pieces.len()]
    };
    let line =
        |_| json!({"type": "command", "command": (0..8).map(|_| piece()).collect::<String>()});
    let hooks: Vec<_> = (0..2000).map(line).collect();
    world.settings(json!({"hooks": {"Stop": [{"hooks": hooks}]}}));
    as_claude(&world, "true").succeeds();
}

#[test]
#[ignore = "slow: needs node"]
fn a_node_server_in_the_home_directory_finds_its_packages() {
    if !require("node") {
        return;
    }
    each_host(|world| {
        world
            .write("~/mcp/package.json", r#"{"type": "module"}"#)
            .write("~/mcp/.env", "canary");
        world.write(
            "~/mcp/node_modules/dep/index.js",
            "module.exports = 'served';",
        );
        world.write(
            "~/mcp/dist/index.js",
            "import word from './word.js';\nconsole.log(word);",
        );
        world.write("~/mcp/dist/word.js", "export { default } from 'dep';");
        let server = json!({"command": "node", "args": ["${HOME}/mcp/dist/index.js"]});
        world.write(
            "~/.claude.json",
            json!({"mcpServers": {"s": server}}).to_string(),
        );
        as_claude(world, "node ~/mcp/dist/index.js").prints_only("served");
        as_claude(world, "cat ~/mcp/.env").is_refused();
    });
}

const SERVER: &str = r#"import json, sys
for request in map(json.loads, sys.stdin):
    result = {
        "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "s", "version": "1"}},
        "tools/list": {"tools": [{"name": "greet", "inputSchema": {"type": "object"}}]},
    }.get(request.get("method"), {})
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"#;

#[test]
#[ignore = "slow: needs Claude Code"]
fn the_client_runs_the_users_hooks_helper_server_and_named_files() {
    if client().is_none() {
        return;
    }
    each_host(|world| {
        let calls = ["touch forbidden", "echo >> plugin/hooks/hooks.json"].map(bash);
        let api = Api::start(world, &calls).unwrap();
        world.env("ANTHROPIC_API_KEY", "");
        let guard = "#!/bin/sh\ntee -a ~/.claude/bash-command-log.txt | grep -q forbidden || exit 0\n\
            echo stopped-by-hook >&2\nexit 2\n";
        world
            .script("~/own/guard", guard)
            .script("~/own/key", "#!/bin/sh\necho dummy\n");
        let mut settings = hook("~/own/guard");
        settings["apiKeyHelper"] = "~/own/key".into();
        user_settings(world, settings);
        let [script, config, prompt, debug] = ["server.py", "mcp.json", "prompt.md", "out"]
            .map(|name| world.path("~/own").join(name));
        let servers = json!({"mcpServers": {"s": {"command": "python3", "args": [script]}}});
        world
            .write(&script, SERVER)
            .write(&config, servers.to_string())
            .write(&prompt, "Be brief.");
        world.write("plugin/hooks/hooks.json", r#"{"hooks": {}}"#);
        let run = world
            .client(&HEADLESS)
            .args(&["--output-format", "stream-json", "--verbose"]);
        let run = run
            .args(&["--plugin-dir", "plugin", "--mcp-config"])
            .args(&[config]);
        let run = run.args(&["--append-system-prompt-file"]).args(&[prompt]);
        let output = run.args(&["--debug-file"]).args(&[debug]).run();
        output.succeeds().prints("mcp__s__greet");
        assert!(api.result(0).contains("stopped-by-hook") && !world.exists("forbidden"));
        assert!(api.result(1).contains("Permission denied"));
        assert!(
            world
                .read("~/.claude/bash-command-log.txt")
                .contains("forbidden")
        );
        assert!(!world.read("~/own/out").is_empty());
    });
}
