//! What an interpreter runs, and the files that code other than shell names.

use std::path::{Path, PathBuf};

use super::expansion::UNKNOWN;
use super::{Context, Scanner, Usage, VALUE_OPTIONS, with_arguments};
use crate::base::resolve::Found;
use crate::base::text::listed;
use crate::rules::file_kinds::is_log;

/// What package managers keep beside or above a script.
const PACKAGES: &str = "node_modules package.json tsconfig.json deno.json .venv pyproject.toml uv.lock .python-version";
const MODULE_ENDINGS: &str = ".js .mjs .cjs .ts .json /index.js /index.ts .rb";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    Shell,
    Python,
    Other,
}

/// Each language with its interpreters and its extensions.
const LANGUAGES: [(Language, &str, &str); 3] = [
    (Language::Shell, "sh bash dash zsh ksh fish", "sh bash zsh"),
    (Language::Python, "python pypy", "py"),
    (
        Language::Other,
        "node nodejs deno bun tsx ts-node ruby perl php lua",
        "js mjs cjs ts mts rb pl php lua",
    ),
];

impl Language {
    pub fn of_interpreter(name: &str) -> Option<Self> {
        let name = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
        let known = LANGUAGES.iter().find(|(_, names, _)| listed(names, name));
        known.map(|(language, ..)| *language)
    }

    pub fn of_file(path: &Path) -> Option<Self> {
        let extension = path.extension()?.to_str()?;
        let known = LANGUAGES.iter().find(|(.., all)| listed(all, extension));
        known.map(|(language, ..)| *language)
    }
}

/// The quoted strings of a line, each also joined to the one before it, as `join("a", "b")` would.
fn literals(line: &str) -> Vec<String> {
    let (mut all, mut rest) = (Vec::<String>::new(), line);
    while let Some(start) = rest.find(['"', '\'', '`'])
        && let Some((text, after)) = rest[start + 1..].split_once(&rest[start..=start])
    {
        let continues = matches!(rest[..start].trim(), "," | "/");
        let joined = all.last().filter(|_| continues);
        let joined = joined.map(|before| format!("{before}/{text}"));
        all.push(text.to_owned());
        all.extend(joined.filter(|path| path.len() < 256));
        rest = after;
    }
    all.retain(|text| !text.is_empty() && !text.contains([' ', '*', '\\', UNKNOWN]));
    all
}

/// The dotted names that a Python statement may import.
fn python_imports(statement: &str) -> Vec<String> {
    let names = |list: &str| -> Vec<String> {
        let items = list.trim_matches(['(', ')', ' ']).split(',');
        let names = items.filter_map(|item| item.split_whitespace().next());
        names.map(str::to_owned).collect()
    };
    let statement = statement.trim().trim_prefix("try:").trim_start();
    let from = statement.strip_prefix("from ");
    let mut modules = match from.and_then(|rest| rest.split_once(" import")) {
        Some((package, list)) => {
            let dot = if package.ends_with('.') { "" } else { "." };
            let members = names(list).into_iter();
            let members = members.map(|name| format!("{package}{dot}{name}"));
            members.chain([package.to_owned()]).collect()
        }
        None => statement.strip_prefix("import ").map_or_default(names),
    };
    modules.retain(|name| (name.chars()).all(|c| c.is_alphanumeric() || "._".contains(c)));
    modules
}

impl Scanner<'_, '_> {
    pub fn interpreter(&mut self, language: Language, mut words: &[String], context: &mut Context) {
        while let [word, rest @ ..] = words {
            let is_short =
                |letter| word.starts_with('-') && !word.starts_with("--") && word.ends_with(letter);
            words = match (language, rest) {
                (Language::Shell, [line, ..]) if is_short('c') => return self.line(line, context),
                (Language::Python, [code, rest @ ..]) if is_short('c') || is_short('m') => {
                    let folders = context.folders.clone();
                    self.search_for_modules(&folders, context);
                    match is_short('c') {
                        true => self.code(language, code, context),
                        false => self.import(&format!("{code}.__main__"), context),
                    }
                    return self.arguments("", rest, context);
                }
                (Language::Other, [code, ..]) if listed("-e -p --eval", word) => {
                    return self.code(language, code, context);
                }
                (Language::Other, [module, rest @ ..]) if listed("-r --require --import", word) => {
                    self.require(&context.folders[0].join(module), context);
                    rest
                }
                (_, [_, rest @ ..]) if listed(VALUE_OPTIONS, word) => rest,
                _ if word.starts_with('-') || word == "run" => rest,
                _ => {
                    self.main_script(language, word, &mut with_arguments(context, rest));
                    return self.arguments("", rest, context);
                }
            };
        }
    }

    fn main_script(&mut self, language: Language, word: &str, context: &mut Context) {
        // `bun test` and `deno fmt` name no file.
        if language != Language::Other || word.contains(['/', '.']) {
            self.script(word, Usage::Run, Some(language), context);
        }
        if language == Language::Other && !word.contains(UNKNOWN) {
            for path in self.paths(word, context) {
                self.require(&path, context);
            }
        }
    }

    /// Notes what package managers installed for the code in `folder`.
    pub fn packages(&mut self, folder: &Path, context: &Context) {
        if self.builder.may_be_planted(folder) || !self.searched.insert(folder.to_owned()) {
            return;
        }
        for path in PACKAGES.split_whitespace().map(|name| folder.join(name)) {
            if self.found(&path) != Found::Missing {
                self.note(&path, Usage::Packages, context);
            }
        }
        if let Some(parent) = folder
            .parent()
            .filter(|_| !self.builder.is_too_wide(folder))
        {
            self.packages(parent, context);
        }
    }

