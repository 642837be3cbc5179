//! The manual and the examples describe the binary as it is.

use crate::support::*;
use std::fs;
use std::path::{Path, PathBuf};

fn project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

#[test]
fn the_tool_reference_is_the_tables() {
    let current = Lab::new().stdout(&["tools"]) == fs::read(project("docs/tools.md")).unwrap();
    assert!(current, "run: cargo run -- tools > docs/tools.md");
}

#[test]
fn every_example_config_loads() {
    let lab = Lab::new();
    for secret in ["rpi4.secret", "ci.token", "dashboard.token"] {
        lab.write(secret, secret);
    }
    let files = fs::read_dir(project("config")).unwrap().map(|entry| entry.unwrap().path());
    let examples: Vec<PathBuf> =
        files.filter(|path| path.extension().is_some_and(|extension| extension == "toml")).collect();
    assert!(examples.len() >= 2);
    for example in examples {
        fs::copy(example, lab.path("config.toml")).unwrap();
        lab.stdout(&["serve", "--check"]);
    }
}
