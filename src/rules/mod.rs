//! Reads everything that a policy is made from, and puts it together in the order that it depends on.

mod builder;
mod claude_state;
mod credential_stores;
mod deny;
pub mod exemptions;
mod file_kinds;
mod git;
pub mod layers;
pub mod loaded;
mod named_files;
mod network;
pub mod placement;
mod protect;
mod removed_rules;
mod shadowing;
#[cfg(test)]
mod tests;
mod toolchains;
pub mod trust;
mod user_setup;
pub mod variables;
pub mod workspace;

use std::ffi::OsString;
use std::io::IsTerminal;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};

use self::builder::Builder;
use self::deny::Judge;
use self::layers::Layers;
use self::loaded::{LoadedPolicy, RunOptions};
use self::network::Network;
use self::trust::{Request, Trust};
use self::variables::{Variables, agent_prefixes};
use self::workspace::find_workspace;
use crate::base::environment::Environment;
use crate::base::path::base_name;
use crate::base::text::shell_word;
use crate::claude::hosts::agent_hosts;
use crate::claude::invocation::Invocation;
use crate::claude::managed::{MANAGED_DIR, Managed};
use crate::claude::settings::Settings;
use crate::git::repository::Repository;
use crate::policy::Policy;
use crate::policy::ruling::{List, Ruling};
use crate::state::config::Config;
use crate::state::trust::TrustRecord;

/// The policy for `command`. `run_dir` is the run's own temp folder, if there is to be a run.
pub fn load(
    environment: &Environment,
    flags: Config,
    command: &[OsString],
    run_dir: Option<&Path>,
) -> Result<LoadedPolicy> {
    load_with_managed(environment, flags, command, run_dir, Managed::default())
}

/// As [`load`], with managed settings from `managed`.
pub fn load_with_managed<'a>(
    environment: &Environment,
    flags: Config,
    command: &[OsString],
    run_dir: Option<&Path>,
    managed: impl Into<Managed<'a>>,
) -> Result<LoadedPolicy> {
    let (workspace, repository) = find_workspace(environment)?;
    let mut invocation = Invocation::read(command, environment)?;
    if let Some(invocation) = &mut invocation {
        invocation.print |= invocation.starts_session && !std::io::stdout().is_terminal();
    }
    let mut settings = Settings::load(
        environment,
        invocation.as_ref(),
        repository.as_ref(),
        managed,
    )?;
    let mut layers = Layers::of_user(environment, &workspace)?;
    let from_flags = Layers::of_flags(environment, &workspace, flags.clone())?;
    let blanket = [&layers, &from_flags]
        .iter()
        .any(|layers| layers.any(|config| config.trust_project));
    let trust = Trust::new(TrustRecord::of(environment, &workspace), blanket);
    trust.keep_removed_rules(&mut settings, repository.as_ref())?;
    layers.add_project(environment, &workspace, &trust)?;
    layers.append(from_flags);
    for source in &settings.unread {
        ensure!(
            run_dir.is_none() || layers.any(|config| config.best_effort),
            "cannot read {source}, so their deny rules would not be held.\n\
             Give those rules with --deny and add --best-effort, or ask the administrator to move them to {MANAGED_DIR}."
        );
        settings.notes.push(format!("not held: {source}"));
    }

    let is_claude = invocation.is_some() || layers.any(|config| config.claude_state);
    let program = invocation
        .as_ref()
        .map_or(0, |invocation| invocation.program);
    let launched: Vec<_> = command
        .iter()
        .take(1)
        .chain(command.get(program).filter(|_| program > 0))
        .collect();
    let mut builder = Builder::new(environment, &workspace);
    let inputs = Inputs {
        repository: repository.as_ref(),
        settings: &settings,
        layers: &layers,
        trust: &trust,
        launched: &launched,
        is_claude,
        run_dir,
    };
    inputs.grant(&mut builder)?;
    let mut user_git = builder.read_git_config(inputs.repository, Some(&trust))?;
    let git_excludes = std::mem::take(&mut user_git.exclude_files);
    builder.protect_names(inputs.repository);
    builder.protect_own_files(&settings, &layers);
    // Claude Code would go on without the hooks and rules that it cannot read.
    let project_dir = settings.project_dir.to_string_lossy();
    ensure!(
        settings.project_dir == environment.cwd
            || builder
                .matcher
                .access(&settings.project_dir, true)
                .reach
                .is_open(),
        "--project-config-root names {project_dir}, which the sandbox cannot read; add --read {}",
        shell_word(&project_dir)
    );
    let sockets = builder.allowed_sockets(&settings, &layers, &trust);

    let lookup = |name: &str| inputs.agent_variable(environment, name);
    let (hosts, prefixes) = match is_claude {
        true => (agent_hosts(&lookup), agent_prefixes(&lookup)),
        false => Default::default(),
    };
    let mut network = Network::new(environment, &workspace, &settings, &layers, hosts)?;
    let names = launched
        .iter()
        .map(|word| base_name(&word.to_string_lossy()).to_owned());
    let judge = Judge {
        builder: &mut builder,
        network: &mut network,
        settings: &settings,
        layers: &layers,
        trust: &trust,
        launched: names
            .chain(is_claude.then(|| "claude".to_owned()))
            .collect(),
        is_claude,
        rulings: Vec::new(),
    };
    let rulings = judge.run()?;
    builder.keep_git_identity(user_git, run_dir);
    builder.grant_npmrc(run_dir);
    let needs = builder.follow_setup(&settings, invocation.as_ref(), &trust, is_claude);

    let variables = Variables::new(
        environment,
        &settings,
        &layers,
        &prefixes,
        builder.variables,
    )?;
    let requests = trust.into_requests()?;
    let mut notes = builder.notes;
    notes.extend(
        settings
            .notes
            .iter()
            .cloned()
            .chain(open_hosts_notes(&rulings))
            .chain(untrusted_note(&requests)),
    );
    let shared = Arc::new(Policy {
        home: environment.home.clone(),
        git_dir: repository.as_ref().map(|found| found.common_dir.clone()),
        grants: builder.grants,
        floor: builder.floor,
        sockets,
        published_ports: layers
            .items(|config| &config.publish)
            .map(|(_, port)| *port)
            .collect(),
        pinned: builder.pinned,
        substitutes: builder.substitutes,
        rulings,
        matcher: builder.matcher,
        later: Default::default(),
        workspace: workspace.clone(),
    });
    let mut policy = LoadedPolicy {
        shared,
        flags,
        command: command.to_vec(),
        run_dir: run_dir.map(Path::to_owned),
        run: run_options(environment, &layers),
        has_exemptions: !layers.any(|config| config.no_exemptions),
        hosts: network.hosts,
        notes,
        profiles: layers.profiles,
        requests,
        git_excludes,
        withheld: variables.withheld,
        handed_files: builder.handed_files,
        variables: variables.passed,
        repository,
        settings,
        invocation,
    };
    policy.notes.extend(policy.variable_notes());
    policy.check_setup(&needs, run_dir.is_some())
}

