//! `permbox allow`: opens hosts for this project, at once and for later runs.

use std::io::{IsTerminal, Write};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};

use crate::base::environment::{Environment, INSIDE};
use crate::base::text::{printable, say, shell_word};
use crate::policy::hosts::pattern::Pattern;
use crate::rules;
use crate::rules::loaded::LoadedPolicy;
use crate::state::config::Config;
use crate::state::hosts::Remembered;
use crate::tools::allow::offers;
use crate::tools::table::Page;

#[derive(clap::Args)]
pub struct Args {
    /// HOST, HOST:PORT or *.DOMAIN. With none, offers the hosts that this project is likely to need
    #[arg(value_name = "HOST")]
    hosts: Vec<String>,
    /// Show the hosts that were allowed this way
    #[arg(long, conflicts_with_all = ["hosts", "undo"])]
    list: bool,
    /// Close these hosts again
    #[arg(long, requires = "hosts")]
    undo: bool,
}

pub fn run(args: Args, environment: &Environment) -> Result<ExitCode> {
    // This only words the refusal well. What holds is that the list is out of the sandbox's reach.
    ensure!(
        environment.var(INSIDE).is_none(),
        "`permbox allow` cannot be used inside the sandbox; run it in another terminal"
    );

    let policy = rules::load(environment, Config::default(), &[], None)?;
    let list = Remembered::of(environment, &policy.workspace);
    let patterns = args.hosts.iter().map(|host| Pattern::parse_allowed(host));
    let patterns = patterns.collect::<Result<Vec<_>>>()?;
    let mut out = std::io::stdout().lock();
    if args.list {
        list.read()?
            .iter()
            .try_for_each(|host| writeln!(out, "{}", printable(host)))?;
    } else if args.undo {
        undo(&list, &patterns, &mut out)?;
    } else if patterns.is_empty() {
        let chosen = offer(environment, &policy, &mut out)?;
        add(&list, &chosen, &policy, &mut out)?;
    } else {
        add(&list, &patterns, &policy, &mut out)?;
    }
    Ok(ExitCode::SUCCESS)
}

fn add(
    list: &Remembered,
    patterns: &[Pattern],
    policy: &LoadedPolicy,
    out: &mut impl Write,
) -> Result<()> {
    if patterns.is_empty() {
        return Ok(());
    }
    list.update(|hosts| {
        for pattern in patterns.iter().map(Pattern::to_string) {
            if !hosts.contains(&pattern) {
                hosts.push(pattern);
            }
        }
        Ok(())
    })?;
    for pattern in patterns {
        writeln!(
            out,
            "Allowed {pattern} in {}",
            printable(&policy.workspace.to_string_lossy())
        )?;
        for entry in policy
            .hosts
            .entries()
            .filter(|entry| !entry.allows && entry.pattern.meets(pattern))
        {
            say(&format!(
                "the deny rule {} ({}) still wins over {pattern}",
                entry.rule, entry.source
            ));
        }
    }
    Ok(())
}

fn undo(list: &Remembered, patterns: &[Pattern], out: &mut impl Write) -> Result<()> {
    list.update(|hosts| {
        let is = |host: &String, pattern: &Pattern| Pattern::parse_allowed(host).is_ok_and(|host| host == *pattern);
        for pattern in patterns {
            ensure!(
                hosts.iter().any(|host| is(host, pattern)),
                "{pattern} is not among the hosts that `permbox allow --list` shows; nothing was changed"
            );
        }
        hosts.retain(|host| !patterns.iter().any(|pattern| is(host, pattern)));
        Ok(())
    })?;
    Ok(patterns
        .iter()
        .try_for_each(|pattern| writeln!(out, "Removed {pattern}"))?)
}

/// Shows the offers, and returns those that the user picks.
fn offer(
    environment: &Environment,
    policy: &LoadedPolicy,
    out: &mut impl Write,
) -> Result<Vec<Pattern>> {
    let offers = offers::gather(environment, policy)?;
    if offers.is_empty() {
        writeln!(out, "Nothing to offer. Name a host: permbox allow HOST")?;
        return Ok(Vec::new());
    }
    let mut page = Page::for_stdout(environment);
    page.table((1..).zip(&offers).map(|(number, offer): (usize, _)| {
        [
            number.to_string(),
            offer.pattern.clone(),
            offer.reasons.join(", "),
        ]
        .map(Into::into)
    }));
    page.print()?;
    if !std::io::stdin().is_terminal() {
        writeln!(
            out,
            "Allow those that you know, as in: permbox allow {}",
            shell_word(&offers[0].pattern)
        )?;
        return Ok(Vec::new());
    }
    write!(out, "Allow which? (numbers or `all`; Enter for none) ")?;
    out.flush()?;
    let mut answer = String::new();
    std::io::stdin()
        .read_line(&mut answer)
        .context("cannot read the answer")?;
    let picked = pick(&answer, &offers)?;
    picked
        .iter()
        .map(|offer| Pattern::parse_allowed(&offer.pattern))
        .collect()
}

fn pick<'a, T>(answer: &str, offers: &'a [T]) -> Result<Vec<&'a T>> {
    if answer.trim().eq_ignore_ascii_case("all") {
        return Ok(offers.iter().collect());
    }
    let numbered = |word: &str| offers.get(word.parse::<usize>().ok()?.checked_sub(1)?);
    let words = answer.split(',').flat_map(str::split_whitespace);
    words
        .map(|word| {
            numbered(word).with_context(|| {
                format!(
                    "{word:?} is not a number from 1 to {}; nothing was allowed",
                    offers.len()
                )
            })
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_picks_offers_or_is_refused_whole() {
        let offers = ['a', 'b', 'c'];
        assert_eq!(pick(" 3,1 \r\n", &offers).unwrap(), [&'c', &'a']);
        assert_eq!(pick("ALL\n", &offers).unwrap().len(), 3);
        assert!(pick("\n", &offers).unwrap().is_empty());
        for bad in ["1 4", "0", "y"] {
            assert!(pick(bad, &offers).is_err(), "{bad}");
        }
    }
}
