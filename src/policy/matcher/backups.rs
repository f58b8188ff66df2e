//! The names under which editors, merges and people keep a copy of a file beside it.

/// What stands before and after the original's name. `?` is any letter or digit.
const AFFIXES: [(&str, &str); 18] = [
    ("", "~"),
    // Emacs
    ("#", "#"),
    (".#", ""),
    ("", ".~?~"),
    ("", ".~??~"),
    // Vim and Kate. Vim adds no dot to a name that has one.
    (".", ".sw?"),
    ("", ".swp"),
    (".", ".un~"),
    (".", ".kate-swp"),
    // nano
    ("", ".save"),
    ("", ".save.?"),
    // JetBrains
    ("", "___jb_old___"),
    ("", "___jb_tmp___"),
    // patch, git mergetool, and copies made by hand
    ("", ".orig"),
    ("", ".rej"),
    ("", ".bak"),
    ("", ".backup"),
    ("", ".old"),
];
/// Enough for the swap file of a backup's backup.
const MAX_LAYERS: usize = 3;

/// Calls `visit` with each name that `name` may be a copy of. For most names there is none.
pub fn for_each_original(name: &[u8], visit: &mut impl FnMut(&[u8])) {
    strip_layers(name, MAX_LAYERS, visit);
}

fn strip_layers(name: &[u8], layers: usize, visit: &mut impl FnMut(&[u8])) {
    for (before, after) in AFFIXES {
        let Some(rest) = strip_end(name, after) else {
            continue;
        };
        let Some(original) = rest.strip_prefix(before.as_bytes()) else {
            continue;
        };
        // A name's own leading dot may serve as the added one.
        let with_dot = (before == ".").then_some(rest);
        for original in [original].into_iter().chain(with_dot) {
            if !matches!(original, b"" | b"." | b"..") {
                visit(original);
                if layers > 1 {
                    strip_layers(original, layers - 1, visit);
                }
            }
        }
    }
}

fn strip_end<'a>(name: &'a [u8], ending: &str) -> Option<&'a [u8]> {
    let (rest, end) = name.split_at(name.len().checked_sub(ending.len())?);
    let fits = |(wanted, found): (u8, &u8)| match wanted {
        b'?' => found.is_ascii_alphanumeric(),
        _ => wanted == found.to_ascii_lowercase(),
    };
    ending.bytes().zip(end).all(fits).then_some(rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn originals(name: &str) -> Vec<String> {
        let mut found = Vec::new();
        for_each_original(name.as_bytes(), &mut |original| {
            found.push(String::from_utf8_lossy(original).into_owned());
        });
        found
    }

    #[test]
    fn any_copy_of_a_copy_leads_back_to_the_original() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let original = ["key.pem", ".env", "ñ", "a~b", "#x"][random.usize(..5)];
            let mut name = original.to_owned();
            for _ in 0..random.usize(1..=MAX_LAYERS) {
                let (before, after) = AFFIXES[random.usize(..AFFIXES.len())];
                name = format!("{before}{name}{}", after.replace('?', "1"));
            }
            assert!(originals(&name).contains(&original.to_owned()), "{name}");
        }
    }

    #[test]
    fn an_ordinary_name_has_no_original() {
        for name in [
            "main.rs",
            ".env",
            "movie.swf",
            "a.swift",
            "~",
            "..~",
            "#",
            "##",
            ".bak",
            "bold",
        ] {
            assert_eq!(originals(name), [""; 0], "{name}");
        }
    }
}