struct Inputs<'a> {
    repository: Option<&'a Repository>,
    settings: &'a Settings,
    layers: &'a Layers,
    trust: &'a Trust<'a>,
    launched: &'a [&'a OsString],
    is_claude: bool,
    run_dir: Option<&'a Path>,
}

impl Inputs<'_> {
    fn grant(&self, builder: &mut Builder) -> Result<()> {
        let mut requests =
            builder.writable_requests(self.repository, self.settings, self.layers, self.trust);
        let private_caches = self.layers.any(|config| config.private_caches);
        if !private_caches {
            requests.extend(builder.cache_requests());
        }
        if self.is_claude {
            requests.extend(builder.agent_cache_request());
        }
        builder.grant_first(requests);
        if private_caches {
            builder.make_caches_private(self.run_dir);
        }
        // Headless Chromium makes its throw-away profile next to the user's, which stays closed.
        builder.variables.extend(
            self.run_dir
                .map(|run_dir| ("CHROME_CONFIG_HOME".to_owned(), run_dir.join("chrome"))),
        );
        builder.grant_system(self.run_dir);
        builder.grant_readable(self.settings, self.layers, self.trust)?;
        builder.close_home();
        builder.close_credential_stores(self.settings);
        builder.grant_toolchains_of(builder.environment);
        builder.grant_tool_configs_of(builder.environment);
        for word in self.launched {
            builder.grant_program(word);
        }
        if self.is_claude {
            let with_ide = self.layers.any(|config| config.ide);
            builder.grant_agent_state(self.settings, self.repository, with_ide)?;
        }
        Ok(())
    }

    /// A variable as Claude Code will see it, leaving out what an untrusted project sets.
    fn agent_variable(&self, environment: &Environment, name: &str) -> Option<String> {
        let from_settings = self.settings.loaded().find_map(|source| {
            let value = source.variable(name)?;
            let is_admitted = !source.scope.is_project()
                || self
                    .trust
                    .admits(&source.name, "env", &format!("{name}={value}"));
            is_admitted.then_some(value)
        });
        from_settings.or(environment.var(name)).map(str::to_owned)
    }
}

/// With the built-in sandbox off, nothing else applies these rules.
fn open_hosts_notes(rulings: &[Ruling]) -> impl Iterator<Item = String> {
    let is_open = |ruling: &&Ruling| ruling.list == List::DeniedDomains && !ruling.status.is_held();
    let note = |ruling: &Ruling| {
        format!(
            "{}: {} is not closed: {}",
            ruling.origin, ruling.rule, ruling.reason
        )
    };
    rulings.iter().filter(is_open).take(3).map(note)
}

fn untrusted_note(requests: &[Request]) -> Option<String> {
    let mut ignored = requests.iter().filter(|request| !request.trusted);
    let first = &ignored.next()?.widening;
    let others = match ignored.count() {
        0 => String::new(),
        count => format!(" and {count} more"),
    };
    Some(format!(
        "ignored until you run `permbox trust`: {} {} ({}){others}",
        first.key, first.value, first.file
    ))
}

fn run_options(environment: &Environment, layers: &Layers) -> RunOptions {
    RunOptions {
        no_namespaces: layers.any(|config| config.no_namespaces),
        best_effort: layers.any(|config| config.best_effort),
        fail_on_denial: layers.any(|config| config.fail_on_denial),
        quiet: layers.any(|config| config.quiet),
        log: layers.last(|layer| layer.path(layer.config.log.as_ref()?, environment)),
        expected_denials: layers
            .items(|config| &config.expected_denials)
            .map(|(_, text)| text.clone())
            .collect(),
    }
}
