//! What `permbox allow` offers.

pub mod offers;
mod tools;
