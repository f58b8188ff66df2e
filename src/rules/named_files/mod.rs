//! The files that a command line names, and those that its scripts name in turn. Nothing is run,
//! so a path that a script works out in an unusual way is not found.

pub mod expansion;
mod languages;

use std::fs::OpenOptions;
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use rustc_hash::{FxHashMap, FxHashSet};

use self::expansion::UNKNOWN;
use self::languages::Language;
use super::builder::Builder;
use super::exemptions::INSTALL_FOLDERS;
use crate::base::path::{base_name, is_within};
use crate::base::resolve::{Found, Resolved};
use crate::base::shell;
use crate::base::text::{listed, matches_pieces};

const MAX_SCRIPTS: usize = 400;
const MAX_SCRIPT_BYTES: u64 = 256 << 10;
const MAX_DEPTH: usize = 32;
const MAX_FOLDERS: usize = 8;

/// Programs here are readable, and need nothing from the home directory.
const SYSTEM: [&str; 4] = ["/usr", "/bin", "/sbin", "/nix"];
const BUILTINS: &str =
    ": [ break continue echo exit false printf pwd read return set shift test trap true unset";
/// Each runs the program or script that follows its own options and verbs.
const RUNNERS: &str = "uv poetry pipenv pdm npx pnpm npm yarn bunx bundle mise";
const RUNNER_VERBS: &str = "run exec x";
const FOLDER_OPTIONS: &str = "--directory --project --prefix --cwd --dir -C";
const VALUE_OPTIONS: &str = "--with --python --package --env-file --extra --group -X -W -o";
const READERS: &str = "cat head tail jq yq";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Usage {
    /// A program, a script, or a module that is imported.
    Run,
    /// Read by a shell's `source`. Such a file often only sets variables.
    Source,
    /// A file or folder that Claude Code itself obeys.
    Load,
    Read,
    /// An argument that is a path. The command may not open it at all.
    Mention,
    Write,
    /// Installed packages, or the manifest that goes with them.
    Packages,
    /// A folder in which Python looks for modules before it looks in its own library.
    ModuleFolder,
    /// Where Python looks for one module, without an extension.
    Module,
    /// A script that runs something which could not be followed.
    Unclear,
}

pub struct Named {
    /// The last name of a path that is written may hold [`UNKNOWN`].
    pub target: Resolved,
    pub usage: Usage,
    /// Named by the command line itself, not by a script.
    pub is_direct: bool,
    /// Found through a script that the sandbox or a repository may have written.
    pub is_planted: bool,
}

/// What a shell knows while it reads a line.
#[derive(Clone, Default)]
pub struct Context {
    pub variables: FxHashMap<String, String>,
    /// The start directory, then each target of a `cd`. Which one is current is not tracked.
    folders: Vec<PathBuf>,
    /// Where the Python program that is being read finds its modules.
    module_folders: Vec<PathBuf>,
    script: Option<PathBuf>,
    pub is_planted: bool,
}

impl Context {
    pub fn new(start: &Path) -> Self {
        Self {
            folders: vec![start.to_owned()],
            ..Self::default()
        }
    }
}

pub struct Scanner<'a, 'b> {
    builder: &'a mut Builder<'b>,
    pub files: Vec<Named>,
    /// The words of each program that is started.
    pub programs: Vec<Vec<String>>,
    seen: FxHashSet<(PathBuf, Usage, bool)>,
    /// The folders that were searched for packages.
    searched: FxHashSet<PathBuf>,
    scripts: usize,
    depth: usize,
}

/// Whether a package manager owns the file, and so must be able to replace it.
pub fn is_installed(target: &Resolved) -> bool {
    let is_install_folder =
        |name| INSTALL_FOLDERS.contains(&name) || listed(".venv venv vendor", name);
    let mut paths = target.links.iter().chain([&target.path]);
    paths.any(|path| {
        let mut names = path.iter().filter_map(|name| name.to_str());
        names.any(is_install_folder) || virtual_environment(path).is_some()
    })
}

fn virtual_environment(program: &Path) -> Option<&Path> {
    let top = program
        .parent()
        .filter(|at| at.ends_with("bin"))?
        .parent()?;
    top.join("pyvenv.cfg").exists().then_some(top)
}

