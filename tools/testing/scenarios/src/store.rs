// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Results that are kept for as long as the files on which they depend stay the same.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::{env, io};

use anyhow::{Context, Result};
use mlxrs_lab::{build, Kernel};
use serde::{de::DeserializeOwned, Serialize};
use sha2::{Digest, Sha256};

use crate::{fabric, suite};

/// Where `scripts/env` shows the user's cache.
const CACHE: &str = "/.mlxrs/cache";

pub struct Store {
    directory: PathBuf,
    fingerprint: String,
}

/// All that a lab with the C drivers depends on. This program holds the lab and the scenarios.
fn inputs(kernels: &[Kernel]) -> Result<Vec<PathBuf>> {
    let mut files = vec![env::current_exe()?];
    for &kernel in kernels {
        files.extend(BTreeSet::from_iter(suite::guest_files(kernel)?));
        files.extend(build::inputs(kernel)?);
        files.extend(fabric::test_programs(kernel)?);
    }
    Ok(files)
}

impl Store {
    fn open(directory: PathBuf, inputs: &[PathBuf]) -> Result<Self> {
        fs::create_dir_all(&directory)?;
        let mut hash = Sha256::new();
        for path in inputs {
            let length = File::open(path).and_then(|mut file| io::copy(&mut file, &mut hash));
            let length = length.with_context(|| format!("cannot read {}", path.display()))?;
            hash.update(length.to_le_bytes());
        }
        Ok(Self {
            directory,
            fingerprint: format!("{:x}", hash.finalize()),
        })
    }

    /// For labs that run only the C drivers, on the stock kernel. All checkouts share it.
    pub fn of_c_drivers() -> Result<Self> {
        Self::open(Path::new(CACHE).join("results"), &inputs(&[Kernel::Stock])?)
    }

    /// For any lab of a run that may be interrupted.
    pub fn journal(kernels: &[Kernel]) -> Result<Self> {
        let (project, mut files) = (build::project()?, inputs(kernels)?);
        for &kernel in kernels {
            files.push(build::module(kernel, "")?.join("mlxrs.ko"));
        }
        // Scenarios read these.
        files.extend(["README.md", "Documentation/parity.md"].map(|it| project.join(it)));
        Self::open(project.join("build/test/journal"), &files)
    }

    /// A new result replaces the old one, so that the directory does not grow.
    fn file(&self, key: &str) -> PathBuf {
        let name = format!("{:x}.json", Sha256::digest(key));
        self.directory.join(name)
    }

    /// A file that a crash has cut short counts as none.
    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Option<T> {
        let (fingerprint, value): (String, T) =
            serde_json::from_slice(&fs::read(self.file(key)).ok()?).ok()?;
        (fingerprint == self.fingerprint).then_some(value)
    }

    pub fn put(&self, key: &str, value: &impl Serialize) -> Result<()> {
        let file = self.file(key);
        fs::write(&file, serde_json::to_vec(&(&self.fingerprint, value))?)
            .with_context(|| format!("cannot write {}", file.display()))
    }

    pub fn remove(&self, key: &str) {
        let _ = fs::remove_file(self.file(key));
    }

    /// Takes what is kept under `key`, or else keeps what `make` succeeds in making.
    pub fn get_or_make<T: Serialize + DeserializeOwned>(
        &self,
        key: &str,
        make: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        if let Some(value) = self.get(key) {
            println!("{key}: from the cache");
            return Ok(value);
        }
        let value = make()?;
        self.put(key, &value).map(|()| value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_result_lasts_until_an_input_changes() {
        let directory = tempfile::tempdir().unwrap();
        let inputs = ["a", "b"].map(|name| directory.path().join(name));
        let open = |contents: [&str; 2]| {
            for (file, text) in inputs.iter().zip(contents) {
                fs::write(file, text).unwrap();
            }
            Store::open(directory.path().join("store"), &inputs).unwrap()
        };
        open(["one", "two"]).put("key", &7).unwrap();
        assert_eq!(open(["one", "two"]).get("key"), Some(7));
        assert_eq!(open(["one", "two"]).get::<u8>("other"), None);
        assert_eq!(open(["one", "2"]).get::<u8>("key"), None);
        assert_eq!(open(["onet", "wo"]).get::<u8>("key"), None);

        let store = open(["one", "two"]);
        fs::write(store.file("key"), "[\"cut").unwrap();
        assert_eq!(store.get::<u8>("key"), None);
    }
}