    pub fn code(&mut self, language: Language, text: &str, context: &mut Context) {
        let script_folder = context.script.as_deref().and_then(Path::parent);
        let folder = script_folder.unwrap_or(&context.folders[0]).to_owned();
        self.packages(&folder, context);
        if language == Language::Python {
            self.add_module_folders(&folder, text, context);
        }
        // A minified bundle has no imports of its own files.
        let lines = text.lines().map(str::trim).filter(|line| line.len() < 1000);
        for line in lines.filter(|line| !line.starts_with('#') && !line.starts_with("//")) {
            if language == Language::Python {
                for module in line.split(';').flat_map(python_imports) {
                    self.import(&module, context);
                }
            }
            for literal in literals(line) {
                self.literal(&literal, line, &folder, context);
            }
        }
    }

    /// Guesses from the rest of its line what a string is for.
    fn literal(&mut self, literal: &str, line: &str, folder: &Path, context: &mut Context) {
        let code: String = line.split(['"', '\'']).step_by(2).collect();
        let code = code.to_lowercase();
        let has = |words: &str| words.split(' ').any(|word| code.contains(word));
        if has("require_relative") || has("require import from") && literal.starts_with('.') {
            return self.require(&folder.join(literal), context);
        }
        if !literal.contains(['.', '/']) {
            return;
        }
        let from_home = literal.starts_with("~/") || has("home") && !literal.starts_with('/');
        let path = match from_home {
            true => self
                .builder
                .environment
                .home
                .join(literal.trim_prefix("~/")),
            false => folder.join(literal.trim_prefix("${__dirname}/")),
        };
        let word = path.to_string_lossy();
        if has("subprocess spawn exec system") && Language::of_file(&path).is_some() {
            if self.found(&path) != Found::Missing {
                self.follow(&path, Usage::Run, None, context);
            }
        } else if has("open append log") && is_log(&path) {
            self.data(&word, Usage::Write, context);
        } else if has("open( .read( read_text( readfile") && self.found(&path) == Found::File {
            self.data(&word, Usage::Read, context);
        } else {
            self.data(&word, Usage::Mention, context);
        }
    }

    /// Follows a module whose extension may be left out.
    fn require(&mut self, path: &Path, context: &mut Context) {
        // TypeScript imports `x.ts` as `x.js`.
        let stem = path.to_string_lossy();
        let guesses = MODULE_ENDINGS.split(' ');
        let guesses =
            guesses.map(|ending| PathBuf::from(format!("{}{ending}", stem.trim_suffix(".js"))));
        let mut guesses = [path.to_owned()].into_iter().chain(guesses);
        let file = guesses.find(|path| matches!(self.found(path), Found::File | Found::Program));
        match file {
            Some(file) if file.extension().is_some_and(|kind| kind == "json") => {
                self.note(&file, Usage::Read, context);
            }
            Some(file) => self.follow(&file, Usage::Run, Some(Language::Other), context),
            None => {}
        }
    }

    fn add_module_folders(&mut self, folder: &Path, text: &str, context: &mut Context) {
        let mut folders = Vec::new();
        if context.module_folders.is_empty() {
            folders.push(folder.to_owned());
        }
        // A program in a virtual environment imports the project that the environment is in.
        if let Some(project) = folder
            .ancestors()
            .nth(2)
            .filter(|_| folder.ends_with(".venv/bin"))
        {
            folders.extend([project.to_owned(), project.join("src")]);
        }
        for line in text.lines().filter(|line| line.contains("sys.path")) {
            let levels = line.matches("parent").count() + line.matches("dirname").count();
            let above = folder
                .ancestors()
                .take(levels.max(1) + usize::from(line.contains("parents")));
            let start = above.last().unwrap_or(folder);
            let named = literals(line).pop().map(|name| self.expand(&name, context));
            folders.push(start.join(named.unwrap_or_default()));
        }
        self.search_for_modules(&folders, context);
    }

    fn search_for_modules(&mut self, folders: &[PathBuf], context: &mut Context) {
        let inherited = self.variable("PYTHONPATH", context).unwrap_or_default();
        let inherited = inherited
            .split(':')
            .filter(|at| !at.is_empty() && !at.contains(UNKNOWN));
        let inherited: Vec<_> = inherited.map(|at| context.folders[0].join(at)).collect();
        for folder in folders.iter().chain(&inherited) {
            if !context.module_folders.contains(folder)
                && context.module_folders.len() < super::MAX_FOLDERS
            {
                self.note(folder, Usage::ModuleFolder, context);
                context.module_folders.push(folder.clone());
            }
        }
    }

    fn import(&mut self, module: &str, context: &mut Context) {
        let names = module.trim_start_matches('.');
        let folders = match (module.len() - names.len(), &context.script) {
            (0, _) | (_, None) => context.module_folders.clone(),
            (dots, Some(script)) => script
                .ancestors()
                .nth(dots)
                .map(Path::to_owned)
                .into_iter()
                .collect(),
        };
        for mut path in folders {
            for name in names.split('.').filter(|name| !name.is_empty()) {
                path.push(name);
                self.note(&path, Usage::Module, context);
                for file in [path.with_extension("py"), path.join("__init__.py")] {
                    if self.found(&file) != Found::Missing {
                        self.follow(&file, Usage::Run, Some(Language::Python), context);
                    }
                }
                if self.found(&path) != Found::Folder {
                    break;
                }
            }
        }
    }
}