/// The start of a text file. `None` for a compiled program, or for what is no regular file.
pub fn read_text(path: &Path) -> Option<String> {
    path.is_file().then_some(())?;
    let mut options = OpenOptions::new();
    let options = options.read(true).custom_flags(libc::O_NONBLOCK);
    let (file, mut bytes) = (options.open(path).ok()?, Vec::new());
    for length in [256, MAX_SCRIPT_BYTES] {
        (&file).take(length).read_to_end(&mut bytes).ok()?;
        (!bytes[..bytes.len().min(256)].contains(&0)).then_some(())?;
    }
    let text = String::from_utf8_lossy_owned(bytes);
    Some(text.trim_prefix('\u{feff}').to_owned())
}

impl<'a, 'b> Scanner<'a, 'b> {
    pub fn new(builder: &'a mut Builder<'b>) -> Self {
        Self {
            builder,
            files: Vec::new(),
            programs: Vec::new(),
            seen: FxHashSet::default(),
            searched: FxHashSet::default(),
            scripts: 0,
            depth: 0,
        }
    }

    /// A shell line, or a whole shell script.
    pub fn line(&mut self, text: &str, context: &mut Context) {
        let text = Self::with_loop_variables(text);
        let commands = match shell::parse(&text) {
            Ok(script) => script.commands,
            // Another shell's syntax in one place must not hide the rest.
            Err(_) => (text.lines().filter_map(|line| shell::parse(line).ok()))
                .flat_map(|script| script.commands)
                .collect(),
        };
        for command in commands {
            self.command(&command, context);
        }
    }

    /// A program and its arguments, not yet expanded.
    pub fn exec(&mut self, words: Vec<String>, context: &mut Context) {
        let command = shell::Command {
            words,
            ..shell::Command::default()
        };
        self.command(&command, context);
    }

    fn command(&mut self, command: &shell::Command, context: &mut Context) {
        for assignment in &command.assignments {
            self.assign(&expansion::unquoted(assignment), context);
        }
        for redirect in &command.redirects {
            let usage = match redirect.writes {
                true => Usage::Write,
                false => Usage::Read,
            };
            self.data(&self.expand(&redirect.target, context), usage, context);
        }
        match command.unwrapped() {
            [first, rest @ ..] if listed("export local readonly declare", first) => {
                rest.iter().for_each(|word| self.assign(word, context));
            }
            words => {
                let words: Vec<_> = words.iter().map(|w| self.expand(w, context)).collect();
                self.nested(context, |scanner, context| scanner.program(&words, context));
            }
        }
    }

    fn nested(&mut self, context: &mut Context, inner: impl FnOnce(&mut Self, &mut Context)) {
        if self.depth < MAX_DEPTH {
            self.depth += 1;
            inner(self, context);
            self.depth -= 1;
        } else {
            self.give_up(context);
        }
    }

    fn give_up(&mut self, context: &Context) {
        if let Some(script) = &context.script {
            self.note(script, Usage::Unclear, context);
        }
    }

    fn program(&mut self, words: &[String], context: &mut Context) {
        let [first, rest @ ..] = words else { return };
        match (first.as_str(), rest) {
            ("cd" | "pushd", [.., folder]) => return self.enter(folder, context),
            ("." | "source", [file, ..]) => {
                return self.script(file, Usage::Source, Some(Language::Shell), context);
            }
            ("eval", _) => return self.line(&rest.join(" "), context),
            (name, _) if listed(BUILTINS, name) => return,
            _ => {}
        }
        self.programs.push(words.to_vec());
        if first.contains('/') {
            self.script(first, Usage::Run, None, &mut with_arguments(context, rest));
        } else if let Some(path) = self.which(first, context) {
            self.follow(&path, Usage::Run, None, &mut with_arguments(context, rest));
        }
        let name = base_name(first);
        match Language::of_interpreter(name) {
            Some(language) => self.interpreter(language, rest, &mut context.clone()),
            None if listed(RUNNERS, name) => self.runner(rest, &mut context.clone()),
            None => self.arguments(name, rest, context),
        }
    }

