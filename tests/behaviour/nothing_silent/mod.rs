//! Nothing is silent, and every fix that is printed works.

mod configuration;
mod denials;
mod fail_on_denial;
mod rule_statuses;
