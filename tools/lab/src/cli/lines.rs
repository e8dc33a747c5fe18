// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Keeps the output of several guests from mixing within a line.

/// A line longer than this is passed on in pieces.
const MAX_HELD_BYTES: usize = 1 << 20;

/// Holds back one stream's unfinished line.
pub struct Lines {
    label: String,
    held: Vec<u8>,
}

impl Lines {
    pub fn new(label: String) -> Self {
        Self {
            label,
            held: Vec::new(),
        }
    }

    /// Returns the lines that `bytes` completes, labelled.
    pub fn push(&mut self, bytes: &[u8]) -> Vec<u8> {
        let mut finished = Vec::new();
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            self.held.extend_from_slice(piece);
            if piece.ends_with(b"\n") || self.held.len() > MAX_HELD_BYTES {
                finished.extend_from_slice(self.label.as_bytes());
                finished.append(&mut self.held);
            }
        }
        finished
    }

    /// Ends the unfinished line, if there is one.
    pub fn finish(&mut self) -> Vec<u8> {
        self.push(if self.held.is_empty() { b"" } else { b"\n" })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_lines_come_out() {
        let mut lines = Lines::new("[1] ".into());
        assert_eq!(lines.push(b"a"), b"");
        assert_eq!(lines.push(b"b\n\nc"), b"[1] ab\n[1] \n");
        assert_eq!(lines.finish(), b"[1] c\n");
        assert_eq!(lines.finish(), b"");
    }
}
