//! Reports denials to GitHub Actions, as annotations and in the step summary.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result};

use super::summary::Places;
use crate::base::environment::Environment;
use crate::base::text::{printable, say};
use crate::state::log::entry::Entry;

/// GitHub shows no more error annotations for one step.
const ANNOTATIONS: usize = 10;
const ROWS: usize = 100;

/// Does nothing anywhere else.
pub fn report(environment: &Environment, denied: &[&Entry], places: &Places) {
    if environment.var("GITHUB_ACTIONS") != Some("true") {
        return;
    }
    let _ = std::io::stderr().write_all(annotations(denied, places).as_bytes());
    if let Some(path) = environment.path_var("GITHUB_STEP_SUMMARY")
        && let Err(error) = add_step_summary(path, denied, places)
    {
        say(&format!("{error:#}"));
    }
}

/// Workflow commands. The runner reads them on stderr too, which leaves stdout to the command.
fn annotations(denied: &[&Entry], places: &Places) -> String {
    let annotation = |entry: &&Entry| {
        let mut properties = "title=Refused under permbox".to_owned();
        if let Some((file, line)) = location(&entry.denial.cause.source, places.workspace) {
            let file = escape(&printable(file))
                .replace(':', "%3A")
                .replace(',', "%2C");
            properties += &format!(",file={file},line={line}");
        }
        format!(
            "::error {properties}::{}\n",
            escape(&places.describe(entry).join("\n"))
        )
    };
    denied.iter().take(ANNOTATIONS).map(annotation).collect()
}

/// The file and line of a rule in the repository.
fn location<'a>(source: &'a str, workspace: &Path) -> Option<(&'a str, u32)> {
    let (file, line) = source.rsplit_once(':')?;
    let file = Path::new(file).strip_prefix(workspace).ok()?.to_str()?;
    Some((file, line.parse().ok()?))
}

fn escape(text: &str) -> String {
    text.replace('%', "%25")
        .replace('\r', "%0D")
        .replace('\n', "%0A")
}

fn add_step_summary(path: &Path, denied: &[&Entry], places: &Places) -> Result<()> {
    let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
    (File::options()
        .append(true)
        .create(true)
        .custom_flags(flags)
        .open(path))
    .and_then(|mut file| file.write_all(table(denied, places).as_bytes()))
    .with_context(|| format!("cannot write the step summary {}", path.display()))
}

fn table(denied: &[&Entry], places: &Places) -> String {
    let mut text = "\n### Refused under permbox\n\n\
        | Kind | Target | Program | Times | Rule | Source | Fix |\n|---|---|---|---|---|---|---|\n"
        .to_owned();
    for Entry { denial, count, .. } in denied.iter().take(ROWS) {
        let cells = [
            denial.kind.as_ref(),
            &denial.target,
            &denial.program,
            &count.to_string(),
            &denial.cause.rule,
            &denial.cause.source,
            &denial.cause.fix,
        ];
        let cells = cells.map(|cell| code_span(&places.shorten(cell)));
        text += &format!("| {} |\n", cells.join(" | "));
    }
    if denied.len() > ROWS {
        text += &format!("\nAnd {} more.\n", denied.len() - ROWS);
    }
    text
}

/// Inside a code span, links, images and HTML are only text. Backticks and bars would end it.
fn code_span(text: &str) -> String {
    format!("`{}`", text.replace('`', "'").replace('|', "¦"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::denial::Kind;
    use crate::state::log::entry::{Class, sample};

    #[test]
    fn a_hostile_name_stays_inside_its_annotation_and_its_cell() {
        let places = Places {
            workspace: Path::new("/p"),
            home: Path::new("/h"),
        };
        let mut denial = sample(Kind::Read, "/p/%0A\n::add-mask::x`|![i](u)");
        denial.cause.source = "/p/a,b.json:7".to_owned();
        let entry = Entry::now(denial, Class::Denied);

        let annotation = annotations(&[&entry], &places);
        assert_eq!(annotation.trim().lines().count(), 1);
        assert!(annotation.contains(r",file=a%2Cb.json,line=7::read    ./%250A\n::add-mask"));

        let table = table(&[&entry], &places);
        let row = table.lines().last().unwrap();
        assert_eq!(
            (row.matches('|').count(), row.matches('`').count()),
            (8, 14)
        );
    }
}
