//! Protects the workspace's files that a hook runs, and the names that would take the place of
//! a Python module or a system program.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::builder::Builder;
use super::named_files::{Context, Named, Scanner, Usage, is_installed, read_text};
use super::protect::{NAME, PARENT};
use crate::base::files;
use crate::base::path::is_within;
use crate::base::resolve::Found;
use crate::policy::access::Protected;
use crate::policy::matcher::Mark;
use crate::policy::path_pattern::fold;

const MAX_HOOKS: usize = 200;
const HOOK_FOLDERS: [&str; 2] = [".husky", ".githooks"];
/// Hook managers' files, and the key that holds a command line.
const HOOK_CONFIGS: [(&str, &str); 4] = [
    (".pre-commit-config.yaml", "entry:"),
    ("lefthook.yml", "run:"),
    (".lefthook.yml", "run:"),
    ("lefthook.yaml", "run:"),
];

/// The modules of Python's library that the commonly used ones import in turn.
const PYTHON_MODULES: &str = "argparse array ast asyncio base64 binascii bisect bz2 calendar collections \
    compression concurrent configparser contextlib contextvars copy copyreg csv ctypes dataclasses datetime \
    decimal difflib dis email enum fcntl fnmatch fractions functools getpass gettext glob grp gzip hashlib \
    heapq hmac html http importlib inspect ipaddress json keyword linecache locale logging lzma math \
    mimetypes msvcrt nt ntpath numbers opcode operator org pathlib pickle pkgutil platform pprint queue \
    quopri random re reprlib runpy select selectors shlex shutil signal sitecustomize socket sqlite3 \
    sre_compile sre_constants sre_parse ssl string struct subprocess sysconfig tempfile termios textwrap \
    threading token tokenize tomllib traceback types typing unicodedata urllib usercustomize uuid warnings \
    weakref winreg zipfile zlib annotationlib __future__ _bisect _blake2 _bz2 _collections_abc _colorize \
    _compat_pickle _compression _contextvars _csv _ctypes _datetime _decimal _hashlib _heapq _json _lzma \
    _opcode _opcode_metadata _pickle _posixsubprocess _py_warnings _queue _random _sha2 _sha512 _socket \
    _sqlite3 _ssl _strptime _struct _typing _uuid _weakrefset _winapi _wmi";

