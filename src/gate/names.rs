//! Stand-in addresses for allowed names, so that a plain `connect` tells the gate which name was meant.

use std::collections::{HashMap, HashSet};
use std::net::{IpAddr, Ipv4Addr};

use crate::protocol::addresses::is_synthetic;

const FIRST_ADDRESS: u32 = Ipv4Addr::new(127, 77, 1, 1).to_bits();

/// An address is never given to a second name, because programs cache it.
#[derive(Default)]
pub struct Names {
    in_order: Vec<String>,
    addresses: HashMap<String, Ipv4Addr>,
}

impl Names {
    /// `None` once all 65,279 addresses are taken.
    pub fn address_for(&mut self, name: &str) -> Option<Ipv4Addr> {
        if let Some(address) = self.addresses.get(name) {
            return Some(*address);
        }
        let address = Ipv4Addr::from(FIRST_ADDRESS + u32::try_from(self.in_order.len()).ok()?);
        is_synthetic(address.into()).then(|| {
            self.in_order.push(name.to_owned());
            self.addresses.insert(name.to_owned(), address);
            address
        })
    }

    pub fn name_at(&self, address: IpAddr) -> Option<&str> {
        let IpAddr::V4(address) = address.to_canonical() else {
            return None;
        };
        let index = address.to_bits().checked_sub(FIRST_ADDRESS)?;
        self.in_order.get(index as usize).map(String::as_str)
    }

    /// The sandbox's `/etc/hosts`: the loopback lines of the machine's own file, then the `allowed`
    /// names, then the machine's name, which many programs look up when they start.
    pub fn hosts_file<'a>(
        &mut self,
        own_file: &str,
        allowed: impl Iterator<Item = &'a str>,
        hostname: &str,
    ) -> String {
        let mut lines = vec!["127.0.0.1 localhost".to_owned(), "::1 localhost".to_owned()];
        for line in own_file.lines() {
            let words: Vec<_> = line
                .split('#')
                .next()
                .unwrap_or_default()
                .split_whitespace()
                .collect();
            if let [address, _, ..] = words[..]
                && address
                    .parse()
                    .is_ok_and(|address: IpAddr| address.is_loopback() && !is_synthetic(address))
                && words[1..] != ["localhost"]
            {
                lines.push(words.join(" "));
            }
        }
        let words = lines.iter().flat_map(|line| line.split(' ').skip(1));
        let mut listed: HashSet<_> = words.map(str::to_ascii_lowercase).collect();
        for name in allowed.filter(|name| !name.ends_with(".localhost")) {
            if listed.insert(name.to_owned()) {
                lines.extend(
                    self.address_for(name)
                        .map(|address| format!("{address} {name}")),
                );
            }
        }
        if !hostname.is_empty() && !listed.contains(&hostname.to_ascii_lowercase()) {
            lines.push(format!("127.0.0.1 {hostname}"));
        }
        lines.join("\n") + "\n"
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::addresses::PROXY;

    #[test]
    fn addresses_run_out_instead_of_being_reused() {
        let mut names = Names::default();
        let given = (0..70_000).filter_map(|number| names.address_for(&format!("{number}.test")));
        assert_eq!(given.count(), 65_279);
        let address = names.address_for("7.test").unwrap();
        assert_eq!(
            names.name_at(address.to_ipv6_mapped().into()),
            Some("7.test")
        );
        assert_eq!(names.name_at((*PROXY.ip()).into()), None);
    }

    #[test]
    fn the_hosts_file_shows_only_loopback_and_allowed_names() {
        let own = "127.0.0.1\tlocalhost\r\n127.0.0.1 App.test # mine\n10.0.0.1 db.test hidden.test\n#127.0.0.1 old.test\n";
        let file =
            Names::default().hosts_file(own, ["db.test", "app.test", "db.test"].into_iter(), "box");
        assert_eq!(
            file,
            "127.0.0.1 localhost\n::1 localhost\n127.0.0.1 App.test\n127.77.1.1 db.test\n127.0.0.1 box\n"
        );
    }
}
