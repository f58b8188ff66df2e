//! Deny rules that people use as an ignore list. Enforced on every process they would break builds
//! and guard no secret, so they stay with Claude Code. `strict` and `--enforce` turn all of this off.

use crate::base::text::listed;
use crate::claude::rule::split_rule;
use crate::policy::command_pattern::{BashKind, BashPattern};
use crate::policy::path_pattern::{Anchor, PathPattern, Segment};
use crate::policy::rule::FileTool;

/// What `explain` says of the exemptions that hold within an enforced rule.
pub const EXEMPTIONS: [&str; 3] = [
    "wildcard names such as *.pem do not apply inside installed dependencies, toolchains, download caches and CA stores",
    "a template such as .env.example that only a wildcard matches is readable if git's index held its content at launch",
    "no rule closes the launched program, the run's temp folder or the state that Claude Code needs",
];

/// Below these, wildcard names and most protected names mean nothing.
pub const INSTALL_FOLDERS: [&str; 3] = ["node_modules", "site-packages", "dist-packages"];

pub const SYSTEM_INSTALL_FOLDERS: &str = "/usr/bin /usr/include /usr/lib /usr/lib64 /usr/share \
    /usr/local/lib /nix/store /etc/ssl/certs /etc/ssl/cert.pem /etc/pki/ca-trust \
    /etc/ca-certificates";

/// A rule on anything in one of these is aimed at dependencies.
const DEPENDENCY_FOLDERS: &str = "node_modules site-packages dist-packages bower_components .venv venv \
    .tox .nox .eggs .pnpm-store __pypackages__";

/// Only a rule on the folder as a whole is exempt: `build/secrets.json` is enforced.
const BUILD_FOLDERS: &str = "build dist out target obj vendor coverage htmlcov __pycache__ .build .cache \
    .gradle .next .nuxt .output .svelte-kit .parcel-cache .turbo .vite .yarn .pytest_cache .mypy_cache \
    .ruff_cache .hypothesis x.egg-info";

/// A rule that matches one of these, and none of [`SECRET_SAMPLES`], is aimed at compiled output.
const OUTPUT_SAMPLES: &str = "x.so x.o x.a x.dylib x.dll x.pyc x.pyo x.pyd x.class x$py.class x.jar \
    x.wasm x.whl x.egg x.rlib x.node x.min.js x.min.css x.js.map x.tsbuildinfo";

const LOCKFILES: &str = "package-lock.json npm-shrinkwrap.json yarn.lock pnpm-lock.yaml bun.lock bun.lockb \
    deno.lock cargo.lock poetry.lock uv.lock pdm.lock pipfile.lock gemfile.lock composer.lock go.sum \
    flake.lock mix.lock packages.lock.json gradle.lockfile";

const SECRET_SAMPLES: &str = ".env .env.local x.env x.pem x.key x.json x.yaml x.txt x.js \
    x.css id_rsa secrets credentials";

/// What git cannot read a repository without.
const GIT_INTERNALS: &str =
    "head config index objects refs packed-refs logs info modules worktrees";

/// Programs that builds, hooks and Claude Code itself run underneath.
const PLUMBING: &str = "sh bash dash zsh ksh fish env xargs python node perl ruby php java bun deno \
    rm rmdir cp mv ln mkdir touch chmod install cat ls find grep egrep rg sed awk head tail sort tr cut \
    tee wc echo printf test true sleep date uname dirname basename readlink mktemp which tar gzip \
    make cc gcc g++ clang ld ar as npx uvx";

/// Exempt as a whole, but a rule on one of its subcommands or options is enforced.
const DRIVERS: &str = "git";

fn matches_any(segment: &Segment, samples: &str) -> bool {
    match segment {
        Segment::Name(name) => listed(samples, name),
        Segment::Glob(glob) => samples.split(' ').any(|sample| glob.matches(sample)),
        Segment::AnyDepth => false,
    }
}

/// A glob counts only if it spells out the extension: `*.so` and `*.lock`, but not `*so` or `*lock*`.
fn is_aimed_at(segment: &Segment, samples: &str) -> bool {
    let Segment::Glob(glob) = segment else {
        return matches_any(segment, samples);
    };
    let needs_dot = |sample: &str| !glob.matches(&sample.replace('.', "_"));
    (samples.split(' ')).any(|sample| glob.matches(sample) && needs_dot(sample))
}

/// Why a rule on paths in the project stays with Claude Code, if it does.
pub fn for_path(tool: FileTool, pattern: &PathPattern) -> Option<&'static str> {
    let is_anything = |segment: &Segment| match segment {
        Segment::Glob(glob) => glob.matches(""),
        other => *other == Segment::AnyDepth,
    };
    let end = pattern.segments.iter().rposition(|s| !is_anything(s))?;
    let (last, segments) = (&pattern.segments[end], &pattern.segments[..=end]);
    let in_project = matches!(pattern.anchor, Anchor::Relative | Anchor::Source)
        || segments.contains(&Segment::AnyDepth);
    if !in_project || matches_any(last, SECRET_SAMPLES) {
        return None;
    }
    let position = |names| {
        let is_named = |s: &Segment| matches!(s, Segment::Name(name) if listed(names, name));
        segments.iter().position(is_named)
    };
    if position(DEPENDENCY_FOLDERS).is_some() || is_aimed_at(last, BUILD_FOLDERS) {
        return Some(
            "it is aimed at a dependency or build folder, which tools must read and write",
        );
    }
    if let Some(git) = position(".git") {
        let needed = segments.get(git + 1).is_none_or(|name| {
            matches_any(name, GIT_INTERNALS)
                && (tool == FileTool::Read || !matches_any(name, "config"))
        });
        return needed.then_some("it is aimed at .git, without which git cannot work");
    }
    if is_aimed_at(last, LOCKFILES) {
        return Some("it is aimed at a lockfile, which package managers must read and write");
    }
    let is_output = matches!(last, Segment::Glob(_)) && is_aimed_at(last, OUTPUT_SAMPLES);
    is_output.then_some("it is aimed at compiled output, which tools must read and write")
}

/// Why a rule on a program stays with Claude Code, if it does.
pub fn for_program(rule: &str, pattern: &BashPattern) -> Option<&'static str> {
    let program = pattern.program();
    let unversioned = program.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    let is_among = |list: &str| {
        let continues = |known: &str| pattern.name_is_open() && known.starts_with(program);
        list.split(' ')
            .any(|known| known == unversioned || continues(known))
    };
    // `rm -rf *` is any build's clean-up; `rm -rf /` and `chmod 777 *` name something in particular.
    let command = split_rule(rule).and_then(|(_, command)| command)?;
    let words = command.trim_end_matches(":*").split_whitespace();
    let is_general = command.contains('*')
        && (words.skip(1)).all(|word| word.starts_with(['-', '+']) || word.contains('*'));
    let is_exempt = is_among(PLUMBING) && is_general
        || is_among(DRIVERS) && pattern.kind() == BashKind::Program;
    is_exempt.then_some("builds, hooks or Claude Code itself run this program underneath")
}
