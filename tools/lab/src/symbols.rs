// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Makes the frames of a kernel report readable.

use std::path::{Path, PathBuf};
use std::process::Command;

/// Where the guests' code came from.
pub(crate) struct Objects {
    pub vmlinux: PathBuf,
    /// The modules of the guests' `/lab`, with their debug information.
    pub own_modules: PathBuf,
}

/// `SYMBOL+0xOFFSET/0xSIZE [MODULE]` within a line.
#[derive(Debug, PartialEq, Eq)]
struct Frame<'a> {
    symbol: &'a str,
    offset: u64,
    module: Option<&'a str>,
}

fn frame(line: &str) -> Option<Frame<'_>> {
    let (before, after) = line.split_once("+0x")?;
    let (offset, rest) = after.split_once("/0x")?;
    let module = rest
        .split_once(" [")
        .and_then(|(_, name)| name.split([']', ' ']).next());
    Some(Frame {
        symbol: before.rsplit([' ', ':']).next()?,
        offset: u64::from_str_radix(offset, 16).ok()?,
        module,
    })
}

/// The innermost function comes first, and then those that it was inlined into.
fn source_lines(object: &Path, symbol: &str, offset: u64) -> Option<Vec<String>> {
    let output = Command::new("addr2line")
        .args(["--inlines", "--exe"])
        .arg(object)
        .arg(format!("{symbol}+{offset:#x}"))
        .output()
        .ok()?;
    let text = String::from_utf8(output.stdout).ok()?;
    let known = text.lines().filter(|line| !line.contains('?'));
    Some(
        known
            .map(|line| line.replace("/.mlxrs/project/", ""))
            .collect(),
    )
}

impl Objects {
    fn of(&self, module: Option<&str>) -> Option<PathBuf> {
        let Some(module) = module else {
            return Some(self.vmlinux.clone());
        };
        let mut files = self.own_modules.read_dir().ok()?.flatten();
        let wanted = format!("{module}.ko");
        let file =
            files.find(|file| file.file_name().to_string_lossy().replace('-', "_") == wanted);
        file.map(|file| file.path())
    }

    /// Demangles the frame in `line`, if there is one, and adds its place in the source.
    pub fn decode(&self, line: &str) -> String {
        let Some(frame) = frame(line) else {
            return line.to_owned();
        };
        let name = format!("{:#}", rustc_demangle::demangle(frame.symbol));
        let mut decoded = line.replacen(frame.symbol, &name, 1);
        // The unwinder only guesses at these.
        if line.starts_with('?') {
            return decoded;
        }
        // A return address is that of the instruction after the call.
        let offset = frame
            .offset
            .saturating_sub(u64::from(!line.contains("RIP:")));
        let object = self.of(frame.module);
        let places = object.and_then(|object| source_lines(&object, frame.symbol, offset));
        for place in places.unwrap_or_default() {
            decoded += &format!("\n        at {place}");
        }
        decoded
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_the_frame_in_any_kind_of_line() {
        for (line, symbol, offset, module) in [
            (
                "RIP: 0010:probe+0x1a/0x80 [mlxrs]",
                "probe",
                0x1a,
                Some("mlxrs"),
            ),
            ("? idle.part.0+0x0/0x10", "idle.part.0", 0, None),
            ("BUG: KASAN: x in f+0x2/0x3 [a 0123abcd]", "f", 2, Some("a")),
        ] {
            assert_eq!(
                frame(line),
                Some(Frame {
                    symbol,
                    offset,
                    module
                })
            );
        }
        assert_eq!(frame("Call Trace:"), None);
    }
}
