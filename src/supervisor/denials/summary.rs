//! How entries read on a terminal.

use std::path::Path;

use crate::base::text::printable;
use crate::state::log::entry::{Class, Entry};

/// Shortens the paths in what is shown.
pub struct Places<'a> {
    pub workspace: &'a Path,
    pub home: &'a Path,
}

impl Places<'_> {
    /// `text` with a leading workspace or home directory written as `./` or `~/`.
    pub fn shorten(&self, text: &str) -> String {
        let below = |folder: &Path| text.strip_prefix(folder.to_str()?)?.strip_prefix('/');
        let short = match (below(self.workspace), below(self.home)) {
            (Some(rest), _) => format!("./{rest}"),
            (_, Some(rest)) => format!("~/{rest}"),
            _ => text.to_owned(),
        };
        printable(&short).into_owned()
    }

    /// What happened, on one line.
    fn headline(&self, entry: &Entry) -> String {
        let denial = &entry.denial;
        if entry.class == Class::Pending {
            return format!("{:7} {}", "added", printable(&denial.target));
        }
        let mut details = vec![printable(&denial.program).into_owned()];
        if entry.count > 1 {
            details.push(format!("{} times", entry.count));
        }
        match entry.class {
            Class::Expected => details.push("expected".to_owned()),
            Class::Harmless => details.push("harmless".to_owned()),
            Class::Denied | Class::Pending => {}
        }
        let (kind, target) = (denial.kind.as_ref(), self.shorten(&denial.target));
        format!("{kind:7} {target}  ({})", details.join(", "))
    }

    /// The headline, the rule and the fix.
    pub fn describe(&self, entry: &Entry) -> [String; 3] {
        let cause = &entry.denial.cause;
        let (rule, source) = (printable(&cause.rule), self.shorten(&cause.source));
        [
            self.headline(entry),
            format!("  rule  {rule}  ({source})"),
            format!("  fix   {}", printable(&cause.fix)),
        ]
    }

    /// The first `limit` of `denied`, for the end of a run.
    pub fn summary(&self, denied: &[&Entry], limit: usize) -> String {
        let total: u64 = denied.iter().map(|entry| entry.count).sum();
        let plural = if total == 1 { "" } else { "s" };
        let entries = match denied.len() {
            count if count as u64 == total => String::new(),
            1 => " in 1 entry".to_owned(),
            count => format!(" in {count} entries"),
        };
        let mut lines = vec![format!("{total} refusal{plural}{entries}:")];
        let shown = &denied[..denied.len().min(limit)];
        for group in shown.chunk_by(|a, b| a.denial.cause == b.denial.cause) {
            let (last, others) = group.split_last().expect("a chunk is never empty");
            lines.extend(others.iter().map(|entry| self.headline(entry)));
            lines.extend(self.describe(last));
        }
        lines.extend(remainder(denied, limit));
        lines.join("\n  ")
    }

    /// The first `limit` of the rules that were added too late.
    pub fn pending(&self, rules: &[&Entry], limit: usize) -> String {
        let mut lines = vec![
            "added during this run, and not held by the kernel until you restart permbox:"
                .to_owned(),
        ];
        for Entry { denial, .. } in rules.iter().take(limit) {
            let source = self.shorten(&denial.cause.source);
            lines.push(format!("{}  ({source})", printable(&denial.target)));
        }
        lines.extend(remainder(rules, limit));
        lines.join("\n  ")
    }
}

fn remainder(entries: &[&Entry], limit: usize) -> Option<String> {
    (entries.len() > limit)
        .then(|| format!("and {} more: see `permbox log`", entries.len() - limit))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::denial::Kind;
    use crate::state::log::entry::sample;

    #[test]
    fn a_summary_is_short_and_inert() {
        let places = Places {
            workspace: Path::new("/h/p"),
            home: Path::new("/h"),
        };
        let entry = |target| Entry::now(sample(Kind::Read, target), Class::Denied);
        let mut entries = ["/h/p/a\n::error::b", "/h/key", "/etc/x"].map(entry);
        entries[1].count = 2;
        let expected = r"4 refusals in 3 entries:
  read    ./a\n::error::b  (cat)
  read    ~/key  (cat, 2 times)
    rule  a rule  (permbox)
    fix   a fix
  and 1 more: see `permbox log`";
        assert_eq!(places.summary(&entries.each_ref(), 2), expected);
    }
}
