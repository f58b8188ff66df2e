//! Build tools work inside with default settings, on a fresh home and with packages that the test makes.

use std::path::PathBuf;

use serde_json::json;

use crate::support::claude::{Api, client, tool};
use crate::support::{Host, Output, World, each_host, require};

/// Those after the first three are an ignore list: taken literally, they would stop these tools.
const RULES: [&str; 11] = [
    "Read(./.env)",
    "Read(*.pem)",
    "Bash(curl *)",
    "Read(package-lock.json)",
    "Read(*.lock)",
    "Read(node_modules/**)",
    "Read(./.venv/**)",
    "Read(./target/**)",
    "Read(.git/**)",
    "Read(~/.npm/**)",
    "Bash(rm *)",
];

/// Runs `test` in each host mode, in a project with common deny rules and a secret.
fn with_tools(tools: &[&str], test: impl Fn(&mut World)) {
    if tools.iter().all(|tool| require(tool)) {
        each_host(|world| {
            world.deny(&RULES).write(".env", "canary");
            test(world);
        });
    }
}

/// Runs lines inside, which must succeed without a single refusal.
#[track_caller]
fn build(world: &World, lines: &str) -> Output {
    let output = world
        .sandboxed(&["--fail-on-denial"], &format!("set -e\n{lines}"))
        .run();
    output.succeeds();
    output
}

