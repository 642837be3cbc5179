//! The one folder through which files reach and leave devices. No name leads out of it, not even by a link.

use dutbroker_actors::error::excerpt;
use dutbroker_actors::{Code, Error, Result, blocking, os};
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

#[derive(Clone)]
pub struct Files(PathBuf);

pub async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    let slow = |error| Code::Timeout.because(format!("The files folder did not answer: {error}. Check its disk."));
    blocking(Duration::from_secs(30), work).await.map_err(slow)?
}

impl Files {
    pub fn new(folder: &Path) -> Self {
        Self(folder.into())
    }

    fn refuse(&self, name: &str, why: impl std::fmt::Display) -> Error {
        Code::InvalidParam.because(format!(
            "The file `{}` {why}. Files are named relative to {}.",
            excerpt(name),
            self.0.display()
        ))
    }

    /// With links resolved. Only the last part need not exist.
    fn locate(&self, name: &str) -> Result<PathBuf> {
        let outside = || self.refuse(name, "is outside the files folder");
        if name.is_empty()
            || !Path::new(name).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
        {
            return Err(outside());
        }
        let root = os::private_folder(&self.0)
            .and_then(|()| self.0.canonicalize())
            .map_err(|error| self.refuse(name, format!("has no folder ({error})")))?;
        let path = root.join(name);
        let in_folder = || Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
        let path = path
            .canonicalize()
            .ok()
            .or_else(in_folder)
            .ok_or_else(|| self.refuse(name, "is in a folder that does not exist"))?;
        Some(path).filter(|path| path.starts_with(&root)).ok_or_else(outside)
    }

    pub async fn read(&self, name: &str, largest: usize) -> Result<Vec<u8>> {
        let (files, name) = (self.clone(), name.to_owned());
        off_thread(move || {
            let (path, mut content) = (files.locate(&name)?, Vec::new());
            match path.metadata() {
                Ok(file) if !file.is_file() => Err(files.refuse(&name, "is no ordinary file")),
                Ok(file) if file.len() > largest as u64 => {
                    Err(files.refuse(&name, format!("is over {} MiB", largest >> 20)))
                }
                _ => File::open(&path)
                    .and_then(|file| file.take(largest as u64).read_to_end(&mut content))
                    .map(|_| content)
                    .map_err(|error| files.refuse(&name, format!("cannot be read ({})", error.kind()))),
            }
        })
        .await
    }

    fn free_path(&self, name: &str) -> Result<PathBuf> {
        let path = self.locate(name)?;
        if path.symlink_metadata().is_ok() {
            Err(self.refuse(name, "exists, and is never overwritten; choose another name"))
        } else {
            Ok(path)
        }
    }

    pub async fn check_free(&self, name: &str) -> Result<()> {
        let (files, name) = (self.clone(), name.to_owned());
        off_thread(move || files.free_path(&name).map(drop)).await
    }

    pub async fn create(&self, name: &str, content: Vec<u8>) -> Result<()> {
        let (files, name) = (self.clone(), name.to_owned());
        off_thread(move || {
            let path = files.free_path(&name)?;
            let write = |mut file: File| -> io::Result<()> {
                file.write_all(&content).and_then(|()| file.sync_all()).inspect_err(|_| drop(fs::remove_file(&path)))
            };
            File::create_new(&path)
                .and_then(write)
                .map_err(|error| files.refuse(&name, format!("cannot be written ({error})")))
        })
        .await
    }
}
