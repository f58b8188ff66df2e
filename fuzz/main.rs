//! Fuzzes the group of parsers that PERMBOX_FUZZ names. Run it with `scripts/fuzz`.

#![no_main]

use std::sync::LazyLock;

static GROUP: LazyLock<String> = LazyLock::new(|| std::env::var("PERMBOX_FUZZ").unwrap());

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| permbox::fuzz::run(&GROUP, bytes));
