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

#[test]
fn the_farm_guides_commands_work_against_the_demo() {
    let (lab, guide) = (Lab::demo(), fs::read_to_string(project("docs/farm.md")).unwrap());
    let script: String = guide.split("```sh\n").skip(1).filter_map(|block| block.split("```").next()).collect();
    let binaries = Path::new(env!("CARGO_BIN_EXE_dutbroker")).parent().unwrap();
    let mut shell = std::process::Command::new("/bin/sh");
    shell
        .env_clear()
        .env("PATH", format!("{}:/bin", binaries.display()))
        .env("DUTBROKER_CONFIG", lab.path("config.toml"));
    let output = shell.args(["-ec", &script]).output().unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && !printed.contains("\"ok\":false"), "{}", said(&output));
    assert!(printed.contains(r#"tests=\"3\" failures=\"0\""#) && printed.contains(r#""outcome":"ok""#), "{printed}");
}
