//! Bundles the web console, in cargo's own folder so that the source stays as it is.
//!
//! Without npm the broker still builds, with a page that says so. `DUTBROKER_CONSOLE=required` makes that an error.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

fn copy(from: &Path, to: &Path) -> io::Result<()> {
    if !from.is_dir() {
        return fs::copy(from, to).map(drop);
    }
    fs::create_dir_all(to)?;
    fs::read_dir(from)?.try_for_each(|entry| entry.and_then(|entry| copy(&entry.path(), &to.join(entry.file_name()))))
}

fn npm(folder: &Path, words: &[&str]) -> io::Result<()> {
    let output = Command::new("npm").args(words).current_dir(folder).output()?;
    let said = || io::Error::other(String::from_utf8_lossy(&output.stderr).replace('\n', " "));
    output.status.success().then_some(()).ok_or_else(said)
}

fn bundle(source: &Path, out: &Path) -> io::Result<()> {
    let _ = fs::remove_dir_all(out.join("src"));
    for name in ["package.json", "package-lock.json", "tsconfig.json", "src"] {
        copy(&source.join(name), &out.join(name))?;
    }
    let (lock, installed) = (fs::read(source.join("package-lock.json"))?, out.join("node_modules/installed-from"));
    if fs::read(&installed).ok().as_ref() != Some(&lock) {
        npm(out, &["ci", "--omit=dev", "--ignore-scripts", "--no-audit", "--no-fund"])?;
        fs::write(installed, lock)?;
    }
    npm(out, &["run", "--silent", "build"])?;
    copy(&source.join("index.html"), &out.join("dist/index.html"))
}

fn main() -> io::Result<()> {
    for name in ["package.json", "package-lock.json", "tsconfig.json", "src", "index.html", "absent.html"] {
        println!("cargo::rerun-if-changed=console/{name}");
    }
    println!("cargo::rerun-if-env-changed=DUTBROKER_CONSOLE");
    let (source, out) = (Path::new("console"), PathBuf::from(env::var_os("OUT_DIR").unwrap_or_default()));
    let Err(error) = bundle(source, &out) else { return Ok(()) };
    let level =
        if env::var_os("DUTBROKER_CONSOLE").is_some_and(|wanted| wanted == "required") { "error" } else { "warning" };
    println!("cargo::{level}=The web console is left out, because npm did not build it: {error}");
    fs::create_dir_all(out.join("dist"))?;
    ["console.js", "console.css"].into_iter().try_for_each(|name| fs::write(out.join("dist").join(name), ""))?;
    copy(&source.join("absent.html"), &out.join("dist/index.html"))
}
