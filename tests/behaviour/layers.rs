//! The source keeps to the layers that docs/architecture.md shows.

use std::fs;
use std::path::{Path, PathBuf};

/// A folder may use only those before it.
const LAYERS: &str =
    "sys base policy git claude state rules protocol plan gate guard supervisor launch tools cli";
/// The guard answers hostile calls, so it uses only these.
const GUARD_USES: &str = "sys base policy protocol plan guard";
const SYSTEM_CALLS: [&str; 7] = [
    "std::fs",
    "std::env",
    "std::process",
    "rustix",
    "nix::",
    "libc::",
    "crate::sys",
];

/// Each source file below `folder`, without its tests.
fn sources(folder: &Path) -> Vec<(PathBuf, String)> {
    let paths = fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let read = |path: PathBuf| match fs::read_to_string(&path) {
        Ok(text) => vec![(
            path,
            text.split("#[cfg(test)]\nmod tests {")
                .next()
                .unwrap()
                .to_owned(),
        )],
        Err(_) => sources(&path),
    };
    paths
        .filter(|path| path.file_stem().unwrap() != "tests")
        .flat_map(read)
        .collect()
}

fn layer(name: &str) -> Vec<(PathBuf, String)> {
    sources(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(name))
}

#[test]
fn a_folder_uses_only_the_layers_below_it() {
    let layers: Vec<_> = LAYERS.split(' ').collect();
    for (index, &name) in layers.iter().enumerate() {
        let allowed = match name {
            "guard" => GUARD_USES.split(' ').collect(),
            _ => layers[..=index].to_vec(),
        };
        for (path, text) in layer(name) {
            for rest in text.split("crate::").skip(1) {
                let names = match rest.strip_prefix('{') {
                    Some(group) => group.split('}').next().unwrap().split(',').collect(),
                    None => vec![rest],
                };
                for name in names {
                    let mut words = name.trim().split(|next: char| !next.is_alphabetic());
                    let used = words.next().unwrap();
                    assert!(allowed.contains(&used), "{path:?} uses crate::{used}");
                }
            }
        }
    }
    let everything = layer("").len();
    let layered: usize = layers.iter().map(|name| layer(name).len()).sum();
    assert_eq!(everything - layered, ["lib.rs", "main.rs", "fuzz.rs"].len());
}

#[test]
fn the_policy_and_the_plan_make_no_system_call() {
    for (path, text) in [layer("policy"), layer("plan")].concat() {
        for name in
            SYSTEM_CALLS
                .iter()
                .chain(&["base::files", "base::resolve", ".exists()", ".metadata()"])
        {
            assert!(
                !text.replace("unix::", "").contains(name),
                "{path:?} uses {name}"
            );
        }
    }
}
