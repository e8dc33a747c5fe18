// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The labs that `up` has left running. Each holds the lock of a directory with its name.

use crate::{build, socket, BadOption};
use anyhow::{anyhow, ensure, Context, Result};
use rustix::fs::{flock, FlockOperation};
use std::fmt;
use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::str::FromStr;

const SOCKET: &str = "socket";
const MAX_NAME: usize = 40;

/// A lab's name, in lower case.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Name(String);

impl Default for Name {
    fn default() -> Self {
        Self("default".into())
    }
}

impl FromStr for Name {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-".contains(c);
        ensure!(
            (1..=MAX_NAME).contains(&text.len()) && text.chars().all(is_plain),
            "a name has 1 to {MAX_NAME} letters, digits, hyphens and underscores"
        );
        Ok(Self(text.to_ascii_lowercase()))
    }
}

impl fmt::Display for Name {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&self.0)
    }
}

/// Locked while it lives, so that nobody sees a lab that is half claimed.
pub struct Registry {
    path: PathBuf,
    _lock: File,
    /// The labs whose owners were found dead, and which have been cleared.
    pub cleared: Vec<Name>,
    pub running: Vec<Name>,
}

/// A name that is taken. Dropping it frees the name.
pub struct Claim {
    pub(crate) name: Name,
    pub(crate) directory: PathBuf,
    pub(crate) listener: UnixListener,
    lock: File,
}

/// A connection to a running lab.
pub struct Connection {
    pub stream: UnixStream,
    directory: File,
}

fn lock(path: &Path, operation: FlockOperation) -> Result<File> {
    let file = File::open(path)?;
    flock(&file, operation)?;
    Ok(file)
}

impl Registry {
    pub fn open() -> Result<Self> {
        Self::at(build::project()?.join("build/labs"))
    }

    fn at(path: PathBuf) -> Result<Self> {
        fs::create_dir_all(&path).with_context(|| format!("cannot create {}", path.display()))?;
        let mut registry = Self {
            _lock: lock(&path, FlockOperation::LockExclusive)?,
            path,
            cleared: Vec::new(),
            running: Vec::new(),
        };
        for entry in fs::read_dir(&registry.path)? {
            let path = entry?.path();
            let Some(Ok(name)) = path.file_name().and_then(|it| it.to_str()).map(str::parse) else {
                continue;
            };
            if lock(&path, FlockOperation::NonBlockingLockShared).is_ok() {
                fs::remove_dir_all(&path)?;
                registry.cleared.push(name);
            } else if path.exists() {
                registry.running.push(name);
            }
        }
        registry.running.sort();
        Ok(registry)
    }

    pub fn claim(self, name: &Name) -> Result<Claim> {
        if self.running.contains(name) {
            let cause = anyhow!("lab `{name}` is already up: end it with `down`, or use --name");
            return Err(BadOption(cause).into());
        }
        // Whoever can connect is root in the guests, and can write to the shared directory.
        let directory = self.path.join(&name.0);
        DirBuilder::new().mode(0o700).create(&directory)?;
        Ok(Claim {
            name: name.clone(),
            lock: lock(&directory, FlockOperation::LockExclusive)?,
            listener: socket::inside(&directory, SOCKET, UnixListener::bind)?,
            directory,
        })
    }

    /// Without a name, that is the only lab, or else the default one.
    pub fn choose(&self, name: Option<&Name>) -> Result<Name> {
        let chosen = match (name, &self.running[..]) {
            (Some(name), _) | (None, [name]) => name.clone(),
            (None, _) => Name::default(),
        };
        let names: Vec<_> = self.running.iter().map(Name::to_string).collect();
        let cause = match &names[..] {
            _ if self.running.contains(&chosen) => return Ok(chosen),
            [] => anyhow!("no lab is up: start one with `up`"),
            _ => anyhow!(
                "no lab `{chosen}` is up: use --name with one of {}",
                names.join(", ")
            ),
        };
        Err(BadOption(cause).into())
    }

    pub fn connect(&self, name: &Name) -> Result<Connection> {
        let directory = self.path.join(&name.0);
        let stream = socket::inside(&directory, SOCKET, UnixStream::connect);
        Ok(Connection {
            stream: stream.with_context(|| format!("lab `{name}` does not answer"))?,
            directory: File::open(directory)?,
        })
    }
}

impl Connection {
    /// Waits until the lab's owner has let go of its name.
    pub fn await_end(&self) -> Result<()> {
        Ok(flock(&self.directory, FlockOperation::LockShared)?)
    }
}

impl Claim {
    /// Whether clients can still find the lab, which `make clean` would prevent.
    pub(crate) fn is_listed(&self) -> bool {
        self.lock.metadata().is_ok_and(|it| it.nlink() > 0)
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if self.is_listed() {
            // The next client clears what is left.
            let _ = fs::remove_dir_all(&self.directory);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_taken_until_its_owner_ends_or_dies() {
        let top = tempfile::tempdir().unwrap();
        let path = top
            .path()
            .join("a directory whose name is too long for a socket ".repeat(3));
        let open = || Registry::at(path.clone()).unwrap();
        let [first, second]: [Name; 2] = ["First", "second"].map(|it| it.parse().unwrap());

        let claim = open().claim(&first).unwrap();
        assert!(open().claim(&"FIRST".parse().unwrap()).is_err());
        assert_eq!(open().choose(None).unwrap(), first);
        open().connect(&first).unwrap();

        fs::create_dir(path.join("killed")).unwrap();
        assert_eq!(open().cleared, ["killed".parse().unwrap()]);
        let _other = open().claim(&second).unwrap();
        let error = open().choose(None).unwrap_err().to_string();
        assert!(error.ends_with("one of first, second"), "{error}");

        drop(claim);
        let registry = open();
        assert_eq!((registry.running, registry.cleared), (vec![second], vec![]));
    }

    #[test]
    fn a_name_is_no_path() {
        for text in ["", "..", "a/b", "a b", &"x".repeat(MAX_NAME + 1)] {
            assert!(text.parse::<Name>().is_err(), "{text}");
        }
    }
}
