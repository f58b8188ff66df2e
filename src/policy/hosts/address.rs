//! What kind of place an IP address is.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Zone {
    Loopback,
    /// Also the cloud metadata services that live outside the link-local ranges.
    LinkLocal,
    Private,
    Public,
}

const METADATA: [IpAddr; 4] = [
    IpAddr::V4(Ipv4Addr::new(100, 100, 100, 200)),
    IpAddr::V4(Ipv4Addr::new(168, 63, 129, 16)),
    IpAddr::V6(Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254)),
    IpAddr::V6(Ipv6Addr::new(0xfd20, 0xce, 0, 0, 0, 0, 0, 0x254)),
];

impl Zone {
    pub fn of(address: IpAddr) -> Self {
        match address {
            _ if METADATA.contains(&address) => Self::LinkLocal,
            IpAddr::V4(address) => match address.octets() {
                [0 | 127, ..] => Self::Loopback,
                [169, 254, ..] => Self::LinkLocal,
                [10 | 224.., ..]
                | [100, 64..=127, ..]
                | [172, 16..=31, ..]
                | [192, 168, ..]
                | [192, 0, 0, _]
                | [198, 18..=19, ..] => Self::Private,
                _ => Self::Public,
            },
            IpAddr::V6(address) => match address.segments() {
                // Compatible (with `::` and `::1`), mapped, NAT64 and 6to4 addresses carry an IPv4 one.
                [0, 0, 0, 0, 0, 0 | 0xffff, high, low]
                | [0x64, 0xff9b, 0, 0, 0, 0, high, low]
                | [0x2002, high, low, ..] => {
                    Self::of(Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)).into())
                }
                [0xfe80..=0xfebf, ..] => Self::LinkLocal,
                // Teredo.
                [0x2001, 0, ..] => Self::Private,
                [0x2000..=0x3fff, ..] => Self::Public,
                _ => Self::Private,
            },
        }
    }

    pub fn describe(self) -> &'static str {
        match self {
            Self::Loopback => "this machine's loopback",
            Self::LinkLocal => "a link-local or metadata address",
            Self::Private => "a private address",
            Self::Public => "a public address",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_fall_in_their_zones() {
        for (zone, addresses) in [
            (
                Zone::Loopback,
                "127.9.9.9 0.0.0.0 :: ::1 ::ffff:127.0.0.1 64:ff9b::7f00:1",
            ),
            (
                Zone::LinkLocal,
                "169.254.169.254 fe80::1 fd00:ec2::254 ::ffff:100.100.100.200 2002:a9fe:1::",
            ),
            (
                Zone::Private,
                "10.0.0.1 172.31.0.1 192.168.0.1 100.64.0.1 224.0.0.1 fd12::1 ff02::1 ::10.0.0.1",
            ),
            (
                Zone::Public,
                "172.32.0.1 100.128.0.1 203.0.113.1 2001:db8::1 64:ff9b::203.0.113.1",
            ),
        ] {
            for address in addresses.split(' ') {
                assert_eq!(Zone::of(address.parse().unwrap()), zone, "{address}");
            }
        }
    }
}
