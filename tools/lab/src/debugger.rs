// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What gdb needs to attach to guest 0.

use crate::run_dir::{SCRATCH, SYMBOLS};
use std::path::Path;

pub(crate) const SCRIPT: &str = "guest0.gdb";
/// The script makes this file once it has stopped the guest.
pub(crate) const ATTACHED: &str = "scratch/attached";

/// Prints `FILE SECTION ADDRESS` for the main sections of each module in `/lab` that is loaded.
pub(crate) const LIST_SECTIONS: &str = r#"cd /lab; for file in *.ko; do
    for section in .text .rodata .data .bss; do
        address=$(cat "/sys/module/$(modinfo -F name "./$file")/sections/$section" 2>/dev/null) &&
            echo "$file $section $address"
    done
done; true"#;

/// Relative to the run directory, as a socket's path must be short.
pub(crate) fn socket() -> String {
    format!("{SCRATCH}/gdb.sock")
}

fn quoted(path: &Path) -> String {
    format!(
        "\"{}\"",
        path.to_string_lossy()
            .replace('\\', "\\\\")
            .replace('"', "\\\"")
    )
}

/// `sections` is the output of [`LIST_SECTIONS`].
pub(crate) fn script(run: &Path, vmlinux: &Path, sections: &str) -> String {
    let mut script = format!(
        "set confirm off\ncd {}\nfile {}",
        run.display(),
        quoted(vmlinux)
    );
    let mut current = "";
    for line in sections.lines() {
        let mut words = line.rsplitn(3, ' ');
        let (Some(address), Some(section), Some(file)) = (words.next(), words.next(), words.next())
        else {
            continue;
        };
        if file != current {
            script += &format!(
                "\nadd-symbol-file {}",
                quoted(&Path::new(SYMBOLS).join(file))
            );
            current = file;
        }
        script += &format!(" -s {section} {address}");
    }
    script
        + &format!(
            "\ntarget remote {}\nshell touch {ATTACHED}\nset confirm on\n",
            socket()
        )
}
