//! Programs whose job is to run the command in their arguments.

use crate::base::path::base_name;
use crate::base::text::listed;

pub const MAX_LAYERS: usize = 16;

/// The name, the options that take a value, and how many operands come before the command.
const WRAPPERS: [(&str, &str, usize); 18] = [
    ("builtin", "", 0),
    ("chrt", "", 1),
    ("command", "", 0),
    ("doas", "-u -C", 0),
    ("env", "-u -C --unset --chdir", 0),
    ("exec", "-a", 0),
    ("flock", "-w -E --timeout", 1),
    ("ionice", "-c -n", 0),
    ("nice", "-n --adjustment", 0),
    ("nohup", "", 0),
    ("setsid", "", 0),
    ("stdbuf", "-i -o -e", 0),
    ("sudo", "-u -g -C -D -p --user --group", 0),
    ("taskset", "", 1),
    ("time", "-f -o", 0),
    ("timeout", "-k -s --kill-after --signal", 1),
    ("watch", "-n --interval", 0),
    ("xargs", "-a -d -E -I -L -n -P -s", 0),
];

/// The wrappers that an allow rule sees through. Deny and ask rules see through all.
const TRANSPARENT: &str = "builtin command nice nohup stdbuf time timeout";

/// The variables that an allow rule sees through, beside `LC_*`.
const HARMLESS_VARIABLES: &str = "CGO_ENABLED FORCE_COLOR GOARCH GOOS LANG NODE_ENV NO_COLOR \
    PYTHONUNBUFFERED RUST_BACKTRACE RUST_LOG TERM TZ";

/// The index of the command that `words` runs, if `words` starts with a wrapper.
pub fn wrapped_at(words: &[impl AsRef<str>]) -> Option<usize> {
    let program = base_name(words.first()?.as_ref());
    let (_, with_value, operands) = WRAPPERS.iter().find(|(name, ..)| *name == program)?;
    let mut index = 1;
    loop {
        let word = words.get(index)?.as_ref();
        if program == "command" && matches!(word, "-v" | "-V") {
            return None;
        }
        let sets_variable = matches!(program, "env" | "sudo") && word.contains('=');
        if !word.starts_with('-') && !sets_variable {
            return Some(index + operands).filter(|&start| start < words.len());
        }
        index += if listed(with_value, word) { 2 } else { 1 };
    }
}

pub fn is_transparent(words: &[String]) -> bool {
    wrapped_at(words).is_some_and(|start| match words[0].as_str() {
        "xargs" => start == 1,
        program => listed(TRANSPARENT, program),
    })
}

pub fn is_harmless_assignment(word: &str) -> bool {
    let name = word.split('=').next().unwrap_or(word);
    name.starts_with("LC_") || listed(HARMLESS_VARIABLES, name)
}
