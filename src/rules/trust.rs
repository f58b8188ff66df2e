//! What a project's own files may allow: only what the user has seen and pinned with `permbox trust`.

use std::cell::{OnceCell, RefCell};
use std::path::Path;

use anyhow::Result;
use serde::Serialize;

use crate::base::environment::Environment;
use crate::state::trust::{TrustRecord, Widening};

#[derive(Clone, Debug, Serialize)]
pub struct Request {
    #[serde(flatten)]
    pub widening: Widening,
    pub trusted: bool,
}

/// Answers a project's requests while a policy is built, and remembers them.
pub struct Trust<'a> {
    record: TrustRecord<'a>,
    /// `--trust-project`
    blanket: bool,
    /// Read at the first request: most projects make none.
    pinned: OnceCell<Result<Vec<Widening>>>,
    requests: RefCell<Vec<Request>>,
}

impl<'a> Trust<'a> {
    pub fn new(record: TrustRecord<'a>, blanket: bool) -> Self {
        Self {
            record,
            blanket,
            pinned: OnceCell::new(),
            requests: RefCell::default(),
        }
    }

    pub fn environment(&self) -> &Environment {
        self.record.environment
    }

    pub fn workspace(&self) -> &Path {
        self.record.workspace
    }

    pub fn admits(&self, file: &str, key: &str, value: &str) -> bool {
        let widening = Widening {
            file: file.to_owned(),
            key: key.to_owned(),
            value: value.to_owned(),
        };
        let is_pinned = || {
            let pinned = self.pinned.get_or_init(|| self.record.read());
            pinned.as_ref().is_ok_and(|all| all.contains(&widening))
        };
        let trusted = self.blanket || is_pinned();
        let mut requests = self.requests.borrow_mut();
        if !requests.iter().any(|asked| asked.widening == widening) {
            requests.push(Request { widening, trusted });
        }
        trusted
    }

    /// As [`Self::admits`], for an entry of Claude Code's settings. The user's own need no trust.
    pub fn admits_from(
        &self,
        origin: &crate::policy::rule::Origin,
        key: &str,
        value: &str,
    ) -> bool {
        !origin.scope.is_project() || self.admits(&origin.source, key, value)
    }

    pub fn into_requests(self) -> Result<Vec<Request>> {
        self.pinned.into_inner().transpose()?;
        Ok(self.requests.into_inner())
    }
}