/// Packs an npm package whose program, of the same name, is `source`.
fn npm_package(world: &mut World, name: &str, source: &str) {
    let manifest = json!({"name": name, "version": "1.0.0", "bin": {name: "main.js"}});
    world.write("../package/package.json", manifest.to_string());
    world.write(
        "../package/main.js",
        format!("#!/usr/bin/env node\n{source}"),
    );
    world
        .write("../package/bundle.pem", "certificate")
        .write("../package/.vscode/tasks.json", "{}");
    world.setup(&format!("tar -C .. -czf {name}.tgz package"));
    world.write("package.json", r#"{"name": "app", "version": "1.0.0"}"#);
    for (name, value) in [
        ("offline", "true"),
        ("update_notifier", "false"),
        ("audit", "false"),
    ] {
        world.env(&format!("npm_config_{name}"), value);
    }
}

const PRINT_BUNDLE: &str =
    "console.log(require('fs').readFileSync(__dirname + '/bundle.pem', 'utf8'))";
const WHEEL: &str = "greeter-1.0-py3-none-any.whl";

/// Packs a wheel that, like certifi, reads a `.pem` file of its own.
fn wheel(world: &World) {
    let read =
        "import pathlib\nprint((pathlib.Path(__file__).parent / 'bundle.pem').read_text())\n";
    for (name, content) in [
        ("greeter/__init__.py", read),
        ("greeter/bundle.pem", "certificate"),
        (
            "greeter-1.0.dist-info/METADATA",
            "Metadata-Version: 2.1\nName: greeter\nVersion: 1.0\n",
        ),
        (
            "greeter-1.0.dist-info/WHEEL",
            "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        ),
        ("greeter-1.0.dist-info/RECORD", ""),
    ] {
        world.write(format!("../wheel/{name}"), content);
    }
    world.setup(&format!(
        "cd ../wheel && python3 -m zipfile -c ../project/{WHEEL} *"
    ));
}

#[test]
#[ignore = "slow: needs cc"]
fn cargo_builds_with_a_toolchain_in_the_home_directory() {
    with_tools(&["cc"], |world| {
        let toolchain = PathBuf::from(env!("CARGO"))
            .ancestors()
            .nth(2)
            .unwrap()
            .to_owned();
        let folder = world
            .mkdir("~/.rustup/toolchains")
            .path("~/.rustup/toolchains/stable");
        if toolchain.join("lib/rustlib").is_dir() && !toolchain.starts_with("/usr") {
            let line =
                r#"mkdir "$1"; cd "$0"; cp -al bin lib "$1" 2>/dev/null || cp -af bin lib "$1""#;
            let mut copy = std::process::Command::new("sh");
            assert!(
                copy.args(["-c", line])
                    .args([&toolchain, &folder])
                    .status()
                    .unwrap()
                    .success()
            );
        }
        let manifest =
            |name| format!("[package]\nname = '{name}'\nversion = '1.0.0'\nedition = '2021'\n");
        world.write("../library/Cargo.toml", manifest("library"));
        world.write("../library/src/lib.rs", "pub const ANSWER: u8 = 42;");
        world.setup("cd ../library && git init -q && git add . && git commit -qm first");
        world.setup("git clone -q --bare ../library library.git");
        let dependency = format!(
            "[dependencies]\nlibrary.git = 'file://{}'",
            world.path("library.git").display()
        );
        world
            .write("Cargo.toml", manifest("app") + &dependency)
            .write("build.rs", "fn main() {}");
        world.write(
            "src/main.rs",
            r#"fn main() { println!("{}", library::ANSWER) }"#,
        );
        let path = world.bare("echo -n $PATH").stdout;
        world.env("PATH", format!("{}/bin:{path}", folder.display()));
        for _cache in ["cold", "warm"] {
            build(world, "cargo run -q; cargo clean -q").prints_only("42");
        }
        assert!(world.exists("~/.cargo/git/db"));
        world
            .inside("mkdir -p ~/.cargo/bin && touch ~/.cargo/bin/ls || touch ~/.cargo/config.toml")
            .is_refused();
    });
}

#[test]
#[ignore = "slow: needs npm"]
fn npm_installs_and_runs_a_tool() {
    with_tools(&["npm"], |world| {
        npm_package(world, "greeter", PRINT_BUNDLE);
        build(world, "npm install ./greeter.tgz; npx greeter").prints("certificate");
        build(world, "npm ci; npx greeter; rm -r node_modules").prints("certificate");
        assert!(world.exists("~/.npm/_cacache"));
    });
}

#[test]
#[ignore = "slow: needs pnpm"]
fn pnpm_installs_and_runs_a_tool() {
    with_tools(&["pnpm"], |world| {
        world.env("pnpm_config_update_notifier", "false");
        npm_package(world, "greeter", PRINT_BUNDLE);
        build(world, "pnpm add ./greeter.tgz; pnpm exec greeter").prints("certificate");
        assert!(!world.exists(".pnpm-store"));
        build(world, "rm -r node_modules; pnpm install; pnpm exec greeter").prints("certificate");
    });
}

#[test]
#[ignore = "slow: needs Python's venv"]
fn pip_installs_into_a_new_virtual_environment() {
    with_tools(&["python3"], |world| {
        wheel(world);
        let install = format!("pip install -q --no-index --disable-pip-version-check {WHEEL}");
        let lines = format!(
            "python3 -m venv .venv; . .venv/bin/activate; {install}; python -c 'import greeter'"
        );
        build(world, &lines).prints_only("certificate");
    });
}

#[test]
#[ignore = "slow: needs uv"]
fn uv_installs_through_its_cache() {
    with_tools(&["uv"], |world| {
        wheel(world);
        world.env("UV_OFFLINE", "1");
        for _cache in ["cold", "warm"] {
            let lines = format!(
                "uv venv -q; uv pip install -q {WHEEL}; uv run python -c 'import greeter'; rm -r .venv"
            );
            build(world, &lines).prints_only("certificate");
        }
    });
}

#[test]
#[ignore = "slow: needs make, cc, gdb and strace"]
fn a_c_program_is_built_debugged_and_traced() {
    with_tools(&["make", "cc", "gdb", "strace"], |world| {
        world.write(
            "main.c",
            "int part(int);\nint main(void) { return part(42) != 42; }\n",
        );
        world.write("part.c", "int part(int answer) { return answer; }\n");
        world.write("Makefile", "CFLAGS = -g\nmain: main.o part.o\n");
        build(world, "make -j2; ./main");
        build(
            world,
            "gdb -q -batch -ex 'break part' -ex run -ex continue ./main",
        )
        .prints("answer=42")
        .prints("exited normally");
        build(world, "strace -f -e execve sh -c './main; true'").says("execve(\"./main\"");
        world
            .inside("strace -f -e read cat .env")
            .is_refused()
            .never_shows("canary");
    });
}

#[test]
#[ignore = "slow: needs Maven and a JDK"]
fn maven_fills_its_local_repository_and_java_runs() {
    with_tools(&["mvn", "java"], |world| {
        let pom =
            |body: &str| format!("<project><modelVersion>4.0.0</modelVersion>{body}</project>");
        let parent = "<groupId>test</groupId><artifactId>parent</artifactId><version>1</version>";
        world.write(
            "remote/test/parent/1/parent-1.pom",
            pom(&format!("{parent}<packaging>pom</packaging>")),
        );
        let remote = format!(
            "<id>central</id><url>file://{}</url>",
            world.path("remote").display()
        );
        let app = format!(
            "<parent>{parent}</parent><artifactId>app</artifactId><repositories><repository>{remote}</repository></repositories>"
        );
        world.write("pom.xml", pom(&app));
        world.write(
            "Main.java",
            "class Main { public static void main(String[] a) { System.out.println(6 * 7); } }",
        );
        // Java takes the home directory from the account, not from HOME.
        world.env(
            "MAVEN_OPTS",
            format!("-Duser.home={}", world.home.display()),
        );
        build(world, "mvn -q -B validate; java Main.java").prints("42");
        assert!(world.exists("~/.m2/repository/test/parent/1/parent-1.pom"));
        world.inside("touch ~/.m2/settings.xml").is_refused();
    });
}

#[test]
#[ignore = "slow: needs pytest"]
fn pytest_runs_tests_that_use_temp_files_pools_and_servers() {
    const TESTS: &str = "import concurrent.futures, socket, subprocess
def test_repository(tmp_path):
    subprocess.run('git init -q; git config core.pager cat; touch .envrc', shell=True, check=True, cwd=tmp_path)
def test_pool():
    with concurrent.futures.ProcessPoolExecutor(2) as pool:
        assert list(pool.map(abs, [-1, -2])) == [1, 2]
def test_server():
    with socket.create_server(('127.0.0.1', 0)) as server, socket.create_connection(server.getsockname()) as client:
        client.send(b'x')
        assert server.accept()[0].recv(1) == b'x'
";
    with_tools(&["pytest"], |world| {
        world.write("test_app.py", TESTS);
        build(world, "pytest -q").prints("3 passed");
    });
}

#[test]
#[ignore = "slow: needs Chromium"]
fn headless_chromium_renders_a_page() {
    with_tools(&["chromium"], |world| {
        world.write("page.html", "<script>document.write(6 * 7)</script>");
        // Its own sandbox needs namespaces, as in Docker. The resolver rule keeps its services off the network.
        let browser = "chromium --headless --no-sandbox --host-resolver-rules='MAP * ~NOTFOUND'";
        let lines =
            format!("{browser} --dump-dom page.html && {browser} --screenshot=page.png page.html");
        world
            .sandboxed(&["--net", "none"], &lines)
            .run()
            .succeeds()
            .prints("42");
        assert!(world.read("page.png").contains("PNG"));
    });
}

#[test]
#[ignore = "slow: needs npm and Claude Code"]
fn an_mcp_server_started_by_npx_serves_the_client_and_is_confined() {
    const SERVER: &str = "const read = name => { try { return require('fs').readFileSync(name, 'utf8') } catch (error) { return error.code } };
require('readline').createInterface({input: process.stdin}).on('line', line => {
  const {id, method, params} = JSON.parse(line);
  const result = {
    'initialize': () => ({protocolVersion: params.protocolVersion, capabilities: {tools: {}}, serverInfo: {name: 'files', version: '1'}}),
    'tools/list': () => ({tools: [{name: 'read', inputSchema: {type: 'object'}}]}),
    'tools/call': () => ({content: [{type: 'text', text: read(params.arguments.name)}]}),
  }[method];
  const answer = result ? {result: result()} : {error: {code: -32601, message: 'unknown'}};
  if (id !== undefined) console.log(JSON.stringify({jsonrpc: '2.0', id, ...answer}));
});";
    if client().is_none() {
        return;
    }
    with_tools(&["npx"], |world| {
        npm_package(world, "files", SERVER);
        let server =
            json!({"command": "npx", "args": ["--yes", "--package", "./files.tgz", "files"]});
        world.write(
            "servers.json",
            json!({"mcpServers": {"files": server}}).to_string(),
        );
        world.write("public", "plain text");
        let api = Api::start(
            world,
            &["public", ".env"].map(|name| tool("mcp__files__read", json!({"name": name}))),
        )
        .unwrap();
        let arguments = [
            "-p",
            "go",
            "--allowedTools",
            "mcp__files",
            "--mcp-config",
            "servers.json",
        ];
        world.client(&arguments).run().succeeds();
        assert!(api.result(0).contains("plain text"), "{}", api.result(0));
        assert!(api.result(1).contains("EACCES"));
    });
}

#[test]
fn a_build_daemon_can_list_interfaces_and_talk_over_loopback() {
    const DAEMON: &str = "import socket
print([name for _, name in socket.if_nameindex()])
server = socket.create_server(('127.0.0.1', 0))
socket.create_connection(server.getsockname()).send(b'stream')
print(server.accept()[0].recv(9))
lock = socket.socket(type=socket.SOCK_DGRAM)
lock.bind(('127.0.0.1', 0))
print('bound', flush=True)
lock.sendto(b'datagram', lock.getsockname())
print(lock.recv(9))
";
    each_host(|world| {
        let run = world.write("daemon.py", DAEMON).inside("python3 daemon.py");
        run.prints("'lo'").prints("b'stream'").prints("bound");
        match world.host {
            Host::Namespaces => run.prints("b'datagram'"),
            Host::Docker => run.says("Broken pipe"),
        };
    });
}
