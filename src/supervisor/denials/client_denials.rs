//! For `--fail-on-denial`: learns what Claude Code itself refused, or that this cannot be known.

use std::io::{self, ErrorKind, PipeReader, PipeWriter};
use std::os::fd::OwnedFd;
use std::thread::JoinHandle;

use anyhow::{Context, Error, Result, anyhow, bail};

use super::DenialLog;
use super::tap::{self, Tapped};
use crate::base::denial::Denial;
use crate::claude::invocation::Invocation;
use crate::claude::results::{Refusals, Run};

/// Stdout is inherited, except in the JSON formats. Their result is worth a pipe: unlike a
/// transcript, it is always there, and no tool call can edit it.
#[derive(Default)]
pub struct ToolWatch {
    reader: Option<PipeReader>,
    writer: Option<PipeWriter>,
    tap: Option<JoinHandle<Tapped>>,
}

pub struct Found {
    pub denials: Vec<Denial>,
    /// Why a run with no denials cannot be called clean.
    pub doubt: Option<Error>,
}

impl ToolWatch {
    pub fn new(invocation: Option<&Invocation>) -> Result<Self> {
        let Some(invocation) = invocation.filter(|invocation| invocation.print) else {
            return Ok(Self::default());
        };
        if matches!(
            invocation.output_format.as_deref(),
            Some("json" | "stream-json")
        ) {
            let (reader, writer) = io::pipe().context("cannot make a pipe for --fail-on-denial")?;
            let (reader, writer, tap) = (Some(reader), Some(writer), None);
            return Ok(Self {
                reader,
                writer,
                tap,
            });
        }
        if invocation.no_session_persistence {
            bail!(
                "--fail-on-denial cannot see what Claude Code refuses when it writes neither a \
                 transcript nor JSON; drop --no-session-persistence or add --output-format json"
            );
        }
        Ok(Self::default())
    }

    pub fn take_stdout(&mut self) -> Option<OwnedFd> {
        self.writer.take().map(OwnedFd::from)
    }

    pub fn start(&mut self) -> io::Result<()> {
        self.writer = None;
        let thread = std::thread::Builder::new().name("output".to_owned());
        let copy = |reader| thread.spawn(|| tap::copy(reader, io::stdout()));
        self.tap = self.reader.take().map(copy).transpose()?;
        Ok(())
    }

    pub fn finish(self, denial_log: &DenialLog, status: u8) -> Found {
        let (mut refusals, delivery) = match self.tap.and_then(|tap| tap.join().ok()) {
            Some(Tapped { refusals, delivery }) => (refusals, delivery),
            None => (Refusals::default(), Ok(())),
        };
        let policy = &denial_log.policy;
        let temp_dir = denial_log
            .run_dir
            .join(format!("claude-{}", denial_log.environment.uid));
        // Claude Code makes that folder however it was started, by a script too.
        if policy.invocation.is_some() || temp_dir.exists() {
            refusals.read_transcripts(&Run {
                started: denial_log.started,
                config_dir: &policy.settings.config_dir,
                workspace: &policy.workspace,
                temp_dir: &temp_dir,
            });
        }
        let held_session = refusals.saw_session()
            || (policy.invocation.as_ref())
                .is_some_and(|invocation| invocation.print && invocation.starts_session);
        let doubt = match delivery {
            Err(error) if error.kind() != ErrorKind::BrokenPipe => {
                Some(Error::new(error).context("cannot pass on the command's output"))
            }
            _ if status == 0 && held_session && !refusals.are_complete() => Some(anyhow!(
                "--fail-on-denial cannot tell what Claude Code refused: it left no result and no \
                 transcript that records its decisions. Start it directly, with --output-format json"
            )),
            _ => None,
        };
        let denials = refusals.into_denials().collect();
        Found { denials, doubt }
    }
}
