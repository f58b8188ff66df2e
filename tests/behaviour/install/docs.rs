//! The README and the pages under docs/ say what the product does.

use std::fs;
use std::path::{Path, PathBuf};

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};

use crate::support::World;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

#[derive(Default)]
struct Page {
    path: PathBuf,
    links: Vec<String>,
    anchors: Vec<String>,
    /// The lines of its code blocks.
    lines: Vec<String>,
    /// Its inline code.
    spans: Vec<String>,
}

impl Page {
    fn read(path: PathBuf) -> Self {
        let text = fs::read_to_string(&path).unwrap();
        let mut page = Self {
            path,
            ..Self::default()
        };
        let mut content = String::new();
        for event in Parser::new_ext(&text, Options::ENABLE_TABLES) {
            match event {
                Event::Start(Tag::Heading { .. } | Tag::CodeBlock(_)) => content.clear(),
                Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                    page.links.push(dest_url.to_string());
                }
                Event::Text(text) => content += &text,
                Event::Code(code) => {
                    content += &code;
                    page.spans.push(code.to_string());
                }
                Event::End(TagEnd::Heading(_)) => page.anchors.push(anchor(&content)),
                Event::End(TagEnd::CodeBlock) => {
                    let joined = content.replace("\\\n", "");
                    page.lines.extend(joined.lines().map(String::from));
                }
                _ => {}
            }
        }
        page
    }

    fn commands(&self) -> impl Iterator<Item = &str> {
        let lines = self.lines.iter().map(|line| line.trim_start_matches("$ "));
        lines.filter(|line| line.starts_with("permbox "))
    }
}

/// As GitHub makes it from a heading.
fn anchor(heading: &str) -> String {
    let mut anchor = heading.to_lowercase().replace(' ', "-");
    anchor.retain(|letter| letter.is_alphanumeric() || "-_".contains(letter));
    anchor
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(folder).unwrap();
    entries.map(|entry| entry.unwrap().path())
}

fn pages() -> Vec<Page> {
    let root = Path::new(ROOT);
    let files = entries(root).chain(entries(&root.join("docs")));
    let files = files.filter(|path| path.extension().is_some_and(|ending| ending == "md"));
    files.map(Page::read).collect()
}

#[track_caller]
fn assert_none(faults: &[String]) {
    assert!(faults.is_empty(), "\n{}", faults.join("\n"));
}

#[test]
fn relative_links_lead_to_a_file_and_a_heading() {
    let mut faults = Vec::new();
    for page in pages() {
        for link in page.links.iter().filter(|link| !link.contains(':')) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = match file {
                "" => page.path.clone(),
                file => page.path.with_file_name(file),
            };
            let has_heading = |target| Page::read(target).anchors.contains(&heading.to_owned());
            if !(target.exists() && (heading.is_empty() || has_heading(target))) {
                faults.push(format!("{}: {link}", page.path.display()));
            }
        }
    }
    assert_none(&faults);
}

#[test]
fn the_commands_in_code_blocks_run() {
    let mut count = 0;
    for page in pages() {
        if page.commands().next().is_none() {
            continue;
        }
        let world = World::new();
        world.write(".env", "canary").deny(&["Read(./.env)"]);
        // network.md picks this one at a prompt.
        world.setup("permbox allow npm.example.test");
        for line in page.commands() {
            // A stand-in for the wrapped program, so that no example reaches for the network.
            let wrapped = line.split_once(" -- ").map_or("claude", |(_, rest)| rest);
            let program = wrapped.split(' ').next().unwrap();
            if !["cat", "sh"].contains(&program) {
                world.script(format!("../bin/{program}"), "#!/bin/sh\n");
            }
            // Status 1 is an answer: a refusal, or a finding.
            let run = world.bare(line);
            assert!(run.status <= 1, "{}\n{run}", page.path.display());
            count += 1;
        }
    }
    assert!(count > 10, "only {count} commands were found");
}

#[test]
fn the_commands_in_the_text_name_real_subcommands_and_options() {
    let mut definition = permbox::cli::definition();
    definition.build();
    let mut faults = Vec::new();
    for page in pages() {
        for span in &page.spans {
            let mut words = span.split(' ').take_while(|&word| word != "--").peekable();
            if words.next() != Some("permbox") {
                continue;
            }
            let command = match words.next_if(|word| !word.starts_with('-')) {
                Some(name) => definition.find_subcommand(name),
                None => Some(&definition),
            };
            let mut options = words.filter_map(|word| word.strip_prefix("--"));
            let is_real = command.is_some_and(|command| {
                options
                    .all(|name| (command.get_arguments()).any(|one| one.get_long() == Some(name)))
            });
            if !is_real {
                faults.push(format!("{}: {span}", page.path.display()));
            }
        }
    }
    assert_none(&faults);
}

fn source_below(path: &Path) -> String {
    match path.is_dir() {
        true if path.ends_with("tests") => String::new(),
        true => entries(path).map(|path| source_below(&path)).collect(),
        false => fs::read_to_string(path).unwrap(),
    }
}

#[test]
fn troubleshooting_quotes_real_messages() {
    let root = Path::new(ROOT);
    let source = source_below(&root.join("src"));
    let source: String = source.split("\\\n").map(str::trim_start).collect();
    let page = fs::read_to_string(root.join("docs/troubleshooting.md")).unwrap();
    let quoted = page.lines().filter_map(|row| row.strip_prefix("| `"));
    let messages: Vec<_> = quoted.filter_map(|row| row.split('`').next()).collect();
    assert!(messages.len() > 20, "only {messages:?} were found");
    let unknown = messages.into_iter().filter(|text| !source.contains(text));
    assert_none(&unknown.map(String::from).collect::<Vec<_>>());
}

#[test]
fn known_failures_names_real_tests() {
    let root = Path::new(ROOT);
    let page = Page::read(root.join("docs/known-failures.md"));
    let tests: Vec<_> = page
        .spans
        .iter()
        .filter_map(|span| span.rsplit_once("::"))
        .collect();
    assert!(tests.len() > 40, "only {tests:?} were found");
    let is_missing = |(module, name): &(&str, &str)| {
        let file = format!("tests/behaviour/{}.rs", module.replace("::", "/"));
        !fs::read_to_string(root.join(file))
            .is_ok_and(|source| source.contains(&format!("fn {name}")))
    };
    let missing = tests.into_iter().filter(is_missing);
    assert_none(
        &missing
            .map(|(module, name)| format!("{module}::{name}"))
            .collect::<Vec<_>>(),
    );
}