    fn which(&mut self, name: &str, context: &Context) -> Option<PathBuf> {
        let search_path = self.variable("PATH", context)?;
        let folders = search_path.split(':').filter(|at| !at.contains(UNKNOWN));
        let mut paths = folders.map(|folder| context.folders[0].join(folder).join(name));
        paths.find(|path| self.found(path) == Found::Program)
    }

    fn found(&mut self, path: &Path) -> Found {
        self.builder.disk.resolve(path).found
    }

    fn enter(&mut self, folder: &str, context: &mut Context) {
        for path in self.paths(folder, context) {
            let is_new = !context.folders.contains(&path) && context.folders.len() < MAX_FOLDERS;
            if is_new && self.found(&path) == Found::Folder {
                context.folders.push(path);
            }
        }
    }

    fn runner(&mut self, mut words: &[String], context: &mut Context) {
        while let [word, rest @ ..] = words {
            words = match rest {
                [folder, rest @ ..] if listed(FOLDER_OPTIONS, word) => {
                    self.enter(folder, context);
                    rest
                }
                [_, rest @ ..] if listed(VALUE_OPTIONS, word) => rest,
                _ if word.starts_with('-') || listed(RUNNER_VERBS, word) => rest,
                _ => break,
            };
        }
        let Some(first) = words.first() else { return };
        let mut words = words.to_vec();
        for folder in context.folders.clone() {
            self.packages(&folder, context);
            let installed =
                [".venv/bin", "node_modules/.bin"].map(|at| folder.join(at).join(first));
            if let Some(path) = (installed.iter()).find(|path| self.found(path) == Found::Program) {
                words[0] = path.to_string_lossy().into_owned();
            }
        }
        match Language::of_file(Path::new(first)) {
            Some(language) => self.interpreter(language, &words, context),
            // `npx @scope/name` names a package.
            None if words[0].starts_with('@') => self.arguments("", &words[1..], context),
            None => self.nested(context, |scanner, context| scanner.program(&words, context)),
        }
    }

    fn arguments(&mut self, program: &str, words: &[String], context: &mut Context) {
        let mut previous = "";
        for word in words {
            let value = word.split_once('=').filter(|_| word.starts_with('-'));
            let value = value.map_or(word.as_str(), |(_, value)| value);
            match (program, previous) {
                _ if value.is_empty() || value.starts_with('-') => {}
                ("awk" | "gawk" | "sed", "-f") | ("java", "-jar") => {
                    self.script(value, Usage::Run, Some(Language::Other), context);
                }
                ("tee", _) => self.data(value, Usage::Write, context),
                ("grep" | "rg", options) if options.starts_with('-') && options.ends_with('f') => {
                    self.data(value, Usage::Read, context);
                }
                _ if listed(READERS, program) => self.data(value, Usage::Read, context),
                _ => self.data(value, Usage::Mention, context),
            }
            previous = word;
        }
    }

    fn data(&mut self, word: &str, usage: Usage, context: &Context) {
        let is_device = word.starts_with("/dev/") || word.starts_with("/proc/");
        if is_device || usage != Usage::Write && word.contains(UNKNOWN) {
            return;
        }
        for path in self.paths(word, context) {
            let target = self.builder.disk.resolve(&path);
            // A guard script lists the very files that it keeps the model from.
            let own_folder = context.script.as_ref().and_then(|script| script.parent());
            let is_own = own_folder.is_none_or(|folder| {
                target.found != Found::Folder
                    && is_within(&target.path, folder)
                    && !self.builder.is_too_wide(folder)
            });
            let exists = target.found != Found::Missing;
            if usage == Usage::Write || exists && (usage != Usage::Mention || is_own) {
                self.note(&path, usage, context);
            }
        }
    }

    /// The existing paths that an expanded word can mean, or else the one from the start directory.
    fn paths(&mut self, word: &str, context: &Context) -> Vec<PathBuf> {
        let (folder, name) = word.rsplit_once('/').unwrap_or(("", word));
        if word.is_empty() || word.starts_with(UNKNOWN) || folder.contains(UNKNOWN) {
            return Vec::new();
        }
        let mut paths: Vec<_> = context.folders.iter().map(|at| at.join(word)).collect();
        paths.dedup();
        if name.contains('*') {
            let folders = paths
                .iter()
                .filter_map(|path| path.parent()?.read_dir().ok());
            let fits =
                |found: &str| !found.starts_with('.') && matches_pieces(name.split('*'), found);
            let entries = folders.flatten().flatten().take(MAX_SCRIPTS);
            let entries = entries.filter(|entry| fits(&entry.file_name().to_string_lossy()));
            return entries.map(|entry| entry.path()).collect();
        }
        paths.retain(|path| self.found(path) != Found::Missing);
        if paths.is_empty() {
            paths.push(context.folders[0].join(word));
        }
        paths
    }

