//! The real Claude Code client, driven by a scripted Messages API on loopback.
//!
//! ```ignore
//! let Some(api) = Api::start(world, &[bash("cat .env")]) else { return };
//! world.command(&["permbox", "run", "--", "claude", "-p", "go"]).run().succeeds();
//! assert!(api.heard().contains("Permission denied"));
//! ```

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use super::{Command, Process, World, skip, which};
use crate::support::lab::Resolver;

const REAL_HOSTS: [&str; 2] = ["api.anthropic.com", "platform.claude.com"];

/// Lets the scripted calls run, leaving only deny rules in force.
pub const BYPASS: [&str; 2] = ["--permission-mode", "bypassPermissions"];

pub fn tool(name: &str, input: Value) -> Value {
    json!({"type": "tool_use", "name": name, "input": input})
}

pub fn bash(command: &str) -> Value {
    tool("Bash", json!({"command": command}))
}

/// The installed client. Without one the test is skipped.
pub fn client() -> Option<PathBuf> {
    let named = std::env::var_os("PERMBOX_TEST_CLAUDE").map(PathBuf::from);
    let found = named.or_else(|| which("claude"));
    if found.is_none() {
        skip("Claude Code is not installed; PERMBOX_TEST_CLAUDE can name it");
    }
    found
}

impl World {
    /// Answers the first-run dialogs in advance; the one about the project only if it `is_trusted`.
    pub fn onboard_client(&self, is_trusted: bool) -> &Self {
        let state = json!({
            "hasCompletedOnboarding": true,
            "customApiKeyResponses": {"approved": ["dummy"]},
            "projects": {self.project.to_str().unwrap(): {"hasTrustDialogAccepted": is_trusted}},
        });
        self.write("~/.claude.json", state.to_string())
    }

    /// `permbox run -- claude ARGUMENTS`
    pub fn client(&self, arguments: &[&str]) -> Command<'_> {
        self.command(&["permbox", "run", "--", "claude"])
            .args(arguments)
    }

    /// The client without permbox, as a control. Its temp files stay in the world.
    pub fn bare_client(&self, arguments: &[&str]) -> Command<'_> {
        let temp = self.base.join("client-temp");
        self.mkdir(&temp)
            .command(&["claude"])
            .args(arguments)
            .env("TMPDIR", temp)
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Login {
    ApiKey,
    /// The stored OAuth token of a member of an organisation.
    OAuth,
}

pub struct Api {
    port: u16,
    state: Arc<Mutex<State>>,
    tls_front: Option<Process>,
}

#[derive(Default)]
struct State {
    conversation: Value,
    managed_settings: Option<Value>,
    paths: Vec<String>,
}

impl Api {
    /// Puts `claude` on the world's PATH, with a model that makes `calls`, one a turn, and then says "done".
    /// `None` if the client is not installed.
    pub fn start(world: &mut World, calls: &[Value]) -> Option<Self> {
        let client = client()?;
        let link = world.base.join("bin/claude");
        if !world.exists(&link) {
            std::os::unix::fs::symlink(client, link).unwrap();
        }
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        world.env("ANTHROPIC_BASE_URL", format!("http://{address}"));
        world.env("ANTHROPIC_API_KEY", "dummy");
        world.env("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1");
        world.env("CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL", "1");
        world.env("SHELL", "/bin/bash");
        world.env("CLAUDE_CODE_MAX_RETRIES", "0");

        let state = Arc::new(Mutex::new(State::default()));
        let (calls, shared) = (calls.to_vec(), state.clone());
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let (calls, shared) = (calls.clone(), shared.clone());
                std::thread::spawn(move || serve(client, &calls, &shared));
            }
        });
        Some(Self {
            port: address.port(),
            state,
            tls_front: None,
        })
    }

    /// Serves TLS under the API's real name, with the client's non-essential traffic on. A custom
    /// base URL makes the client skip much of its start-up. Only for use in `in_lab`; needs openssl.
    pub fn at_real_host(mut self, world: &mut World, resolver: &Resolver, login: Login) -> Self {
        for host in REAL_HOSTS {
            resolver.set(host, "203.0.113.30");
        }
        world.write("~/api/front.py", include_str!("tls_front.py"));
        world.setup(&format!(
            "cd ~/api && openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes \
             -keyout key.pem -out ca.pem -subj /CN=lab -addext subjectAltName=DNS:{}",
            REAL_HOSTS.join(",DNS:")
        ));
        let line = format!(
            "cd ~/api && exec python3 front.py ca.pem key.pem {}",
            self.port
        );
        self.tls_front
            .insert(world.shell(&line).spawn())
            .wait_for("listening");
        let authority = world.path("~/api/ca.pem");
        world.env("NODE_EXTRA_CA_CERTS", authority);
        world.variables.remove("ANTHROPIC_BASE_URL");
        world
            .variables
            .remove("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC");
        if let Login::OAuth = login {
            world.variables.remove("ANTHROPIC_API_KEY");
            let token = json!({"claudeAiOauth": {
                "accessToken": "dummy",
                "refreshToken": "dummy",
                "expiresAt": 4_000_000_000_000_u64,
                "scopes": ["user:inference", "user:profile"],
                "subscriptionType": "enterprise",
            }});
            world.write("~/.claude/.credentials.json", token.to_string());
        }
        self
    }

    /// Sets the organisation's server-managed settings. The client asks for them only at the real host.
    pub fn manage(&self, settings: Value) -> &Self {
        self.state.lock().unwrap().managed_settings = Some(settings);
        self
    }

    /// The paths that were asked for, in order.
    pub fn paths(&self) -> Vec<String> {
        self.state.lock().unwrap().paths.clone()
    }

    /// The latest conversation that the model was sent, as JSON text: tool results and notes included.
    pub fn heard(&self) -> String {
        self.state.lock().unwrap().conversation.to_string()
    }

    /// The client's answer to call number `turn`, as JSON text.
    #[track_caller]
    pub fn result(&self, turn: usize) -> String {
        let conversation = self.state.lock().unwrap().conversation.clone();
        let messages = conversation.as_array().into_iter().flatten();
        let mut blocks = messages
            .filter_map(|message| message["content"].as_array())
            .flatten();
        let result = blocks.find(|block| block["tool_use_id"] == format!("toolu_{turn}"));
        result.expect("an answer to that call")["content"].to_string()
    }
}

