//! `sandbox.credentials.preset`: the known credential stores stay closed when a folder around them is granted.

use super::builder::Builder;
use crate::base::path::is_within;
use crate::claude::settings::Settings;

const STORES: &str = ".ssh .aws .config/gcloud .azure .okta .vault-token .terraformrc \
    .terraform.d/credentials.tfrc.json .gnupg";

impl Builder<'_> {
    /// A grant that names a store, or something in it, still opens that.
    pub fn close_credential_stores(&mut self, settings: &Settings) {
        if settings.credential_preset().is_none() {
            return;
        }
        for store in STORES.split(' ') {
            let store = self.disk.resolve(&self.environment.home.join(store)).path;
            // A repository of dotfiles that a store links into is the user's work.
            if !is_within(&store, self.workspace) {
                self.close(&store);
            }
        }
    }
}
