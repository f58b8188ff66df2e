//! Git's settings in `GIT_CONFIG_KEY_n` and `GIT_CONFIG_VALUE_n`. Git dies if one below
//! `GIT_CONFIG_COUNT` is missing, so a pair is dropped whole and the rest are renumbered.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};

use super::{Withheld, holds_credential};
use crate::base::environment::Environment;

const COUNT: &str = "GIT_CONFIG_COUNT";
const PARTS: [&str; 2] = ["GIT_CONFIG_KEY_", "GIT_CONFIG_VALUE_"];

/// Whether the variable is the value of an `http.extraHeader` that holds a login.
pub fn is_login_header(environment: &Environment, name: &str, value: &str) -> bool {
    let [key, value_prefix] = PARTS;
    name.strip_prefix(value_prefix)
        .and_then(|number| environment.var(&format!("{key}{number}")))
        .is_some_and(|key| key.to_lowercase().ends_with(".extraheader") && holds_credential(value))
}

pub fn close_gaps(passed: &mut BTreeMap<OsString, OsString>, withheld: &[Withheld]) {
    let is_part = |variable: &Withheld| PARTS.iter().any(|part| variable.name.starts_with(part));
    let count = passed
        .get(OsStr::new(COUNT))
        .and_then(|count| count.to_str()?.parse::<usize>().ok());
    let Some(count) = count.filter(|_| withheld.iter().any(is_part)) else {
        return;
    };
    let names = |number: usize| PARTS.map(|part| OsString::from(format!("{part}{number}")));
    let mut kept = 0;
    // The count may be any number, but there cannot be more pairs than variables.
    for number in 0..count.min(passed.len() + withheld.len()) {
        if let [Some(key), Some(value)] = names(number).map(|name| passed.remove(&name)) {
            passed.extend(names(kept).into_iter().zip([key, value]));
            kept += 1;
        }
    }
    passed.insert(COUNT.into(), kept.to_string().into());
}
