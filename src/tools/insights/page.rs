//! The insights as one HTML file, with no script and nothing to fetch.

use std::io;

use jiff::ToSpan;
use jiff::civil::Date;

use super::{Counts, Insights, Row};
use crate::base::files;
use crate::base::text::printable;
use crate::tools::{counted, describe_coverage};

const STYLE: &str = include_str!("page.css");
const MOST_DAYS: usize = 30;
const FEWEST_DAYS: usize = 7;

/// The class, the label and the number of each kind of friction.
fn series(counts: Counts) -> [(&'static str, &'static str, u64); 3] {
    [
        ("prompts", "prompts", counts.prompts),
        ("denials", "denied by a rule", counts.denials),
        ("refusals", "refused by the sandbox", counts.refusals),
    ]
}

pub fn save(insights: &Insights) -> io::Result<()> {
    // Replacing `/dev/stdout` or `/dev/null` would be no way to write to it.
    if insights
        .page
        .metadata()
        .is_ok_and(|existing| !existing.is_file())
    {
        return std::fs::write(&insights.page, render(insights));
    }
    files::save(
        &std::path::absolute(&insights.page)?,
        render(insights).as_bytes(),
        0o600,
    )
}

fn escape(text: &str) -> String {
    printable(text)
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
}

/// Escapes `text`, and sets what is between backquotes as code.
fn with_code(text: &str) -> String {
    let piece = |(index, piece)| match index % 2 {
        0 => escape(piece),
        _ => format!("<code>{}</code>", escape(piece)),
    };
    text.split('`').enumerate().map(piece).collect()
}

fn render(insights: &Insights) -> String {
    let project = escape(&insights.project.to_string_lossy());
    let tile =
        |(class, label, count)| format!(r#"<li class="{class}"><b>{count}</b> {label}</li>"#);
    let tiles = [("calls", "tool calls", insights.read.calls)]
        .into_iter()
        .chain(series(insights.total));
    let tiles: String = tiles.map(tile).collect();
    let chart = chart(insights);
    let tables = [
        table(
            "Commands and tools that prompt",
            "Command",
            &insights.commands,
        ),
        table("Rules that stop calls", "Rule", &insights.rules),
        table("Hosts", "Host", &insights.hosts),
        table(
            "Files and programs that the sandbox refused",
            "Path",
            &insights.files,
        ),
    ]
    .concat();
    let mut coverage = describe_coverage(&insights.read);
    if insights.estimated_calls > 0 {
        let calls = counted(insights.estimated_calls, "call");
        coverage +=
            &format!(" For {calls} no decision was recorded, so today's rules were applied.");
    }
    format!(
        r#"<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>permbox insights</title>
<style>{STYLE}</style>
</head>
<body>
<h1>Where permissions cost time</h1>
<p>From your recent Claude Code sessions, and the rules and denial log of <code>{project}</code>.</p>
<ul class="tiles">{tiles}</ul>
{chart}{tables}<footer>{coverage}</footer>
</body>
</html>
"#
    )
}

fn chart(insights: &Insights) -> String {
    let (Some(first), Some(last)) = (
        insights.days.keys().next(),
        insights.days.keys().next_back(),
    ) else {
        return "<p>No prompts or denials were found.</p>\n".to_owned();
    };
    let recent = last.series(-1.day()).take(MOST_DAYS).enumerate();
    let days: Vec<_> = recent
        .filter(|(index, day)| day >= first || *index < FEWEST_DAYS)
        .map(|(_, day)| day)
        .collect();
    let counts_on = |day: &Date| series(insights.days.get(day).copied().unwrap_or_default());
    let total_on = |day: &Date| counts_on(day).iter().map(|(.., count)| count).sum::<u64>();
    let highest = days.iter().map(total_on).max().unwrap_or_default().max(1);
    let label_every = days.len().div_ceil(6);
    let column = |(index, day): (usize, &Date)| {
        let summary = counts_on(day)
            .map(|(_, label, count)| format!("{count} {label}"))
            .join(", ");
        let bar = |(class, _, count)| {
            format!(
                r#"<i class="{class}" style="height:{:.1}%"></i>"#,
                100.0 * count as f64 / highest as f64
            )
        };
        let bars = counts_on(day).map(bar).concat();
        let total = Some(total_on(day))
            .filter(|total| *total > 0)
            .map(|total| format!("<b>{total}</b>"))
            .unwrap_or_default();
        let date = if index % label_every == 0 {
            format!("<time>{}</time>", day.strftime("%b %-d"))
        } else {
            String::new()
        };
        format!(r#"<li title="{day}: {summary}">{bars}{total}{date}</li>"#)
    };
    let columns: String = days.iter().enumerate().rev().map(column).collect();
    format!("<h2>By day (UTC)</h2>\n<ol class=\"chart\">{columns}</ol>\n")
}

fn table(title: &str, subject: &str, rows: &[Row]) -> String {
    let Some(highest) = rows.first().map(|row| row.count.max(1)) else {
        return String::new();
    };
    let line = |Row {
                    name,
                    count,
                    change,
                }: &Row| {
        let (name, change, share) = (escape(name), with_code(change), 100 * count / highest);
        format!(
            "<tr><td>{name}</td><td style=\"--share:{share}%\">{count}</td><td>{change}</td></tr>\n"
        )
    };
    let lines: String = rows.iter().map(line).collect();
    format!(
        "<h2>{title}</h2>\n<table>\n<tr><th>{subject}</th><th>Times</th><th>What would remove it</th></tr>\n{lines}</table>\n"
    )
}