fn serve(client: TcpStream, calls: &[Value], state: &Mutex<State>) -> io::Result<()> {
    let mut reader = BufReader::new(&client);
    let head = (&mut reader).lines().map_while(Result::ok);
    let head: Vec<_> = head.take_while(|line| !line.is_empty()).collect();
    let length = |line: &String| {
        line.to_lowercase()
            .strip_prefix("content-length:")?
            .trim()
            .parse()
            .ok()
    };
    let mut body = vec![0; head.iter().find_map(length).unwrap_or(0)];
    reader.read_exact(&mut body)?;

    let path = head.first().and_then(|line| line.split([' ', '?']).nth(1));
    let path = path.unwrap_or_default();
    state.lock().unwrap().paths.push(path.to_owned());
    if path != "/v1/messages" {
        let document = document(path, &state.lock().unwrap());
        let (status, body) = document.map_or(("404 Not Found", json!({})), |body| ("200 OK", body));
        return reply(client, status, "application/json", &body.to_string());
    }
    let request: Value = serde_json::from_slice(&body)?;
    let mut block = json!({"type": "text", "text": "done"});
    // Requests without tools ask for a title or the like.
    if request["tools"][0].is_object() {
        let turn = request["messages"]
            .to_string()
            .matches(r#""type":"tool_use""#)
            .count();
        state.lock().unwrap().conversation = request["messages"].clone();
        if let Some(call) = calls.get(turn) {
            block = call.clone();
            block["id"] = format!("toolu_{turn}").into();
        }
    }
    reply(
        client,
        "200 OK",
        "text/event-stream",
        &events(&request, block),
    )
}

fn reply(mut client: TcpStream, status: &str, kind: &str, body: &str) -> io::Result<()> {
    let head = format!("HTTP/1.1 {status}\r\nConnection: close\r\nContent-Type: {kind}");
    write!(
        client,
        "{head}\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    )
}

/// What the API serves beside the model.
fn document(path: &str, state: &State) -> Option<Value> {
    match path {
        "/api/claude_code/settings" => {
            let settings = state.managed_settings.as_ref()?;
            Some(json!({"uuid": "s", "checksum": "sha256:0", "settings": settings}))
        }
        "/api/claude_code/policy_limits" => Some(json!({"restrictions": {}})),
        "/api/oauth/profile" => Some(json!({
            "account": {"uuid": "a", "email": "me@example.test"},
            "organization": {"uuid": "o", "organization_type": "claude_enterprise"},
        })),
        "/api/hello" | "/v1/oauth/hello" => Some(json!({})),
        _ => None,
    }
}

/// A streamed reply that holds one block.
fn events(request: &Value, mut block: Value) -> String {
    let (delta, stop_reason) = if block["type"] == "text" {
        let text = std::mem::replace(&mut block["text"], json!(""));
        (json!({"type": "text_delta", "text": text}), "end_turn")
    } else {
        let input = std::mem::replace(&mut block["input"], json!({})).to_string();
        (
            json!({"type": "input_json_delta", "partial_json": input}),
            "tool_use",
        )
    };
    let usage = json!({"input_tokens": 1, "output_tokens": 1});
    let id = format!("msg_{}", request["messages"].as_array().map_or(0, Vec::len));
    let message = json!({
        "id": id, "type": "message", "role": "assistant", "model": request["model"], "content": [], "usage": usage,
    });
    let events = [
        json!({"type": "message_start", "message": message}),
        json!({"type": "content_block_start", "index": 0, "content_block": block}),
        json!({"type": "content_block_delta", "index": 0, "delta": delta}),
        json!({"type": "content_block_stop", "index": 0}),
        json!({"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": usage}),
        json!({"type": "message_stop"}),
    ];
    let frame = |event: Value| {
        format!(
            "event: {}\ndata: {event}\n\n",
            event["type"].as_str().unwrap()
        )
    };
    events.map(frame).concat()
}
