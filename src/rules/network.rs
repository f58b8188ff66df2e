//! Gathers the hosts and the Unix sockets that the sandbox may reach.

use std::cell::LazyCell;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::builder::Builder;
use super::claude_state::editor_ports;
use super::layers::Layers;
use super::trust::Trust;
use super::workspace::is_admitted;
use crate::base::denial::BUILT_IN;
use crate::base::domain;
use crate::base::environment::Environment;
use crate::base::resolve::Found;
use crate::claude::rule::{Form, host_of};
use crate::claude::settings::Settings;
use crate::claude::source::Source;
use crate::policy::hosts::Hosts;
use crate::policy::rule::Origin;
use crate::policy::ruling::{List, Ruling, Status, Subject};
use crate::state::hosts;

/// Services that run commands for whoever connects, by a part of their socket's path.
const WAYS_OUT: [(&str, &str); 13] = [
    ("docker", "start a container with the whole disk in it"),
    ("podman", "start a container with your files in it"),
    ("containerd", "start a container with the whole disk in it"),
    ("lxd", "start a container with the whole disk in it"),
    ("libvirt", "start a machine with the whole disk in it"),
    ("/bus", "have D-Bus start programs outside"),
    ("dbus", "have D-Bus start programs outside"),
    ("systemd", "have systemd start programs outside"),
    ("tmux", "type into your other terminals"),
    ("/screen", "type into your other terminals"),
    (".X11-unix", "read and type into your other windows"),
    (
        "cc-daemon",
        "have Claude Code's background service run commands outside",
    ),
    ("_interop", "start Windows programs"),
];

pub struct Network {
    pub hosts: Hosts,
    /// What the launched agent cannot work without.
    agent_hosts: Vec<String>,
}

impl Network {
    pub fn new(
        environment: &Environment,
        workspace: &Path,
        settings: &Settings,
        layers: &Layers,
        agent_hosts: Vec<String>,
    ) -> Result<Self> {
        let mut hosts = Hosts::new(layers.last(|layer| layer.config.net).unwrap_or_default());
        hosts.set_upstream(&|name| {
            settings
                .own_variable(name)
                .or(environment.var(name))
                .map(str::to_owned)
        });
        for host in &agent_hosts {
            hosts.allow(host, "Claude Code's own host", BUILT_IN)?;
        }
        for (layer, host) in layers.items(|config| &config.allow_hosts) {
            hosts.allow(host, host, &layer.source("--allow-host"))?;
        }
        if layers.any(|config| config.ide) {
            for port in editor_ports(settings) {
                hosts.allow(
                    &format!("localhost:{port}"),
                    "an open editor",
                    "profile ide",
                )?;
            }
        }
        hosts.set_remembered(&hosts::Remembered::of(environment, workspace).read()?)?;
        Ok(Self { hosts, agent_hosts })
    }

    pub fn deny(
        &mut self,
        pattern: &str,
        rule: &str,
        origin: &Origin,
        list: List,
        may_be_exempt: bool,
    ) -> Ruling {
        let covers = |needed: &String| domain::matches(pattern, host_of(needed));
        if may_be_exempt && self.agent_hosts.iter().any(covers) {
            let reason = "it covers a host without which Claude Code cannot run";
            return Ruling::new(rule, origin, list, Status::ClaudeOnly, reason);
        }
        match self.hosts.deny(pattern, rule, &origin.to_string()) {
            Ok(()) => Ruling {
                subject: Subject::Host(pattern.to_owned()),
                ..Ruling::new(
                    rule,
                    origin,
                    list,
                    Status::Enforced,
                    "no process can reach a matching host",
                )
            },
            Err(error) => Ruling::new(
                rule,
                origin,
                list,
                Status::NoEffect,
                error.root_cause().to_string(),
            ),
        }
    }

    pub fn allow_from(
        &mut self,
        source: &Source,
        settings: &Settings,
        trust: &Trust,
        rulings: &mut Vec<Ruling>,
    ) {
        let lock = LazyCell::new(|| settings.host_lock(source.scope));
        let fetches = source.allow.iter().filter_map(|rule| match &rule.form {
            Form::Domain(host) => Some((host, &rule.text, &rule.origin, List::Allow)),
            _ => None,
        });
        let listed = source.allowed_domains.iter();
        let listed = listed.map(|entry| {
            (
                &entry.text,
                &entry.text,
                &entry.origin,
                List::AllowedDomains,
            )
        });
        for (pattern, rule, origin, list) in fetches.chain(listed) {
            let ruling =
                |status, reason: &str| Ruling::new(rule, origin, list, status, reason.to_owned());
            rulings.push(if let Some(lock) = *lock {
                ruling(Status::ClaudeOnly, lock)
            } else if !trust.admits_from(origin, &list.to_string(), rule) {
                ruling(
                    Status::ClaudeOnly,
                    "a project's file opens no host until `permbox trust`",
                )
            } else {
                match self.hosts.allow(pattern, rule, &origin.to_string()) {
                    Ok(()) => ruling(Status::Enforced, "every process can reach a matching host"),
                    Err(error) => ruling(Status::ClaudeOnly, &error.root_cause().to_string()),
                }
            });
        }
    }
}

impl Builder<'_> {
    /// The sockets, or folders of sockets, that may be connected to.
    pub fn allowed_sockets(
        &mut self,
        settings: &Settings,
        layers: &Layers,
        trust: &Trust,
    ) -> Vec<PathBuf> {
        let mut asked = Vec::new();
        for entry in settings
            .sources
            .iter()
            .flat_map(|source| &source.allowed_sockets)
        {
            if entry.segments.is_empty() && is_admitted(trust, "allowUnixSockets", entry) {
                asked.push((entry.base.clone(), entry.origin.to_string()));
            }
        }
        for (layer, written) in layers.items(|config| &config.allow_sockets) {
            let source = layer.source("--allow-socket").to_string();
            asked.extend(
                layer
                    .path(written, self.environment)
                    .map(|path| (path, source)),
            );
        }
        let mut sockets = Vec::new();
        for (path, source) in asked {
            let target = self.disk.resolve(&path);
            if !self.is_sound(&target, Some(&source)) {
                continue;
            }
            let text = target.path.to_string_lossy();
            let known = WAYS_OUT.iter().find(|(part, _)| text.contains(part));
            let any =
                (target.found == Found::Folder).then_some("use every service with a socket there");
            if let Some(danger) = known.map(|(_, danger)| *danger).or(any) {
                self.notes.push(format!(
                    "warning: {text} ({source}) can be a way out of the sandbox: any program inside can {danger}"
                ));
            }
            sockets.push(target.path);
        }
        sockets
    }
}
