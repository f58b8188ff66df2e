//! What the guard and the supervisor agree on. Each message is validated as it is decoded.

pub mod addresses;
pub mod change;
pub mod channel;
pub mod control;
pub mod messages;
