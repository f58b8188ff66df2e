//! What the guard and the command need of a plan, made before they are forked.

use std::ffi::{CString, OsString};
use std::io::Write;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;

use anyhow::{Context, Result};

use crate::base::environment::Environment;
use crate::guard::calls::{self, Row};
use crate::guard::filter;
use crate::plan::Plan;

/// What the guard and the command need of a plan. It is made before they are forked, since after
/// that each page that they write to is copied first.
pub struct Prepared {
    pub program: CString,
    pub arguments: Vec<CString>,
    pub rows: Vec<Row>,
    pub denials: Vec<libc::sock_filter>,
    pub filter: Vec<libc::sock_filter>,
    /// The command's, as execve(2) takes it.
    pub environment: Vec<CString>,
    /// A pipe with the API key in it, which the command must inherit.
    pub key_pipe: Option<OwnedFd>,
}

/// The reading end of a pipe that holds `content`, which can be read only once.
pub fn pipe_with(content: &[u8]) -> std::io::Result<OwnedFd> {
    let (reader, mut writer) = std::io::pipe()?;
    writer.write_all(content)?;
    Ok(reader.into())
}

impl Prepared {
    pub fn new(plan: &Plan, environment: &Environment) -> Result<Self> {
        let name = plan.command.first().context("no command was given")?;
        let program = environment
            .which(name)
            .filter(|_| !name.as_encoded_bytes().contains(&b'/'))
            .map_or_else(|| name.clone(), Into::into);
        let rows = calls::table(&plan.walls);
        let mut variables = plan.policy.variables.clone();
        variables.extend(
            plan.forced
                .iter()
                .map(|(name, value)| (name.into(), value.into())),
        );
        let mut key_pipe = None;
        if let Some(piped) = plan.policy.piped_variable() {
            let pipe = pipe_with(piped.value).context("cannot make a pipe for the API key")?;
            variables.remove(&OsString::from(piped.name));
            variables.insert(
                piped.descriptor_name.into(),
                pipe.as_raw_fd().to_string().into(),
            );
            key_pipe = Some(pipe);
        }
        let pairs = variables
            .iter()
            .map(|(name, value)| [name.as_os_str(), value].join("=".as_ref()));
        Ok(Self {
            program: c_string(program)?,
            arguments: plan
                .command
                .iter()
                .cloned()
                .map(c_string)
                .collect::<Result<_>>()?,
            denials: filter::compile_denials(&rows)?,
            filter: filter::compile(&rows),
            rows,
            key_pipe,
            environment: pairs.map(c_string).collect::<Result<_>>()?,
        })
    }
}

fn c_string(text: OsString) -> Result<CString> {
    CString::new(text.into_vec()).context("the command line or environment holds a null byte")
}
