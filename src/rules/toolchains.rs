//! What toolchains need from the home directory: their installations, download caches and config.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use super::builder::{Builder, GrantRequest};
use super::trust::Trust;
use super::variables::holds_credential;
use super::workspace::too_wide;
use crate::base::environment::Environment;
use crate::base::files::read_bounded;
use crate::base::path::is_within;
use crate::base::resolve::Found;
use crate::base::text::listed;
use crate::claude::settings::Settings;
use crate::policy::access::{Protected, Reach};
use crate::policy::grant::Purpose;
use crate::policy::matcher::{Mark, Zone};
use crate::state::config::expand;

const MAX_CONFIG_BYTES: u64 = 256 << 10;

/// Version managers and tool installers whose shims and links lead away from PATH.
const TOOLCHAINS: &str = "$RUSTUP_HOME $CARGO_HOME/bin $CARGO_HOME/env $NVM_DIR $PYENV_ROOT \
    $ASDF_DATA_DIR $MISE_DATA_DIR $SDKMAN_DIR $PNPM_HOME $BUN_INSTALL/install/global ~/.volta \
    ~/.rbenv ~/.local/lib $XDG_DATA_HOME/fnm $XDG_DATA_HOME/pipx/venvs \
    $XDG_DATA_HOME/uv/python $XDG_DATA_HOME/uv/tools $UV_PYTHON_INSTALL_DIR $CONDA_PREFIX \
    $MAMBA_ROOT_PREFIX $VIRTUAL_ENV $JAVA_HOME $GOROOT $ANDROID_HOME";

/// Folders of the home directory that hold programs beside private things.
const MIXED_FOLDERS: [&str; 4] = [".local", ".local/share", ".config", ".cache"];

struct Cache {
    /// While this program is on PATH, a missing cache is made at launch.
    tool: &'static str,
    /// What moves the cache, also to make it private.
    variable: &'static str,
    default: &'static str,
    /// For a folder that also holds credentials, config or programs: the parts that are cache.
    /// Those that end in `/` are folders.
    parts: &'static str,
}

const fn cache(tool: &'static str, variable: &'static str, default: &'static str) -> Cache {
    Cache {
        tool,
        variable,
        default,
        parts: "./",
    }
}

const CACHES: [Cache; 18] = [
    cache("npm", "npm_config_cache", "~/.npm"),
    cache("", "npm_config_devdir", "$XDG_CACHE_HOME/node-gyp"),
    cache("pnpm", "pnpm_config_store_dir", "$PNPM_HOME/store"),
    cache("pnpm", "pnpm_config_cache_dir", "$XDG_CACHE_HOME/pnpm"),
    // The names that pnpm read up to version 10.
    cache("pnpm", "npm_config_store_dir", "$PNPM_HOME/store"),
    cache("pnpm", "npm_config_cache_dir", "$XDG_CACHE_HOME/pnpm"),
    cache("yarn", "YARN_CACHE_FOLDER", "$XDG_CACHE_HOME/yarn"),
    cache("", "COREPACK_HOME", "$XDG_CACHE_HOME/node/corepack"),
    cache("bun", "BUN_INSTALL_CACHE_DIR", "$BUN_INSTALL/install/cache"),
    cache(
        "",
        "PLAYWRIGHT_BROWSERS_PATH",
        "$XDG_CACHE_HOME/ms-playwright",
    ),
    cache("", "PIP_CACHE_DIR", "$XDG_CACHE_HOME/pip"),
    cache("uv", "UV_CACHE_DIR", "$XDG_CACHE_HOME/uv"),
    cache(
        "pre-commit",
        "PRE_COMMIT_HOME",
        "$XDG_CACHE_HOME/pre-commit",
    ),
    cache("go", "GOCACHE", "$XDG_CACHE_HOME/go-build"),
    Cache {
        parts: "pkg/mod/ pkg/sumdb",
        ..cache("go", "GOPATH", "$GOPATH")
    },
    Cache {
        parts: "registry/ git .package-cache .package-cache-mutate \
            .global-cache .global-cache-journal",
        ..cache("cargo", "CARGO_HOME", "$CARGO_HOME")
    },
    Cache {
        parts: "caches/ wrapper jdks native daemon workers notifications .tmp",
        ..cache("gradle", "GRADLE_USER_HOME", "$GRADLE_USER_HOME")
    },
    Cache {
        parts: "repository/ wrapper",
        ..cache("mvn", "", "~/.m2")
    },
];

