//! Gathers permbox's own settings: the user's config, the project's file, flags, and the profiles that they name.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use super::trust::Trust;
use crate::base::environment::Environment;
use crate::state::config::{Config, PROJECT_CONFIG, expand, only_tightens};

const USER_CONFIG: &str = "config.json";
const MAX_PROFILES: usize = 64;

const PROFILES: [(&str, &str); 10] = [
    ("default", include_str!("../../profiles/default.json")),
    ("strict", include_str!("../../profiles/strict.json")),
    ("ci", include_str!("../../profiles/ci.json")),
    ("readonly", include_str!("../../profiles/readonly.json")),
    ("claude", include_str!("../../profiles/claude.json")),
    ("ssh-agent", include_str!("../../profiles/ssh-agent.json")),
    ("gh", include_str!("../../profiles/gh.json")),
    ("ide", include_str!("../../profiles/ide.json")),
    ("clipboard", include_str!("../../profiles/clipboard.json")),
    ("gpu", include_str!("../../profiles/gpu.json")),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Author {
    /// The profile that is always on.
    Default,
    File,
    Flags,
}

pub struct Layer {
    pub config: Config,
    pub author: Author,
    name: Arc<str>,
    /// Where its relative paths start.
    pub start: PathBuf,
}

impl Layer {
    /// What to name as the source of a setting that has this flag.
    pub fn source(&self, flag: &str) -> Arc<str> {
        match self.author {
            Author::Flags => flag.into(),
            _ => self.name.clone(),
        }
    }

    /// `None` if it needs a variable that is not set.
    pub fn path(&self, written: &Path, environment: &Environment) -> Option<PathBuf> {
        // The shell has already filled in the variables of a flag.
        let is_final = self.author == Author::Flags && !written.starts_with("~");
        match written.to_str() {
            Some(text) if !is_final => expand(text, &self.start, environment),
            _ => Some(self.start.join(written)),
        }
    }
}

/// Lists add up and switches stay on. For single values the last layer wins.
#[derive(Default)]
pub struct Layers {
    all: Vec<Layer>,
    /// The names and descriptions of the profiles in use.
    pub profiles: Vec<(String, String)>,
    /// Profile files, which the sandbox must not rewrite for the next run.
    pub files: Vec<PathBuf>,
}

impl Layers {
    /// Starts with the default profile and the user's config.
    pub fn of_user(environment: &Environment, workspace: &Path) -> Result<Self> {
        let mut layers = Self::default();
        layers.add_profile("default", workspace, workspace, environment)?;
        layers.all[0].author = Author::Default;
        let file = environment.config_dir().join(USER_CONFIG);
        if let Some(mut config) = Config::read(&file)? {
            config.user = None;
            let folder = environment.config_dir();
            layers.add(file_layer(config, &file, workspace), &folder, environment)?;
            layers.files.push(file);
        }
        Ok(layers)
    }

    pub fn add_project(
        &mut self,
        environment: &Environment,
        workspace: &Path,
        trust: &Trust,
    ) -> Result<()> {
        for (file, start) in trust.inherited_configs()? {
            if let Some(config) = Config::read(&file)? {
                let config = admitted_part(&config, |_, _| false)?;
                self.add(file_layer(config, &file, start), start, environment)?;
            }
        }
        let file = workspace.join(PROJECT_CONFIG);
        let Some(config) = Config::read(&file)? else {
            return Ok(());
        };
        let name = file.to_string_lossy();
        ensure!(
            !config.trust_project,
            "{name}: a project cannot trust itself; remove `trustProject` and run `permbox trust`"
        );
        if let Some(profile) = config.profile.iter().find(|name| names_file(name)) {
            bail!("{name}: a project cannot name a profile file ({profile}); write its keys here");
        }
        let config = admitted_part(&config, |key, value| trust.admits(&name, key, value))?;
        self.add(file_layer(config, &file, workspace), workspace, environment)
    }

    pub fn of_flags(environment: &Environment, workspace: &Path, config: Config) -> Result<Self> {
        let mut layers = Self::default();
        for profile in config.profile.iter().filter(|name| *name != "default") {
            layers.add_profile(profile, &environment.cwd, workspace, environment)?;
        }
        layers.all.push(Layer {
            config,
            author: Author::Flags,
            name: "the command line".into(),
            start: environment.cwd.clone(),
        });
        Ok(layers)
    }

    pub fn append(&mut self, later: Self) {
        let is_new = |layer: &Layer| self.all.iter().all(|known| known.name != layer.name);
        let layers: Vec<_> = later.all.into_iter().filter(is_new).collect();
        self.all.extend(layers);
        for profile in later.profiles {
            if !self.profiles.contains(&profile) {
                self.profiles.push(profile);
            }
        }
        self.files.extend(later.files);
    }

    /// `folder` is where the profile files that the layer names are looked for.
    fn add(&mut self, layer: Layer, folder: &Path, environment: &Environment) -> Result<()> {
        ensure!(
            layer.config.user.is_none(),
            "{}: `user` works only in root's own {USER_CONFIG}; use --user",
            layer.name
        );
        for profile in &layer.config.profile {
            self.add_profile(profile, folder, &layer.start, environment)
                .with_context(|| format!("in {}", layer.name))?;
        }
        self.all.push(layer);
        Ok(())
    }

    fn add_profile(
        &mut self,
        name: &str,
        folder: &Path,
        workspace: &Path,
        environment: &Environment,
    ) -> Result<()> {
        if self.profiles.iter().any(|(known, _)| known == name) {
            return Ok(());
        }
        ensure!(
            self.profiles.len() < MAX_PROFILES,
            "more than {MAX_PROFILES} profiles are in use"
        );
        let source = format!("profile {name}");
        let (config, folder) = match built_in(name) {
            Some(config) => (config?, PathBuf::new()),
            None => {
                let file = match names_file(name) {
                    true => expand(name, folder, environment).unwrap_or_else(|| name.into()),
                    false => environment
                        .config_dir()
                        .join(format!("profiles/{name}.json")),
                };
                let config = Config::read(&file)?.with_context(|| {
                    format!(
                        "there is no {source}: {} does not exist, and the built-in ones are {}",
                        file.display(),
                        PROFILES.map(|(name, _)| name).join(", ")
                    )
                })?;
                let folder = file.parent().unwrap_or(&file).to_owned();
                self.files.push(file);
                (config, folder)
            }
        };
        let description = config.description.clone().unwrap_or_default();
        self.profiles.push((name.to_owned(), description));
        let layer = Layer {
            config,
            author: Author::File,
            name: source.into(),
            start: workspace.to_owned(),
        };
        self.add(layer, &folder, environment)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Layer> {
        self.all.iter()
    }

    pub fn any(&self, switch: impl Fn(&Config) -> bool) -> bool {
        self.all.iter().any(|layer| switch(&layer.config))
    }

    pub fn last<T>(&self, value: impl Fn(&Layer) -> Option<T>) -> Option<T> {
        self.all.iter().rev().find_map(value)
    }

    /// Every item of one list, each with its layer.
    pub fn items<'a, T: 'a>(
        &'a self,
        list: impl Fn(&'a Config) -> &'a Vec<T>,
    ) -> impl Iterator<Item = (&'a Layer, &'a T)> {
        self.all
            .iter()
            .flat_map(move |layer| list(&layer.config).iter().map(move |item| (layer, item)))
    }
}

/// Whom root's own config says to drop to.
pub fn configured_user(environment: &Environment) -> Result<Option<String>> {
    let config = Config::read(&environment.config_dir().join(USER_CONFIG))?;
    Ok(config.and_then(|config| config.user))
}

fn built_in(name: &str) -> Option<Result<Config>> {
    let (_, text) = PROFILES.iter().find(|(known, _)| *known == name)?;
    Some(serde_json::from_str(text).with_context(|| format!("in the built-in profile {name}")))
}

fn names_file(profile: &str) -> bool {
    profile.contains('/') || profile.ends_with(".json")
}

fn file_layer(config: Config, file: &Path, workspace: &Path) -> Layer {
    Layer {
        config,
        author: Author::File,
        name: file.to_string_lossy().into(),
        start: workspace.to_owned(),
    }
}

fn admitted_part(config: &Config, is_trusted: impl Fn(&str, &str) -> bool) -> Result<Config> {
    let mut keys: serde_json::Map<String, Value> =
        serde_json::from_value(serde_json::to_value(config)?)?;
    let admits = |key: &str, value: &Value| {
        let text = value
            .as_str()
            .map_or_else(|| value.to_string(), str::to_owned);
        only_tightens(key, value) || is_trusted(key, &text)
    };
    keys.retain(|key, value| match value {
        Value::Array(items) => {
            items.retain(|item| admits(key, item));
            true
        }
        single => admits(key, single),
    });
    Ok(serde_json::from_value(keys.into())?)
}
