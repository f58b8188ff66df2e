//! The workspace, and the paths that flags, config files and Claude Code's settings add to it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, ensure};

use super::builder::{Builder, GrantRequest};
use super::layers::{Author, Layer, Layers};
use super::trust::Trust;
use crate::base::environment::Environment;
use crate::base::path::is_within;
use crate::base::resolve::Found;
use crate::claude::settings::Settings;
use crate::claude::source::SandboxPath;
use crate::git::repository::Repository;
use crate::policy::access::{Reach, TEMP_ROOTS};
use crate::policy::grant::Purpose;
use crate::policy::matcher::Mark;
use crate::policy::path_pattern::fold;

/// The workspace's top folder, and the repository there.
pub fn find_workspace(environment: &Environment) -> Result<(PathBuf, Option<Repository>)> {
    let Environment { cwd, home, .. } = environment;
    // A repository of dotfiles must not turn the whole home directory into a workspace.
    let repository =
        Repository::discover_unverified(cwd).filter(|found| too_wide(&found.top, home).is_none());
    let workspace = repository.as_ref().map_or(cwd, |found| &found.top);
    if let Some(what) = too_wide(workspace, home) {
        anyhow::bail!(
            "cannot start in {}: it is {what}, and the start directory becomes writable; \
             change to a project's folder",
            workspace.display()
        );
    }
    Ok((workspace.clone(), repository))
}

/// Why `folder` is never granted unless the user names it.
pub fn too_wide(folder: &Path, home: &Path) -> Option<&'static str> {
    if folder.parent().is_none() {
        Some("the root of the file system")
    } else if folder == home {
        Some("the home directory")
    } else if TEMP_ROOTS.iter().any(|root| folder.as_os_str() == *root) {
        Some("every program's temp folder")
    } else {
        (folder == Path::new("/home")).then_some("the folder of all home directories")
    }
}

/// Whether the entry of `key` may widen the sandbox.
pub fn is_admitted(trust: &Trust, key: &str, entry: &SandboxPath) -> bool {
    let value = match entry.segments.is_empty() {
        true => entry.base.to_string_lossy(),
        false => entry.text.as_str().into(),
    };
    trust.admits_from(&entry.origin, key, &value)
}

impl Builder<'_> {
    /// The workspace, additional directories, and whatever else is asked to be writable.
    pub fn writable_requests(
        &mut self,
        repository: Option<&Repository>,
        settings: &Settings,
        layers: &Layers,
        trust: &Trust,
    ) -> Vec<GrantRequest> {
        let writable = !layers.any(|config| config.read_only);
        let mut requests = vec![self.request(self.workspace, writable, Purpose::Workspace)];
        if let Some(found) = repository.filter(|found| !is_within(&found.common_dir, &found.top)) {
            let (pointer, target) = (found.top.join(".git"), found.common_dir.to_string_lossy());
            if Repository::discover(&found.top).is_some()
                || trust.admits(&pointer.to_string_lossy(), "gitdir", &target)
            {
                requests.push(self.request(&found.common_dir, writable, Purpose::Git));
            }
        }
        for source in &settings.sources {
            let folders = source.additional_directories.iter();
            let lists = (folders.map(|entry| ("additionalDirectories", Purpose::Workspace, entry)))
                .chain(
                    (source.allow_write.iter())
                        .map(|entry| ("allowWrite", Purpose::Requested, entry)),
                );
            for (key, purpose, entry) in lists.filter(|(.., entry)| entry.segments.is_empty()) {
                let mut request = self.request(&entry.base, writable, purpose);
                request.source = Some(entry.origin.to_string().into());
                let is_inside = is_within(&request.target.path, self.workspace);
                // Inside, it could only undo `Zone::Dependencies` or pin a folder's name.
                let is_idle = is_inside && purpose == Purpose::Requested;
                if !is_idle && (is_inside || is_admitted(trust, key, entry)) {
                    requests.push(request);
                }
            }
        }
        for (layer, written) in layers.items(|config| &config.write) {
            requests.extend(self.requested(layer, "--write", written, true));
        }
        requests
    }

    pub fn grant_readable(
        &mut self,
        settings: &Settings,
        layers: &Layers,
        trust: &Trust,
    ) -> Result<()> {
        for (layer, written) in layers.items(|config| &config.read) {
            if layer.author == Author::Default {
                let is_system = written.as_os_str().as_encoded_bytes().starts_with(b"/");
                let purpose = if is_system {
                    Purpose::System
                } else {
                    Purpose::Dotfile
                };
                if let Some(path) = layer.path(written, self.environment) {
                    self.grant_read(&path, purpose);
                }
            } else if let Some(request) = self.requested(layer, "--read", written, false) {
                self.grant_names(request)?;
            }
        }
        let entries = settings
            .sources
            .iter()
            .flat_map(|source| &source.allow_read);
        for entry in entries.filter(|entry| entry.segments.is_empty()) {
            let mut request = self.request(&entry.base, false, Purpose::Requested);
            request.source = Some(entry.origin.to_string().into());
            if !is_within(&request.target.path, self.workspace)
                && is_admitted(trust, "allowRead", entry)
            {
                self.grant(request);
            }
        }
        Ok(())
    }

    /// A `*` in the last name of a path that does not exist stands for any characters.
    fn grant_names(&mut self, request: GrantRequest) -> Result<()> {
        let path = &request.target.path;
        let text = path.to_string_lossy();
        if let (Found::Missing, Some((folder, name))) =
            (request.target.found, text.rsplit_once('/'))
        {
            ensure!(
                !folder.contains('*') && name != "**",
                "{}: {text}: name a folder to grant all that is in it; `*` works only in the last name",
                request.source.as_deref().unwrap_or_default()
            );
            if name.contains('*') && self.is_sound(&request.target, None) {
                let folder = self.matcher.mark_path(Path::new(folder), &[]);
                self.matcher
                    .mark_pattern(folder, &fold(name), &[Mark::Grant(Reach::Read)]);
            }
        }
        self.grant(request);
        Ok(())
    }

    fn requested(
        &mut self,
        layer: &Layer,
        flag: &str,
        written: &Path,
        writable: bool,
    ) -> Option<GrantRequest> {
        let path = layer.path(written, self.environment)?;
        let source: Arc<str> = layer.source(flag);
        let mut request = self.request(&path, writable, Purpose::Requested);
        let is_pattern = !writable && path.as_os_str().as_encoded_bytes().contains(&b'*');
        if layer.author == Author::Flags && request.target.found == Found::Missing && !is_pattern {
            let path = request.target.path.display();
            self.notes.push(format!(
                "{source}: {path} does not exist yet; it is granted once it does"
            ));
        }
        request.source = Some(source);
        Some(request)
    }

    /// A home directory in `/opt`, in temp space or in the workspace stays closed, unless it was asked for.
    pub fn close_home(&mut self) {
        let home = &self.environment.home;
        let is_asked_for = self.grants.iter().any(|grant| {
            grant.source.is_some() && is_within(home, &grant.path) && grant.path != self.workspace
        });
        if !is_asked_for && home.parent().is_some() {
            self.close(home);
        }
    }
}
