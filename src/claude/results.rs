//! Finds the tool calls that Claude Code itself refused during a run.
//!
//! Its exit status hides them, and its hooks are given no decision. Two places have them: the result
//! object of `--output-format json` and `stream-json`, and the transcript, which `--bare` also writes.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use jiff::Timestamp;
use serde_json::Value;

use crate::base::denial::{Cause, Denial, Kind};
use crate::base::files::entries;
use crate::base::text::shell_word;

/// A longer line of output or of a transcript is not examined.
pub const LINE_LIMIT: usize = 64 << 20;

/// Which transcripts belong to a run.
pub struct Run<'a> {
    pub started: Timestamp,
    pub config_dir: &'a Path,
    pub workspace: &'a Path,
    /// Claude Code's folder in the run's private temp space.
    pub temp_dir: &'a Path,
}

#[derive(Default)]
pub struct Refusals {
    by_call_id: BTreeMap<String, Denial>,
    sessions: BTreeSet<OsString>,
    saw_result: bool,
    saw_transcript: bool,
    /// A transcript could not be read in full, or does not record decisions.
    saw_gap: bool,
}

impl Refusals {
    /// Whether finding none means that there were none.
    pub fn are_complete(&self) -> bool {
        self.saw_result || self.saw_transcript && !self.saw_gap
    }

    pub fn saw_session(&self) -> bool {
        self.saw_transcript || !self.sessions.is_empty()
    }

    pub fn into_denials(self) -> impl Iterator<Item = Denial> {
        self.by_call_id.into_values()
    }

    /// Takes one line of Claude Code's standard output.
    pub fn read_output(&mut self, line: &[u8]) {
        if memchr::memmem::find(line, b"\"permission_denials\"").is_none() {
            return;
        }
        // `json` with `--verbose` prints every message in one array.
        let messages = match serde_json::from_slice(line) {
            Ok(Value::Array(messages)) => messages,
            Ok(message) => vec![message],
            Err(_) => return,
        };
        for result in messages.iter().filter(|line| line["type"] == "result") {
            self.saw_result |= result["permission_denials"].is_array();
            self.sessions
                .extend(result["session_id"].as_str().map(OsString::from));
            for refused in items(&result["permission_denials"]) {
                let call = spell(&refused["tool_name"], &refused["tool_input"]);
                let id = refused["tool_use_id"].as_str().unwrap_or(&call);
                self.by_call_id.insert(id.to_owned(), denial(&call, None));
            }
        }
    }

    /// Adds what the run's transcripts hold. Call it once the run is over.
    pub fn read_transcripts(&mut self, run: &Run) {
        // Other sessions write transcripts at the same time. Ours each made a folder in the private
        // temp space, except under `--bare`: then all that ran in the workspace count.
        let folders = entries(run.temp_dir).flat_map(|project| entries(&project.path()));
        let names = folders.map(|session| session.file_name());
        self.sessions
            .extend(names.filter(|name| is_session_id(name.as_encoded_bytes())));

        let projects = entries(&run.config_dir.join("projects"));
        for entry in projects.flat_map(|project| entries(&project.path())) {
            let path = entry.path();
            let is_ours = |name| self.sessions.contains(name);
            if self.sessions.is_empty() || path.file_stem().is_some_and(is_ours) {
                for (transcript, file) in super::transcripts::below(path) {
                    // File times come from a coarse clock, hence the second of slack.
                    self.saw_gap |= file.ctime() + 1 >= run.started.as_second()
                        && self.read_transcript(&transcript, run).is_err();
                }
            }
        }
    }

    fn read_transcript(&mut self, path: &Path, run: &Run) -> io::Result<()> {
        let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
        let mut reader = BufReader::new(File::options().read(true).custom_flags(flags).open(path)?);
        let mut calls = HashMap::new();
        let (mut saw_decision, mut saw_undecided) = (false, false);
        let mut line = Vec::new();
        while (&mut reader)
            .take(LINE_LIMIT as u64)
            .read_until(b'\n', &mut line)?
            > 0
        {
            let record: Value =
                serde_json::from_slice(&std::mem::take(&mut line)).unwrap_or_else(|_| {
                    self.saw_gap = true;
                    Value::Null
                });
            if !self.belongs(&record, run) {
                continue;
            }
            self.saw_transcript = true;
            let decision = &record["permissionDecision"];
            saw_decision |= decision.is_object();
            for block in items(&record["message"]["content"]) {
                if let Some(id) = block["id"].as_str().filter(|_| block["type"] == "tool_use") {
                    calls.insert(id.to_owned(), spell(&block["name"], &block["input"]));
                } else if let Some(id) = block["tool_use_id"].as_str() {
                    let call = calls.remove(id);
                    if decision["decision"] == "reject" {
                        let call = call.unwrap_or_else(|| spell(&Value::Null, &Value::Null));
                        let denial = denial(&call, decision["ruleSource"].as_str());
                        self.by_call_id.insert(id.to_owned(), denial);
                    }
                    // A malformed call is turned away before any decision.
                    let text = block["content"].as_str().unwrap_or_default();
                    saw_undecided |= !decision.is_object() && !text.starts_with("<tool_use_error>");
                }
            }
        }
        self.saw_gap |= saw_undecided && !saw_decision;
        Ok(())
    }

