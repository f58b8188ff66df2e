//! A run's denials in memory, with repeats folded and a bound on their size.

use std::collections::HashMap;

use crate::base::denial::{Cause, Denial};
use crate::state::log::entry::{Class, Entry};

/// Of each class, so that a flood of probes cannot crowd out the rest.
const DETAILED: usize = 500;
/// After that, denials are counted by rule, and after this many rules by kind alone.
const BY_RULE: usize = 100;
const FIELD_LIMIT: usize = 600;
const OTHERS: &str = "(others)";

#[derive(Default)]
pub struct DenialCounts {
    entries: Vec<Entry>,
    /// The sandbox chooses the keys, so this keeps the default, keyed hasher.
    positions: HashMap<(Class, Denial), usize>,
    sizes: HashMap<Class, usize>,
}

impl DenialCounts {
    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    /// Counts one denial, and gives the position of the entry that it went to.
    pub fn add(&mut self, mut denial: Denial, class: Class) -> usize {
        let Cause { rule, source, fix } = &mut denial.cause;
        for field in [&mut denial.target, &mut denial.program, rule, source, fix] {
            clip(field);
        }
        let size = self.sizes.entry(class).or_default();
        let mut key = (class, denial);
        if *size >= DETAILED && !self.positions.contains_key(&key) {
            key.1.target = OTHERS.to_owned();
            key.1.program = OTHERS.to_owned();
            key.1.cause.fix = format!("only the first {DETAILED} are listed one by one");
        }
        if *size >= DETAILED + BY_RULE && !self.positions.contains_key(&key) {
            key.1.cause = Cause::built_in(OTHERS, key.1.cause.fix.clone());
        }
        if let Some(&position) = self.positions.get(&key) {
            // A pending rule is found again at every look.
            self.entries[position].count += u64::from(class != Class::Pending);
            return position;
        }
        *size += 1;
        self.entries.push(Entry::now(key.1.clone(), class));
        self.positions.insert(key, self.entries.len() - 1);
        self.entries.len() - 1
    }
}

fn clip(text: &mut String) {
    if text.len() > FIELD_LIMIT {
        text.truncate(text.floor_char_boundary(FIELD_LIMIT));
        text.push('…');
        text.shrink_to_fit();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::denial::Kind;
    use crate::state::log::entry::sample;

    #[test]
    fn a_flood_is_counted_in_full_and_stored_in_part() {
        let mut ledger = DenialCounts::default();
        for index in 0..20_000 {
            let mut denial = sample(Kind::Read, &format!("/{index}{}", "ñ".repeat(400)));
            denial.cause.rule = format!("rule {}", index % 300);
            ledger.add(denial, Class::Denied);
        }
        let entries = ledger.entries();
        assert_eq!(entries.len(), DETAILED + BY_RULE + 1);
        assert_eq!(entries.iter().map(|entry| entry.count).sum::<u64>(), 20_000);
        assert!(entries[0].denial.target.len() <= FIELD_LIMIT + '…'.len_utf8());
    }

    #[test]
    fn probes_do_not_crowd_out_a_real_denial() {
        let mut ledger = DenialCounts::default();
        for index in 0..2000 {
            ledger.add(sample(Kind::Read, &index.to_string()), Class::Harmless);
        }
        let first = ledger.add(sample(Kind::Read, "/secret"), Class::Denied);
        let again = ledger.add(sample(Kind::Read, "/secret"), Class::Denied);
        assert_eq!(first, again);
        assert_eq!(ledger.entries()[first].denial.target, "/secret");
        assert_eq!(ledger.entries()[first].count, 2);
    }
}