impl Builder<'_> {
    pub fn protect_named(&mut self, file: &Named) {
        let (target, path) = (&file.target, &file.target.path);
        match file.usage {
            Usage::Run | Usage::Source | Usage::Load if !is_installed(target) => {
                // A stricter protection must not be replaced by this one.
                let known = self.matcher.access(path, false).protected;
                let is_stricter = known
                    .is_some_and(|kind| !matches!(kind, Protected::Tracked | Protected::Parent));
                if is_stricter || is_within(self.workspace, path) {
                    return;
                }
                self.pin(target, Protected::Tracked);
                if let Ok(relative) = path.strip_prefix(self.workspace) {
                    self.pin_in_claude_worktrees(relative);
                }
            }
            // Outside, the hook would write through a symlink to wherever it leads.
            Usage::Write if self.is_untrusted(path) && target.found != Found::Folder => {
                self.matcher.mark_path(path, &[Mark::NoSymlinks]);
            }
            Usage::ModuleFolder if self.is_untrusted(path) && !is_installed(target) => {
                let access = self.matcher.access(&path.join("_wmi.py"), false);
                if access.protected.is_none() {
                    (PYTHON_MODULES.split_whitespace())
                        .for_each(|name| self.protect_module(path, name));
                }
            }
            Usage::Module if self.is_untrusted(path) && !is_installed(target) => {
                if let (Some(folder), Some(name)) = (path.parent(), path.file_name()) {
                    let name = fold(&name.to_string_lossy()).to_string();
                    self.protect_module(folder, &name);
                    // Python prefers a compiled copy that claims to be up to date.
                    let node = self.matcher.mark_path(folder, &[]);
                    let compiled = [
                        format!("__pycache__/{name}.*"),
                        format!("{name}/__pycache__/__init__.*"),
                    ];
                    for pattern in compiled {
                        self.matcher.mark_pattern(node, &pattern, &[NAME]);
                    }
                    self.matcher
                        .mark_pattern(node, "__pycache__", &[Mark::NoSymlinks]);
                }
            }
            _ => {}
        }
    }

    /// Protects every file in `folder` that `import name` would load.
    fn protect_module(&mut self, folder: &Path, name: &str) {
        let folder = self.matcher.mark_path(folder, &[]);
        for ending in [".py", ".pyc", ".so", ".*.so", "/__init__.*"] {
            self.matcher
                .mark_pattern(folder, &format!("{name}{ending}"), &[NAME]);
        }
        self.matcher.mark_pattern(folder, name, &[Mark::NoSymlinks]);
    }

    /// Protects what git's hooks, the hook managers and direnv run.
    pub fn protect_git_hook_scripts(&mut self) {
        let workspace = self.workspace;
        let mut folders = std::mem::take(&mut self.hook_folders);
        folders.extend(HOOK_FOLDERS.map(|name| workspace.join(name)));
        let mut files = Vec::new();
        for folder in BTreeSet::from_iter(folders) {
            let entries = files::entries(&folder).take(MAX_HOOKS);
            // No hook has a dot in its name, and every sample has one.
            let mut hooks = entries
                .filter(|entry| !entry.file_name().as_encoded_bytes().contains(&b'.'))
                .peekable();
            if hooks.peek().is_none() {
                continue;
            }
            // git runs a hook at the top of the working tree.
            let mut tops = folder.ancestors().take_while(|at| self.is_untrusted(at));
            let top = tops
                .find(|at| at.join(".git").exists())
                .unwrap_or(workspace);
            let mut scanner = Scanner::new(self);
            for hook in hooks {
                scanner.follow(&hook.path(), Usage::Run, None, &mut Context::new(top));
            }
            files.extend(scanner.files);
        }
        let mut scanner = Scanner::new(self);
        if let Some(text) = read_text(&workspace.join(".envrc")) {
            scanner.line(&text, &mut Context::new(workspace));
        }
        for (name, key) in HOOK_CONFIGS {
            let text = read_text(&workspace.join(name)).unwrap_or_default();
            let lines = text.lines().map(|line| line.trim().trim_prefix("- "));
            for line in lines.filter_map(|line| line.strip_prefix(key)) {
                let line = line.trim();
                let bare = ['"', '\'']
                    .into_iter()
                    .find_map(|quote| line.strip_circumfix(quote, quote));
                let line = bare.unwrap_or(line);
                scanner.line(line, &mut Context::new(workspace));
                // pre-commit's `language: script` names a file without a `./`.
                let first = workspace.join(line.split(' ').next().unwrap_or(line));
                if first.is_file() {
                    scanner.follow(&first, Usage::Run, None, &mut Context::new(workspace));
                }
            }
        }
        files.extend(scanner.files);
        files.iter().for_each(|file| self.protect_named(file));
    }

    /// In each writable folder on PATH, protects the names that now lead to a program further on.
    pub fn protect_system_names(&mut self) {
        let mut writable: Vec<(PathBuf, BTreeSet<_>)> = Vec::new();
        let mut seen = BTreeSet::new();
        let names_in = |folder: &Path| {
            let entries = files::entries(folder);
            entries.map(|entry| entry.file_name())
        };
        for folder in self.environment.search_path() {
            let target = self.disk.resolve(&folder);
            if !seen.insert(target.path.clone()) {
                continue;
            }
            if self.is_untrusted(&target.path) {
                // Otherwise a symlink or a renamed folder could take its place.
                let way = target.links.iter().chain([&target.path]);
                for above in way.flat_map(|path| path.ancestors()) {
                    if self.is_untrusted(above) {
                        self.matcher.mark_path(above, &[PARENT]);
                    }
                }
                let present = names_in(&target.path).collect();
                writable.push((target.path, present));
            } else if !writable.is_empty() && target.found == Found::Folder {
                let names: Vec<_> = names_in(&target.path).collect();
                for (folder, present) in &writable {
                    let is_venv = self.environment.path_var("VIRTUAL_ENV") == folder.parent();
                    let node = self.matcher.mark_path(folder, &[]);
                    for name in names.iter().filter(|name| !present.contains(*name)) {
                        // An activated environment that was deleted must be able to come back.
                        let name_text = name.to_string_lossy();
                        let stem =
                            name_text.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
                        if !(is_venv && matches!(stem, "python" | "pip")) {
                            let node = self.matcher.trie.add_path(node, Path::new(name));
                            self.matcher.mark(node, NAME);
                        }
                    }
                }
            }
        }
    }
}