    /// A resumed session's transcript starts with earlier runs.
    fn belongs(&self, record: &Value, run: &Run) -> bool {
        let time = record["timestamp"]
            .as_str()
            .and_then(|time| time.parse::<Timestamp>().ok());
        let in_workspace = |cwd| Path::new(cwd).starts_with(run.workspace);
        time.is_some_and(|time| time.as_millisecond() >= run.started.as_millisecond())
            && (!self.sessions.is_empty() || record["cwd"].as_str().is_some_and(in_workspace))
    }
}

fn is_session_id(name: &[u8]) -> bool {
    name.len() == 36
        && name
            .iter()
            .all(|byte| byte.is_ascii_hexdigit() || *byte == b'-')
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// A tool call, spelled as `permbox check` takes it.
fn spell(tool: &Value, input: &Value) -> String {
    let tool = tool.as_str().unwrap_or("an unrecorded tool");
    let subjects = ["command", "file_path", "notebook_path", "url", "path"];
    match subjects.iter().find_map(|key| input[key].as_str()) {
        Some(subject) => format!("{tool}({subject})"),
        None => tool.to_owned(),
    }
}

fn denial(call: &str, rule_source: Option<&str>) -> Denial {
    let check = format!("`permbox check {}`", shell_word(call));
    let cause = match rule_source {
        Some(scope) => Cause {
            rule: "a permission rule".to_owned(),
            source: format!("Claude Code, {scope}"),
            fix: format!("change the rule that {check} names"),
        },
        None => Cause {
            rule: "permission was not given".to_owned(),
            source: "Claude Code".to_owned(),
            fix: format!("allow it in permissions.allow or --allowedTools; {check} says why"),
        },
    };
    Denial {
        kind: Kind::Tool,
        target: call.to_owned(),
        program: "claude".to_owned(),
        cause,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const OURS: &str = "11111111-1111-1111-1111-111111111111";
    const BEFORE: &str = "2001-01-01T00:00:00.000Z";
    const DURING: &str = "2003-01-01T00:00:00.000Z";

    fn targets(refusals: Refusals) -> Vec<String> {
        refusals
            .into_denials()
            .map(|denial| denial.target)
            .collect()
    }

    fn call(time: &str, command: &str, decision: Option<&str>) -> String {
        let record =
            |block| json!({"timestamp": time, "cwd": "/p", "message": {"content": [block]}});
        let input = json!({"command": command});
        let asked =
            record(json!({"type": "tool_use", "id": command, "name": "Bash", "input": input}));
        let mut answered = record(json!({"type": "tool_result", "tool_use_id": command}));
        if let Some(decision) = decision {
            answered["permissionDecision"] = json!({"decision": decision});
        }
        format!("{asked}\n{answered}\n")
    }

    /// Reads these files below the project's transcript folder, for a run whose session is `OURS` or unknown.
    fn read(files: &[(&str, String)], session_known: bool) -> Refusals {
        let base = tempfile::tempdir().unwrap();
        for (name, content) in files {
            let path = base.path().join("projects/p").join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, content).unwrap();
        }
        let temp_dir = base.path().join("temp");
        if session_known {
            std::fs::create_dir_all(temp_dir.join("p").join(OURS)).unwrap();
        }
        let mut refusals = Refusals::default();
        refusals.read_transcripts(&Run {
            started: "2002-01-01T00:00:00Z".parse().unwrap(),
            config_dir: base.path(),
            workspace: Path::new("/p"),
            temp_dir: &temp_dir,
        });
        refusals
    }

    #[test]
    fn the_result_is_found_alone_or_in_an_array_but_not_quoted() {
        let refused =
            json!({"tool_name": "Bash", "tool_use_id": "1", "tool_input": {"command": "id"}});
        let result = json!({"permission_denials": [refused], "type": "result"});
        for (line, found) in [
            (result.clone(), true),
            (json!([{"type": "system"}, result]), true),
            (json!({"type": "user", "content": result}), false),
        ] {
            let mut refusals = Refusals::default();
            refusals.read_output(line.to_string().as_bytes());
            assert_eq!(refusals.are_complete(), found);
            assert_eq!(targets(refusals) == ["Bash(id)"], found);
        }
    }

    #[test]
    fn only_this_run_and_its_subagents_count() {
        let own = call(BEFORE, "old", Some("reject"))
            + &call(DURING, "fine", Some("accept"))
            + &call(DURING, "new", Some("reject"));
        let names = [format!("{OURS}.jsonl"), format!("{OURS}/subagents/a.jsonl")];
        let files = [
            (names[0].as_str(), own),
            (names[1].as_str(), call(DURING, "sub", Some("reject"))),
            ("other.jsonl", call(DURING, "other", Some("reject"))),
        ];
        assert!(read(&files, true).are_complete());
        assert_eq!(targets(read(&files, true)), ["Bash(new)", "Bash(sub)"]);
        assert_eq!(
            targets(read(&files, false)),
            ["Bash(new)", "Bash(other)", "Bash(sub)"]
        );
    }

    #[test]
    fn a_missing_damaged_or_undecided_transcript_proves_nothing() {
        let clean = call(DURING, "ls", Some("accept"));
        let complete = |content| read(&[("a.jsonl", content)], false).are_complete();
        assert!(complete(clean.clone()));
        assert!(!complete(String::new()));
        assert!(!complete(clean + "{\"cut"));
        assert!(!complete(call(DURING, "ls", None)));
    }
}
