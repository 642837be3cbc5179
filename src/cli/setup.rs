//! `setup`: takes the optional parts out of their makers' wheels. Nothing in a wheel is run.

use crate::config::{Source, user_agent_jar};
use anyhow::{Context, Result, ensure};
use clap::Subcommand;
use dutbroker_actors::os::replace_file;
use dutbroker_ocr::MODEL_FILES;
use sha2::{Digest, Sha256};
use std::fs;
use std::io::{Cursor, Read};
use std::path::PathBuf;
use std::process::{Command, ExitCode};

const EXPOSURE: &str = "\
While it runs, uiautomator2's server listens on port 9008 of all the phone's networks, with no password, and
runs shell commands for anyone who reaches it. The broker starts it on demand and stops it when it is idle.
Keep such phones on a network that you trust. To turn it off, delete the file.\n";

#[derive(Subcommand)]
pub enum Setup {
    /// Print a config for the serial ports and phones that are attached
    Config,
    /// Fetch uiautomator2's on-phone server, for fast trees, any text and the clipboard
    Uiautomator2,
    /// Fetch the OCR models for Chinese and English
    Ocr,
}

struct Wheel {
    requirement: &'static str,
    sha256: &'static str,
}

const UIAUTOMATOR2: Wheel = Wheel {
    requirement: "uiautomator2==3.7.1",
    sha256: "55ccc16f7c52d3035dbc14e1400524e76510dc353f9fc4a0bfa85bf58c51cc67",
};
const RAPIDOCR: Wheel = Wheel {
    requirement: "rapidocr==3.10.0",
    sha256: "2fc34e26cd0f48514804a94f8832283039c7334076bff60768b1fed9ad068050",
};

impl Wheel {
    /// With the user's own pip, so that their index, proxy and certificates apply.
    fn download(&self) -> Result<Vec<u8>> {
        let (folder, name) = (tempfile::tempdir()?, self.requirement);
        let mut pip = Command::new("python3");
        pip.args(["-m", "pip", "download", "--quiet", "--no-deps", "--only-binary=:all:", name, "--dest"]);
        let status = pip.arg(folder.path()).current_dir(folder.path()).status();
        ensure!(
            status.is_ok_and(|status| status.success()),
            "`python3 -m pip` did not fetch {name}. Install pip, and check its index"
        );
        let wheel = fs::read(fs::read_dir(folder.path())?.next().context("pip saved no file")??.path())?;
        let found = hex::encode(Sha256::digest(&wheel));
        ensure!(
            found == self.sha256,
            "the wheel of {name} has SHA-256 {found}, not {}, so it was not used. Check pip's index",
            self.sha256
        );
        Ok(wheel)
    }

    fn extract(&self, files: &[(String, PathBuf)]) -> Result<()> {
        let mut wheel = zip::ZipArchive::new(Cursor::new(self.download()?))?;
        for (member, path) in files {
            let mut content = Vec::new();
            wheel.by_name(member)?.read_to_end(&mut content)?;
            let written = path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| replace_file(path, &content));
            written.with_context(|| format!("{} cannot be written", path.display()))?;
            super::print(&format!("Saved {}, from {} with its hash checked.\n", path.display(), self.requirement))?;
        }
        Ok(())
    }
}

impl Setup {
    pub fn run(self, source: &Source) -> Result<ExitCode> {
        const HOMELESS: &str = "this user has no home folder; name a place in the config";
        match self {
            Self::Config => {
                let farm = source.resolve(&Default::default())?.farm;
                return super::block_on(async {
                    super::print(&super::starter::config(&farm).await?).map(|()| ExitCode::SUCCESS)
                });
            }
            Self::Uiautomator2 => {
                let jar = source.configured_agent_jar().or_else(user_agent_jar).context(HOMELESS)?;
                UIAUTOMATOR2.extract(&[("uiautomator2/assets/u2.jar".into(), jar)])?;
                super::print(EXPOSURE)?;
            }
            Self::Ocr => {
                let folder = source.ocr_models().context(HOMELESS)?;
                RAPIDOCR.extract(&MODEL_FILES.map(|name| (format!("rapidocr/models/{name}"), folder.join(name))))?;
            }
        }
        super::print("A broker that this user runs will use it from its next call.\n").map(|()| ExitCode::SUCCESS)
    }
}
