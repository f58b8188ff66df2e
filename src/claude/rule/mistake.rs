//! Rules that Claude Code accepts, but that do not match what their author meant.

use std::path::Path;

use super::{Form, Rule, split_rule};
use crate::base::text::listed;
use crate::policy::path_pattern::Anchor;
use crate::policy::rule::Scope;

/// Top-level folders, which a path with one leading slash was probably meant to start at.
const SYSTEM_FOLDERS: &str =
    "Library System Users Volumes dev etc home mnt opt private proc root run srv sys tmp usr var";
/// Those of them that a project may well create for itself.
const ALSO_IN_PROJECTS: &str = "private run tmp var";

/// What `/x` in the user's settings can sensibly name.
const IN_CONFIG_DIR: &str = ".credentials.json CLAUDE.md agents commands history.jsonl hooks plans \
    plugins projects rules settings.json skills";

pub struct Mistake {
    /// The name of the lint.
    pub code: &'static str,
    pub message: String,
    /// A whole rule that does what was meant.
    pub spelling: String,
    /// False if the rule may be meant as it is written.
    pub is_certain: bool,
}

impl Rule {
    /// `anchor` is where `/x` starts in the rule's file.
    pub fn mistake(&self, anchor: &Path) -> Option<Mistake> {
        let (tool, argument) = split_rule(&self.text)?;
        let argument = argument?;
        let mistake = match &self.form {
            Form::Bash(_) => literal_wildcard(argument),
            Form::Path { pattern, .. } => stray_space(argument.trim_end()).or_else(|| {
                (pattern.anchor == Anchor::Source)
                    .then(|| wrong_anchor(argument, anchor, self.origin.scope))?
            }),
            _ => None,
        }?;
        Some(Mistake {
            spelling: format!("{tool}({})", mistake.spelling),
            ..mistake
        })
    }
}

/// `x:*` means `x` as whole words, taken literally, and then any arguments.
fn literal_wildcard(command: &str) -> Option<Mistake> {
    let prefix = command.strip_suffix(":*")?;
    let ends_in_word = |rest: &str| rest.ends_with(char::is_alphanumeric);
    let (message, spelling) = if prefix.contains('*') && !prefix.ends_with('*') {
        let message = "before `:*`, another `*` matches only a literal star";
        (message, format!("{prefix} *"))
    } else if prefix.strip_suffix('-').is_some_and(ends_in_word) {
        let message = "`:*` matches further words, not the rest of this one";
        (message, format!("{prefix}*"))
    } else {
        return None;
    };
    Some(Mistake {
        code: "literal-wildcard",
        message: message.to_owned(),
        spelling,
        is_certain: true,
    })
}

fn stray_space(path: &str) -> Option<Mistake> {
    let has_any = |slips: &[&str]| slips.iter().any(|slip| path.contains(slip));
    // `* copy*` is a sensible pattern, but no name starts or ends with a space.
    let is_certain = has_any(&[" /", "/ "]);
    (is_certain || has_any(&[" *", "* ", " ."])).then(|| Mistake {
        code: "stray-space",
        message: "the space in this path counts as part of a file's name".to_owned(),
        spelling: path.replace(' ', ""),
        is_certain,
    })
}

fn wrong_anchor(path: &str, anchor: &Path, scope: Scope) -> Option<Mistake> {
    let first = path.split('/').nth(1)?;
    let is_among = |list| listed(list, first);
    let (is_users, start) = (scope == Scope::User, anchor.display());
    let (message, spelling) = if is_among(SYSTEM_FOLDERS) {
        let message =
            format!("one leading `/` starts at {start}, not at the root of the file system");
        (message, format!("/{path}"))
    } else if is_users && !is_among(IN_CONFIG_DIR) {
        let message =
            format!("in user settings a leading `/` starts at {start}, not at the project");
        (message, format!(".{path}"))
    } else {
        return None;
    };
    let entry: std::path::PathBuf = Path::new(path).iter().take(3).collect();
    let names_system_entry = || entry.iter().count() == 3 && entry.exists();
    (!anchor.join(first).exists()).then(|| Mistake {
        code: "wrong-anchor",
        message,
        spelling,
        is_certain: is_users || !is_among(ALSO_IN_PROJECTS) || names_system_entry(),
    })
}
