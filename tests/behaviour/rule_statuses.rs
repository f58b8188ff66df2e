//! What permbox says of a rule is what it holds.
