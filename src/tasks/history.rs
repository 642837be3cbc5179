//! A task's last runs, in a file of its own.

use dutbroker_actors::os::{private_folder, read_if_present, replace_file};
use dutbroker_actors::{Code, Result};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

const KEPT: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunState {
    Running,
    Passed,
    Failed,
    Cancelled,
    Interrupted,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Run {
    pub run: u64,
    pub state: RunState,
    pub started_by: String,
    pub started: Timestamp,
    pub ended: Option<Timestamp>,
    pub devices: Vec<String>,
    /// Why no step ran.
    pub error: Option<dutbroker_actors::Error>,
    /// As `farm_run` gives them.
    pub results: Vec<Value>,
}

/// Why a result of `farm_run` does not pass: an error, or a command's exit code.
pub fn fault(result: &Value) -> Option<String> {
    let mut steps = result["steps"].as_array().into_iter().flatten().enumerate();
    let exited = steps.find_map(|(number, step)| {
        Some(format!("Step {number} exited with {}.", step["exit_code"].as_i64().filter(|code| *code != 0)?))
    });
    let error =
        || format!("Step {}: {}", result["failed_step"], result["error"]["message"].as_str().unwrap_or("it failed."));
    exited.or_else(|| (result["ok"] != true).then(error))
}

#[derive(Serialize, Deserialize)]
struct Saved {
    version: u8,
    runs: Vec<Run>,
}

fn read(path: &Path) -> io::Result<Vec<Run>> {
    let Some(bytes) = read_if_present(path)? else { return Ok(Vec::new()) };
    let saved = serde_json::from_slice::<Saved>(&bytes).ok().filter(|saved| saved.version == 1);
    saved.map(|saved| saved.runs).ok_or_else(|| io::Error::other("it is damaged; move it away"))
}

pub struct History(PathBuf);

impl History {
    pub fn of(folder: &Path, task: &str) -> Self {
        Self(folder.join(format!("{task}.json")))
    }

    async fn with_file<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let path = self.0.clone();
        let done = dutbroker_actors::blocking(Duration::from_secs(10), move || work(&path)).await.flatten();
        done.map_err(|error| Code::AuditUnavailable.because(format!("{} cannot be used: {error}.", self.0.display())))
    }

    /// Oldest first.
    pub async fn runs(&self) -> Result<Vec<Run>> {
        self.with_file(read).await
    }

    /// A run numbered 0 is given the next number. Only the task's one run in progress calls this.
    pub async fn record(&self, mut run: Run) -> Result<Run> {
        self.with_file(move |path| {
            let mut runs = read(path)?;
            runs.retain(|other| other.run != run.run);
            if run.run == 0 {
                run.run = runs.last().map_or(1, |last| last.run + 1);
            }
            runs.drain(..runs.len().saturating_sub(KEPT - 1));
            runs.push(run.clone());
            path.parent().map_or(Ok(()), private_folder)?;
            replace_file(path, &serde_json::to_vec(&Saved { version: 1, runs })?).map(|()| run)
        })
        .await
    }
}
