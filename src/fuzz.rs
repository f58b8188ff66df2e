//! The parsers that read what a sandbox or a cloned repository wrote, for `scripts/fuzz`.

use std::path::Path;

use crate::base::shell;
use crate::claude::results::Refusals;
use crate::claude::source::Source;
use crate::claude::{rule, settings_changes};
use crate::gate::{hello, message};
use crate::git::{config, steps};
use crate::policy::hosts::host::Url;
use crate::policy::rule::{Effect, Scope};
use crate::protocol::messages::Message;

/// Gives `bytes` to the parsers of one group. None of them may panic, hang or run out of memory.
pub fn run(group: &str, bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let (first, second) = bytes.split_at(bytes.len() / 2);
    let root = Path::new("/");
    match group {
        "network" => {
            _ = hello::server_name(bytes);
            _ = message::Request::parse(bytes);
            _ = message::Response::parse(bytes);
            _ = message::parse_chunk_size(bytes);
            _ = message::parse_trailers(bytes);
            _ = Url::parse(&text);
        }
        "settings" => {
            _ = Source::empty(Scope::Project, "/x".into(), root).read(text.to_string(), root, root);
            _ = rule::Form::parse(&text, Effect::Deny);
            _ = settings_changes::validate(first, second);
            _ = settings_changes::validate(b"{}", bytes);
        }
        "git" => {
            _ = config::parse(bytes);
            _ = steps::validate(Path::new("git-rebase-todo"), first, second.to_vec());
        }
        "shell" => _ = shell::parse(&text),
        "messages" => {
            _ = serde_json::from_slice::<Message>(bytes);
            Refusals::default().read_output(bytes);
        }
        _ => panic!("there is no group {group}"),
    }
}
