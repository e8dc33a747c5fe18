// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Follows a file that another process appends to.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

pub(crate) struct Tail {
    file: File,
    unfinished: Vec<u8>,
}

impl Tail {
    /// Creates the file, empty.
    pub fn create(path: &Path) -> io::Result<Self> {
        File::create(path)?;
        Self::open(path)
    }

    /// Follows the file from its start.
    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self {
            file: File::open(path)?,
            unfinished: Vec::new(),
        })
    }

    /// The lines completed since the last call.
    pub fn new_lines(&mut self) -> io::Result<Vec<String>> {
        self.file.read_to_end(&mut self.unfinished)?;
        let end = self.unfinished.iter().rposition(|&byte| byte == b'\n');
        let finished: Vec<_> = self.unfinished.drain(..end.map_or(0, |n| n + 1)).collect();
        let text = String::from_utf8_lossy(&finished);
        Ok(text.lines().map(str::to_owned).collect())
    }
}

/// The end of a log, indented for an error message.
pub(crate) fn last_lines(path: &Path, count: usize) -> String {
    let bytes = std::fs::read(path).unwrap_or_default();
    let text = String::from_utf8_lossy(&bytes);
    let lines: Vec<_> = text.lines().collect();
    indented(&lines[lines.len().saturating_sub(count)..])
}

/// Starts each line on a new one, indented.
pub(crate) fn indented(lines: &[impl AsRef<str>]) -> String {
    lines
        .iter()
        .flat_map(|line| ["\n    ", line.as_ref()])
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::io::Write;

    #[test]
    fn a_line_written_in_pieces_is_read_once_and_whole() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("log");
        let mut tail = Tail::create(&path).unwrap();
        let mut writer = File::options().append(true).open(&path).unwrap();

        writer.write_all(b"one\r\nWARN").unwrap();
        assert_eq!(tail.new_lines().unwrap(), ["one"]);
        assert!(tail.new_lines().unwrap().is_empty());
        writer.write_all(b"ING\xff\r\n").unwrap();
        assert_eq!(tail.new_lines().unwrap(), ["WARNING\u{fffd}"]);
    }
}