    /// Returns the file, unless it was already known in this use.
    pub fn note(&mut self, path: &Path, usage: Usage, context: &Context) -> Option<Resolved> {
        let is_new = (self.seen).insert((path.to_owned(), usage, context.is_planted));
        let target = is_new.then(|| self.builder.disk.resolve(path))?;
        self.files.push(Named {
            target: target.clone(),
            usage,
            is_direct: context.script.is_none(),
            is_planted: context.is_planted,
        });
        Some(target)
    }

    fn script(
        &mut self,
        word: &str,
        usage: Usage,
        language: Option<Language>,
        context: &mut Context,
    ) {
        if word.contains(UNKNOWN) {
            return self.give_up(context);
        }
        for path in self.paths(word, context) {
            self.follow(&path, usage, language, context);
        }
    }

    /// Notes a file that is run, and reads it if it is a script.
    pub fn follow(
        &mut self,
        path: &Path,
        usage: Usage,
        language: Option<Language>,
        context: &mut Context,
    ) {
        if self.found(path) == Found::Folder {
            return;
        }
        let Some(target) = self.note(path, usage, context) else {
            return;
        };
        if let Some(top) = virtual_environment(path) {
            self.note(top, Usage::Packages, context);
        }
        let is_planted = self.builder.may_be_planted(&target.path);
        let is_system = SYSTEM.iter().any(|top| target.path.starts_with(top));
        if is_planted && is_installed(&target) || is_system && !is_planted {
            return;
        }
        let Some(text) = read_text(&target.path) else {
            return;
        };
        self.scripts += 1;
        if self.scripts > MAX_SCRIPTS {
            return self.give_up(context);
        }
        let mut inner = context.clone();
        // Whatever follows a planted script may depend on the variables that it set.
        inner.is_planted |= is_planted || !self.builder.is_sound(&target, None);
        inner.script = Some(target.path.clone());
        let names = match usage {
            Usage::Source => &["BASH_SOURCE"][..],
            _ => &["BASH_SOURCE", "0"],
        };
        for name in names {
            let path = path.to_string_lossy().into_owned();
            inner.variables.insert((*name).to_owned(), path);
        }
        let language = language.or_else(|| self.shebang(&text, &mut inner));
        let language = language.or(Language::of_file(&target.path));
        self.nested(&mut inner, |scanner, inner| match language {
            None | Some(Language::Shell) => scanner.line(&text, inner),
            Some(language) => scanner.code(language, &text, inner),
        });
        if usage == Usage::Source {
            inner.variables.remove("BASH_SOURCE");
            context.variables.extend(inner.variables);
            context.is_planted = inner.is_planted;
        }
    }

    /// Notes the interpreter that a `#!` line names, and returns its language.
    fn shebang(&mut self, text: &str, context: &mut Context) -> Option<Language> {
        let line = text.strip_prefix("#!")?.lines().next()?;
        let command = shell::Command {
            words: line.split_whitespace().map(str::to_owned).collect(),
            ..shell::Command::default()
        };
        let interpreter = &command.unwrapped().first().cloned()?;
        self.nested(context, |scanner, context| {
            scanner.program(std::slice::from_ref(interpreter), context);
        });
        let name = base_name(interpreter);
        let language = Language::of_interpreter(if name == "uv" { "python" } else { name });
        Some(language.unwrap_or(Language::Other))
    }
}

fn with_arguments(context: &Context, arguments: &[String]) -> Context {
    let mut inner = context.clone();
    inner.module_folders.clear();
    let numbered = (1..).map(|number: u32| number.to_string());
    inner
        .variables
        .extend(numbered.zip(arguments.iter().cloned()));
    inner
}
