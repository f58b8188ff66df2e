//! Asks the user's package tools for their registries. They run outside the sandbox, so they are
//! found, and find their own parts, only where no sandbox of this project can write.

use std::io::{Read, Seek};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};

use crate::base::environment::Environment;
use crate::base::resolve::way_to;
use crate::base::text::say;
use crate::rules::loaded::LoadedPolicy;

const TIMEOUT: Duration = Duration::from_secs(15);
const LONGEST_ANSWER: u64 = 1 << 20;

/// The variables that choose a registry. Others (`NODE_OPTIONS`, `PYTHONPATH`) can load project code.
const PASSED: &str = "HOME XDG_CONFIG_HOME npm_config_registry NPM_CONFIG_REGISTRY \
    PIP_INDEX_URL PIP_EXTRA_INDEX_URL GOPROXY";

/// Starts pip without `.pth` files, by which an editable install puts the project on the import path.
const PIP: &str = "import runpy, site, sys; sys.path += site.getsitepackages(); runpy.run_module('pip', run_name='__main__')";

struct Question {
    tool: &'static str,
    command: &'static [&'static str],
    /// What a line of the answer that names a registry contains.
    marker: &'static str,
}

const QUESTIONS: [Question; 5] = [
    Question {
        tool: "npm",
        command: &["npm", "config", "list", "--json"],
        marker: "registry\":",
    },
    Question {
        tool: "pip",
        command: &["python3", "-I", "-S", "-c", PIP, "install", "--help"],
        marker: "Package Index",
    },
    Question {
        tool: "pip",
        command: &["python3", "-I", "-S", "-c", PIP, "config", "list"],
        marker: "extra-index-url",
    },
    Question {
        tool: "go",
        command: &["go", "env", "GOPROXY"],
        marker: "",
    },
    Question {
        tool: "gem",
        command: &["gem", "sources"],
        marker: "",
    },
];

/// Each tool's name with a URL that it reported. A tool that is not installed reports none.
pub fn registries(environment: &Environment, policy: &LoadedPolicy) -> Vec<(&'static str, String)> {
    let answers = std::thread::scope(|scope| {
        let asking = QUESTIONS.each_ref().map(|question| {
            let thread = std::thread::Builder::new().name(question.tool.to_owned());
            thread.spawn_scoped(scope, || ask(question, environment, policy))
        });
        asking.map(|thread| thread?.join().expect("no thread panics"))
    });
    let mut found = Vec::new();
    for (question, answer) in QUESTIONS.iter().zip(answers) {
        match answer {
            Ok(text) => found
                .extend(urls(&text, question.marker).map(|url| (question.tool, url.to_owned()))),
            Err(error) => say(&format!(
                "cannot ask {} for its registry: {error:#}",
                question.tool
            )),
        }
    }
    found
}

fn ask(question: &Question, environment: &Environment, policy: &LoadedPolicy) -> Result<String> {
    let folders: Vec<PathBuf> = environment
        .search_path()
        .filter(|folder| is_out_of_reach(folder, policy))
        .collect();
    let mut candidates = folders
        .iter()
        .map(|folder| folder.join(question.command[0]));
    let Some(program) =
        candidates.find(|program| program.is_file() && is_out_of_reach(program, policy))
    else {
        return Ok(String::new());
    };
    // The usual temp and cache folders hold what sandboxes wrote, compiled code included.
    let scratch = tempfile::tempdir().context("cannot make a scratch folder")?;
    let mut answer = tempfile::tempfile_in(&scratch)?;
    let mut child = Command::new(&program)
        .args(&question.command[1..])
        .current_dir("/")
        .env_clear()
        .envs(
            PASSED
                .split(' ')
                .filter_map(|name| Some((name, environment.var(name)?))),
        )
        .envs(["TMPDIR", "XDG_CACHE_HOME", "npm_config_cache"].map(|name| (name, scratch.path())))
        .envs([
            ("COLUMNS", "1000"),
            ("GOTOOLCHAIN", "local"),
            ("npm_config_update_notifier", "false"),
        ])
        .env("PATH", std::env::join_paths(&folders)?)
        .stdin(Stdio::null())
        .stdout(answer.try_clone()?)
        .stderr(Stdio::null())
        .spawn()
        .with_context(|| format!("cannot run {}", program.display()))?;
    let started = Instant::now();
    while child.try_wait()?.is_none() {
        if started.elapsed() > TIMEOUT {
            child.kill()?;
            child.wait()?;
            bail!(
                "{} did not answer within {TIMEOUT:?}; check its config files, or give `permbox allow` the host's name",
                program.display()
            );
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    let mut bytes = Vec::new();
    answer.rewind()?;
    answer.take(LONGEST_ANSWER).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// Whether the sandbox can change neither `path` nor any link on the way to it.
fn is_out_of_reach(path: &Path, policy: &LoadedPolicy) -> bool {
    let is_writable = |place: &PathBuf| policy.may_be_written(place, place.is_dir());
    path.exists() && !way_to(path).iter().any(is_writable)
}

fn urls<'a>(text: &'a str, marker: &'a str) -> impl Iterator<Item = &'a str> {
    let lines = text.lines().filter(move |line| line.contains(marker));
    let words = lines.flat_map(|line| line.split([' ', '"', '\'', ',', '|', '(', ')']));
    // pip shows the line breaks of a list as `\n`.
    words
        .flat_map(|word| word.split("\\n"))
        .filter(|word| word.starts_with("http"))
}
