//! `~/.claude.json`, where Claude Code keeps logins and counters next to MCP servers and trust.
//!
//! The client saves it all the time and with many keys at once, so a save is not refused:
//! its harmless part is stored, and the other keys keep the values that they have.

use std::collections::BTreeMap;
use std::path::Path;

use super::settings_changes::{Members, changed, document, members};
use crate::base::json::Node;
use crate::base::text::{listed, snake_case};
use crate::git::checkouts::{Places, resolve_plainly};

/// Harmless, although their names or their text would suggest otherwise.
const KNOWN: &str = "activeWorktreeSession claudeAiMcpEverConnected customApiKeyResponses diffTool \
    editorMode exampleFiles installMethod lowerAutoWindowAskedOf oauthAccount pluginUsage \
    preferredNotifChannel primaryApiKey subscriptionType theme tipsHistoryByCommand worktreeWaysBack";

/// So are the keys that start like this.
const KNOWN_PREFIXES: [&str; 3] = ["fullscreen", "last", "officialMarketplaceAutoInstall"];

/// A key with one of these words in its name may make the client run, reach or trust something.
const RISKY_WORDS: &str = "accepted allow allowed approved bypass command commands dir directories \
    enabled env executable helper hook hooks marketplace marketplaces mcp path paths permission \
    permissions plugin plugins proxy refresh remote sandbox server servers shell trust trusted url \
    uris wrapper";

/// A key with one of these words records the past, and may hold text.
const RECORD_WORDS: &str = "at cache cached count counts date dismissed first history id \
    metrics seen shown state stats time timestamp usage version";

pub struct Saved {
    pub content: Vec<u8>,
    /// The keys whose change was left out.
    pub withheld: Vec<String>,
}

pub fn validate(
    places: &Places,
    current: Option<&[u8]>,
    candidate: Vec<u8>,
) -> Result<Saved, String> {
    // The client starts afresh from a damaged file, and so does this.
    let before = members(document(current.unwrap_or_default()).unwrap_or_default());
    // Given a blank file, the client would offer to restore a backup, and those are not validated.
    let after = members(Some(document(&candidate)?.ok_or("it would be blank")?));
    let mut merger = Merger {
        places,
        withheld: Vec::new(),
    };
    let merged = merger.merge(Level::Top, &before, &after);
    let withheld = merger.withheld;
    let content = match withheld.is_empty() {
        true => candidate,
        false => merged.into_bytes(),
    };
    Ok(Saved { content, withheld })
}

#[derive(Clone, Copy, PartialEq)]
enum Level {
    Top,
    Projects,
    OwnProject,
    OtherProject,
}

struct Merger<'a> {
    places: &'a Places,
    withheld: Vec<String>,
}

impl Merger<'_> {
    /// The text of an object that is `before` with the harmless changes in `after`.
    fn merge(&mut self, level: Level, before: &Members, after: &Members) -> String {
        let texts = before
            .iter()
            .map(|(key, value)| (key.as_str(), value.text().to_owned()));
        let mut merged: BTreeMap<_, _> = texts.collect();
        for (key, new) in changed(before, after) {
            let old = before.get(key).copied();
            if let Some(inner) = self
                .level_below(level, key)
                .filter(|_| new.is_none_or(Node::is_object))
            {
                merged.insert(key, self.merge(inner, &members(old), &members(new)));
                if new.is_none() && merged[key] == "{}" {
                    merged.remove(key);
                }
            } else if !is_harmless(level, key, old, new) {
                self.withheld.push(key.to_owned());
            } else if let Some(new) = new {
                merged.insert(key, new.text().to_owned());
            } else {
                merged.remove(key);
            }
        }
        let line = |(key, value)| format!("{}: {value}", serde_json::Value::from(key));
        let lines: Vec<_> = merged.into_iter().map(line).collect();
        format!("{{{}}}", lines.join(",\n"))
    }

    fn level_below(&self, level: Level, key: &str) -> Option<Level> {
        match level {
            Level::Top if key == "projects" => Some(Level::Projects),
            Level::Projects if !key.starts_with('/') => None,
            Level::Projects if self.is_own_project(key) => Some(Level::OwnProject),
            Level::Projects => Some(Level::OtherProject),
            _ => None,
        }
    }

    /// The client files a linked worktree under its main checkout.
    fn is_own_project(&self, folder: &str) -> bool {
        let repository = self.places.repository.as_ref();
        let main_checkout = repository.and_then(|own| own.main_checkout.as_deref());
        resolve_plainly(Path::new("/"), folder.as_bytes()).is_some_and(|folder| {
            folder.starts_with(&self.places.workspace) || main_checkout == Some(&folder)
        })
    }
}

fn is_harmless(level: Level, key: &str, old: Option<Node>, new: Option<Node>) -> bool {
    // That leaves out `__proto__`, through which JavaScript could inherit any key.
    if level == Level::Projects || !key.starts_with(|c: char| c.is_ascii_alphabetic()) {
        return false;
    }
    let is_known =
        listed(KNOWN, key) || KNOWN_PREFIXES.iter().any(|prefix| key.starts_with(prefix));
    if is_known || level == Level::OwnProject && key == "hasTrustDialogAccepted" {
        return true;
    }
    let name = snake_case(key);
    let has_one_of = |list| name.split('_').any(|word| listed(list, word));
    if !has_one_of(RISKY_WORDS) {
        return has_one_of(RECORD_WORDS) || new.is_none_or(is_free_of_text);
    }
    let is_count = |value: Node| value.text().parse::<f64>().is_ok();
    // The client writes its empty defaults along with everything else.
    [old, new].into_iter().flatten().all(is_empty)
        || has_one_of(RECORD_WORDS) && new.is_none_or(is_count)
}

fn is_empty(value: Node) -> bool {
    matches!(value.text(), "false" | "null")
        || value.is_array() && value.items().is_empty()
        || value.is_object() && value.pairs().is_empty()
}

/// Flags and numbers can name no command, path or host.
fn is_free_of_text(value: Node) -> bool {
    let inner = value.pairs().into_iter().map(|(_, inner)| inner);
    !value.text().starts_with('"') && inner.chain(value.items()).all(is_free_of_text)
}