/// Says where packages come from. Readable only while it holds no credential.
const TOOL_CONFIGS: &str = "$CARGO_HOME/config.toml $CARGO_HOME/config \
    $XDG_CONFIG_HOME/pip/pip.conf ~/.pip/pip.conf $PIP_CONFIG_FILE $XDG_CONFIG_HOME/uv/uv.toml \
    $XDG_CONFIG_HOME/go/env $XDG_CONFIG_HOME/pnpm/rc ~/.yarnrc ~/.condarc ~/.m2/settings.xml \
    $GRADLE_USER_HOME/gradle.properties";

const CA_VARIABLES: &str = "SSL_CERT_FILE SSL_CERT_DIR NODE_EXTRA_CA_CERTS \
    REQUESTS_CA_BUNDLE CURL_CA_BUNDLE GIT_SSL_CAINFO PIP_CERT AWS_CA_BUNDLE CARGO_HTTP_CAINFO";

impl Builder<'_> {
    pub fn expand(&self, written: &str) -> Option<PathBuf> {
        expand(written, &self.environment.cwd, self.environment)
    }

    pub fn is_too_wide(&self, folder: &Path) -> bool {
        let home = &self.environment.home;
        let is_mixed = |below: &Path| MIXED_FOLDERS.iter().any(|name| below.as_os_str() == *name);
        too_wide(folder, home).is_some()
            || is_within(home, folder)
            || folder.strip_prefix(home).is_ok_and(is_mixed)
    }

    fn cache_home(&self, cache: &Cache) -> Option<PathBuf> {
        let moved = |name: &str| self.environment.path_var(name).map(Path::to_owned);
        let moved = match cache.variable {
            "GOPATH" => None,
            name if name.starts_with("npm_") => moved(name).or_else(|| moved(&name.to_uppercase())),
            name => moved(name),
        };
        moved.or_else(|| self.expand(cache.default))
    }

    pub fn cache_requests(&mut self) -> Vec<GrantRequest> {
        let search_path = &self.search_path();
        let mut requests = Vec::with_capacity(32);
        // Caches of one tool are neighbours.
        let mut last_asked = ("", false);
        for cache in &CACHES {
            let Some(home) = self.cache_home(cache) else {
                continue;
            };
            let mut is_used = |builder: &Self| {
                if last_asked.0 != cache.tool {
                    last_asked = (cache.tool, builder.is_on_path(cache.tool, search_path));
                }
                last_asked.1
            };
            for part in cache.parts.split(' ') {
                let mut request = self.request(&home.join(part), true, Purpose::Cache);
                if self.is_too_wide(&request.target.path)
                    || is_within(self.workspace, &request.target.path)
                {
                    continue;
                }
                request.create =
                    request.target.found == Found::Missing && part.ends_with('/') && is_used(self);
                // Told nothing, pnpm finds its own folder closed and starts a store in the project.
                if cache.variable.ends_with("npm_config_store_dir")
                    && (request.create || request.target.found == Found::Folder)
                {
                    self.variables
                        .push((cache.variable.to_owned(), home.clone()));
                }
                requests.push(request);
            }
        }
        if let Some(modules) = self.environment.path_var("GOMODCACHE") {
            let request = self.request(modules, true, Purpose::Cache);
            requests.extend((!self.is_too_wide(&request.target.path)).then_some(request));
        }
        requests
    }

    fn is_on_path(&self, tool: &str, search_path: &[PathBuf]) -> bool {
        let has_it = |folder: &PathBuf| folder.join(tool).symlink_metadata().is_ok();
        !tool.is_empty() && search_path.iter().any(has_it)
    }

    /// Points every tool at an empty cache that ends with the run. Maven, which has no such variable, can only read its own.
    pub fn make_caches_private(&mut self, run_dir: Option<&Path>) {
        let Some(private) = run_dir.map(|run_dir| run_dir.join("cache")) else {
            return;
        };
        let variables = CACHES.iter().map(|cache| cache.variable);
        for variable in variables.chain(["GOMODCACHE", "XDG_CACHE_HOME"]) {
            if !variable.is_empty() {
                let folder = private.join(variable.to_lowercase());
                self.variables.push((variable.to_owned(), folder));
            }
        }
        let maven = self.environment.home.join(".m2/repository");
        self.grant_read(&maven, Purpose::Toolchain);
    }

    /// The distinct folders on PATH that exist, where they really are.
    fn search_path(&mut self) -> Vec<PathBuf> {
        let mut folders = Vec::new();
        for folder in self.environment.search_path() {
            let target = self.disk.resolve(&folder);
            if target.found == Found::Folder && !folders.contains(&target.path) {
                folders.push(target.path);
            }
        }
        folders
    }

    /// Paths in the settings' `env` blocks count as those in the environment do.
    pub fn grant_env_blocks(&mut self, settings: &Settings, trust: &Trust) {
        let names_path = |name: &str| {
            let mut written = TOOLCHAINS.split(' ').chain(TOOL_CONFIGS.split(' '));
            let is_start = |path: &str| path.split('/').next() == Some(&format!("${name}"));
            name == "PATH" || listed(CA_VARIABLES, name) || written.any(is_start)
        };
        let mut changed: Option<Environment> = None;
        for source in settings.loaded().rev() {
            for (name, value) in source.env.iter().filter(|(name, _)| names_path(name)) {
                let is_outside = |path: &str| {
                    path.starts_with('/') && !is_within(Path::new(path), self.workspace)
                        || path.contains("..")
                };
                let is_admitted = !source.scope.is_project()
                    || value.split(':').any(is_outside)
                        && trust.admits(&source.name, "env", &format!("{name}={value}"));
                if is_admitted {
                    let environment = changed.get_or_insert_with(|| self.environment.clone());
                    environment.vars.insert(name.into(), value.into());
                }
            }
        }
        if let Some(environment) = changed {
            self.grant_toolchains_of(&environment);
            self.grant_tool_configs_of(&environment);
        }
    }

    pub fn grant_toolchains_of(&mut self, environment: &Environment) {
        for written in TOOLCHAINS.split(' ') {
            if let Some(path) = expand(written, &environment.cwd, environment) {
                self.grant_installation(&path);
            }
        }
        for folder in environment.search_path() {
            self.grant_installation(&folder);
        }
        for variable in CA_VARIABLES.split(' ') {
            let Some(path) = environment.path_var(variable) else {
                continue;
            };
            let request = self.request(path, false, Purpose::Toolchain);
            if !self.is_too_wide(&request.target.path) && self.is_sound(&request.target, None) {
                let certificates = [Mark::Enter(Zone::Dependencies)];
                self.matcher.mark_path(&request.target.path, &certificates);
                self.grant(request);
            }
        }
    }

    /// The command's own file, and the installation that it belongs to.
    pub fn grant_program(&mut self, word: &OsStr) {
        let Some(program) = self.environment.which(word) else {
            return;
        };
        let target = self.disk.resolve(&program);
        if self.is_untrusted(&target.path) || !self.is_sound(&target, None) {
            return;
        }
        let ancestors = target.path.ancestors();
        let packages = ancestors.filter(|at| at.ends_with("node_modules")).last();
        let folder = packages.or(target.path.parent().filter(|at| at.ends_with("bin")));
        self.matcher.mark_path(&target.path, &[Mark::Essential]);
        folder.inspect(|folder| self.grant_installation(folder));
        if target.found != Found::Folder {
            self.grant_installation(&target.path);
        }
    }

    /// Grants `path`; for a `bin` folder with a `lib` beside it, the folder that holds both.
    fn grant_installation(&mut self, path: &Path) {
        let mut request = self.request(path, false, Purpose::Toolchain);
        let path = &request.target.path;
        let is_granted = || self.matcher.walk(path, true).reach().is_open();
        if request.target.found == Found::Missing || self.is_too_wide(path) || is_granted() {
            return;
        }
        let is_bin = ["bin", "sbin", "shims", "condabin"]
            .iter()
            .any(|name| path.ends_with(name));
        if let Some(prefix) = path.parent().filter(|top| is_bin && !self.is_too_wide(top)) {
            let mut has = |name| self.disk.resolve(&prefix.join(name)).found != Found::Missing;
            // With a .git it is somebody's project, which may hold secrets.
            if ["lib", "libexec", "versions"].into_iter().any(&mut has)
                && !has(".git")
                && !self.holds_untrusted(prefix)
            {
                request.target.path = prefix.to_owned();
            }
        }
        self.grant(request);
    }

    pub fn grant_tool_configs_of(&mut self, environment: &Environment) {
        let expand = |written| expand(written, &environment.cwd, environment);
        for path in TOOL_CONFIGS.split(' ').filter_map(expand) {
            self.grant_if_harmless(&path);
        }
    }

    /// Returns the text of a file that holds a credential, and so is not granted.
    fn grant_if_harmless(&mut self, path: &Path) -> Option<String> {
        let target = self.disk.resolve(path);
        self.pin(&target, Protected::Tracked);
        if target.found == Found::Missing {
            return None;
        }
        let content = read_bounded(&target.path, MAX_CONFIG_BYTES).ok()??;
        let text = String::from_utf8_lossy(&content);
        if text.lines().any(holds_credential) {
            return self.is_sound(&target, None).then(|| text.into_owned());
        }
        self.grant_read(path, Purpose::Dotfile);
        None
    }

    /// Registries and tokens share this file, so npm gets a copy without the tokens. Comes after the deny rules.
    pub fn grant_npmrc(&mut self, run_dir: Option<&Path>) {
        let chosen = ["NPM_CONFIG_USERCONFIG", "npm_config_userconfig"]
            .into_iter()
            .find_map(|name| Some((name, self.environment.path_var(name)?.to_owned())));
        let (variable, path) = chosen.unwrap_or((
            "NPM_CONFIG_USERCONFIG",
            self.environment.home.join(".npmrc"),
        ));
        let (Some(text), Some(run_dir)) = (self.grant_if_harmless(&path), run_dir) else {
            return;
        };
        let access = self.matcher.access(&self.disk.resolve(&path).path, false);
        if !access.read_denied && access.reach < Reach::Read {
            let kept = text
                .split_inclusive('\n')
                .filter(|line| !holds_credential(line));
            self.hand_over(run_dir, variable, "npmrc", kept.collect::<String>().into());
        }
    }

    /// Whether a rule that starts at `root` is aimed at a download cache.
    pub fn is_cache(&self, root: &Path) -> bool {
        let caches = self
            .grants
            .iter()
            .filter(|grant| grant.purpose == Purpose::Cache);
        let holds_one =
            |cache: &Path| is_within(cache, root) && !is_within(&self.environment.home, root);
        { caches }.any(|cache| {
            is_within(root, &cache.path) || holds_one(&cache.path) && !self.is_too_wide(root)
        }) || self
            .expand("$XDG_CACHE_HOME")
            .is_some_and(|all| all == root)
    }
}
